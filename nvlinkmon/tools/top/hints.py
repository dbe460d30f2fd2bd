"""What stands out in the traffic and the gauges. These are hints, and change no verdict."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nvlinkmon.common.groups import grouped
from nvlinkmon.common.text import gigabytes, name_gpus, ranges
from nvlinkmon.hardware.model import TX
from nvlinkmon.health import catalogue
from nvlinkmon.health.balance import may_be_between_gpus
from nvlinkmon.health.criteria import BUSY_BYTES_PER_SECOND, BYPASS_LOAD
from nvlinkmon.health.steps import advice
from nvlinkmon.health.thresholds import LOADED_BYTES_PER_SECOND
from nvlinkmon.tools.top.view import GpuView
from nvlinkmon.tracker.snapshot import Flow

_RECENT_SECONDS = 5.0
"""A job may load its data by PCIe between two bursts on NVLink, so one report is too short."""


class Hint(NamedTuple):
    message: str
    action: str = ""


def hints(gpus: Sequence[GpuView]) -> Iterator[Hint]:
    if by_pcie := falling_back(gpus):
        rate = gigabytes(max(_busier(gpu.pcie) or 0 for gpu in by_pcie))
        most = "up to " if by_pcie[1:] else ""
        text = f"{_named(by_pcie)}: NVLink is idle, and PCIe carries {most}{rate} GB/s. A fallback?"
        yield Hint(text, advice(*catalogue.PCIE_FALLBACK.steps))
    yield from _low_links(gpus)
    for reasons, slowed in grouped(gpus, lambda gpu: gpu.gauges.throttling).items():
        if reasons:
            yield Hint(
                f"{_named(slowed)}: throttled by {reasons}.", advice(*catalogue.THROTTLED.steps)
            )
    if blind := [gpu for gpu in gpus if _may_hide_a_fallback(gpu)]:
        yield Hint(
            f"{_named(blind)}: NVLink is idle, and PCIe is unknown: a fallback would not show.",
            "PCIe is counted from Hopper on. `nvidia-smi dmon -s t` gives short samples of it.",
        )


def falling_back(gpus: Sequence[GpuView]) -> list[GpuView]:
    """The GPUs whose job may go by PCIe."""
    idle = [gpu for gpu in gpus if _only_pcie_is_busy(gpu)]
    pcie = [(gpu.pcie.tx or 0, gpu.pcie.rx or 0) for gpu in idle]
    return idle if may_be_between_gpus(pcie, len(gpus)) else []


def _only_pcie_is_busy(gpu: GpuView) -> bool:
    pcie, nvlink = _busier(gpu.pcie), _recent_nvlink(gpu)
    if pcie is None or nvlink is None:
        return False
    return pcie >= BUSY_BYTES_PER_SECOND and nvlink < BYPASS_LOAD * pcie


def _may_hide_a_fallback(gpu: GpuView) -> bool:
    nvlink = _recent_nvlink(gpu)
    idle = nvlink is not None and nvlink < LOADED_BYTES_PER_SECOND
    return idle and _busier(gpu.pcie) is None and bool(gpu.state.users.pids)


def _recent_nvlink(gpu: GpuView) -> float | None:
    """The highest rate of the recent reports. None if the present rate is unknown."""
    highest, seconds = _busier(gpu.nvlink), 0.0
    for past in reversed(gpu.history):
        if highest is None or seconds >= _RECENT_SECONDS:
            break
        highest = max(highest, _busier(past.nvlink) or 0)
        seconds += past.seconds
    return highest


def _busier(flow: Flow) -> float | None:
    return None if flow.tx is None or flow.rx is None else max(flow.tx, flow.rx)


def _low_links(gpus: Sequence[GpuView]) -> Iterator[Hint]:
    """One hint names the lowest link, and lists the rest. A sleeping link has its own finding."""
    low = sorted(
        (round(share, 2), gpu.state.gpu.index, link, direction)
        for gpu in gpus
        for (link, direction), share in gpu.odd.items()
        if share < 1 and link not in gpu.state.asleep and link in gpu.state.wiring.up
    )
    if not low:
        return
    share, index, link, direction = low[0]
    verb = "sends" if direction == TX else "receives"
    text = f"GPU {index} link {link} {verb} {share:.0%} of what its siblings do."
    rest = sorted({(gpu, number) for _, gpu, number, _ in low} - {(index, link)})
    others = [
        f"GPU {gpu} link{'s' if links[1:] else ''} {ranges(number for _, number in links)}"
        for gpu, links in grouped(rest, lambda pair: pair[0]).items()
    ]
    yield Hint(
        text + (f" Also low: {'; '.join(others)}." if rest else ""),
        advice(*catalogue.LINK_UNEVEN.steps),
    )


def _named(gpus: Sequence[GpuView]) -> str:
    return name_gpus([gpu.state.gpu.index for gpu in gpus])
