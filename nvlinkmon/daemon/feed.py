"""Where a command's readings come from: the driver, the demo or a recording."""

from typing import Protocol

from nvlinkmon.common.progress import Progress
from nvlinkmon.config import Settings
from nvlinkmon.sampler import Control, Sampler, SamplingPlan
from nvlinkmon.sources import Source
from nvlinkmon.sources.readings import Sink


class Feed(Protocol):
    name: str
    """`nvml`, `demo` or `replay`."""

    def run(self, sink: Sink) -> None:
        """Hand readings to `sink`, from any thread, until a stop or the last reading."""


def open_source(*, demo: bool) -> Source:
    if demo:
        from nvlinkmon.sources.demo import DemoSource

        return DemoSource()
    from nvlinkmon.sources.nvml import NvmlSource

    return NvmlSource()


def open_feed(
    settings: Settings,
    plan: SamplingPlan,
    control: Control,
    *,
    paced: bool = False,
    progress: Progress | None = None,
) -> Feed:
    """A `paced` replay takes as long as its recording did; any other runs at full speed."""
    if settings.replay:
        from nvlinkmon.recording.player import Player

        return Player(settings.replay, plan.gpus, control, paced=paced, progress=progress)
    return Sampler(open_source(demo=settings.demo), plan, control)
