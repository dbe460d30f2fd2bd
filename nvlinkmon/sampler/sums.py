"""What a profile reads in a second thread: each GPU's link sums, and its PCIe byte counters.

The driver's cost is for each field. Where reading every link takes too long, two sums keep the
interval, and the sampler thread reads single links less often. The driver serves the two threads
in turn, field by field, so a long read delays no tick.
"""

import math
from collections.abc import Sequence
from itertools import cycle
from operator import methodcaller

from nvlinkmon.common.clock import Clock
from nvlinkmon.hardware.model import ByteCounts
from nvlinkmon.sampler.control import Flag
from nvlinkmon.sampler.pollers import GpuPoller
from nvlinkmon.sampler.schedule import Ticks
from nvlinkmon.sampler.timetable import PCIE_SECONDS
from nvlinkmon.sources.readings import Reading, Sink, Sums

_PCIE_COUNTS_SECONDS = 0.02
"""PCIe's counters wrap in 70 ms at full speed. At a longer interval than this they are not read."""
_LINKS_SHARE = 0.5
"""The share of the time that reading single links may take. The job needs the driver too."""


def link_interval(interval: float, read_seconds: float) -> float:
    """Return how often every link can be read, if that takes `read_seconds`."""
    least = read_seconds / _LINKS_SHARE
    if least <= interval:
        return interval
    # PCIe is read along with a sample, so a whole number of samples must fit into its period.
    return least if least >= PCIE_SECONDS else PCIE_SECONDS / math.floor(PCIE_SECONDS / least)


class SumsThread:
    def __init__(
        self, pollers: Sequence[GpuPoller], interval: float, link_interval: float, clock: Clock
    ) -> None:
        self._interval = interval
        self._clock = clock
        self._summed = pollers if link_interval > interval else ()
        turns = math.floor(_PCIE_COUNTS_SECONDS / interval + 1e-9)
        self._pcie_turns = [pollers[first::turns] for first in range(turns)]
        """The GPUs take turns, so that every tick costs the same."""

    @property
    def has_work(self) -> bool:
        return bool(self._summed or self._pcie_turns)

    def run(self, sink: Sink, stop: Flag) -> None:
        clock, turns = self._clock, cycle(self._pcie_turns or [()])
        ticks = Ticks(clock.now(), self._interval)
        while not clock.wait(stop.wait, max(0.0, ticks.due - clock.now())):
            now, wall = clock.now(), clock.wall()
            ticks.take(now)
            sums = Sums(_read(self._summed, "link_sums"), _read(next(turns), "pcie_counts"))
            if any(sums) and not stop.is_set:
                sink(Reading(now, wall, None, sums))


def _read(pollers: Sequence[GpuPoller], method: str) -> dict[int, ByteCounts]:
    read = methodcaller(method)
    return {poller.index: counts for poller in pollers if (counts := poller.read_beside(read))}
