"""What a reader must know to take a profile's figures for what they are."""

from collections.abc import Callable, Iterator
from typing import Any

from nvlinkmon.common.text import abbreviate, name_gpus
from nvlinkmon.profile.counter import COUNTER_LAG_SECONDS
from nvlinkmon.profile.document import GpuProfile, ProfileDocument
from nvlinkmon.profile.gpu import Flow, GpuAccount
from nvlinkmon.profile.hints import Gpus, bypassing, may_have_fallen_back

_WHOLE = 0.97
"""Readings that cover this share of the time count as covering all of it."""
_LEAST_SPANS_IN_A_PHASE = 4

_CASES: dict[str, Callable[[GpuAccount, GpuProfile], object]] = {
    "no NVLink is active.": lambda _, gpu: gpu.links_up == 0,
    "the driver does not count the traffic of every link, so NVLink is n/a.": (
        lambda _, gpu: gpu.links_up and gpu.tx_bytes is None
    ),
    "the NVLink counters may include protocol overhead.": lambda account, _: not account.payload,
    "the driver gave no PCIe traffic, so a fallback would not show.": (
        lambda _, gpu: gpu.uuid and gpu.pcie_tx_bytes is None
    ),
    "a counter restarted or jumped, as after a reset. Those bytes are left out.": (
        lambda account, _: account.nvlink.counter.discarded
    ),
    "PCIe was read late in heavy traffic. The bytes of those spans are estimates, to 4 GB.": (
        lambda account, _: account.pcie.counter.estimated
    ),
    "PCIe's counters missed bytes that GPM saw. An interval of 50 ms uses GPM alone.": (
        lambda account, _: account.pcie.counter.disagrees
    ),
    "the NVLink counters are so late that the job's last bytes may be missing.": (
        lambda account, _: account.nvlink.counter.refresh_seconds > COUNTER_LAG_SECONDS
    ),
    "the NVLink counters changed less often than they were read, which lowers the resolution.": (
        lambda account, _: account.nvlink.counter.refresh_seconds
    ),
}


def mentions(profile: ProfileDocument, gpus: Gpus, *, is_job: bool) -> Iterator[str]:
    if is_job:
        yield from _sharing(gpus)
    if (idle := bypassing(gpus)) and not may_have_fallen_back(idle, gpus):
        yield (
            f"{name_gpus([gpu.index for _, gpu in idle])}: NVLink was idle while PCIe was "
            "busy. That looks like data from or for the host, and not like a fallback."
        )
    for text, applies in _CASES.items():
        if indices := [gpu.index for account, gpu in gpus if applies(account, gpu)]:
            yield f"{name_gpus(indices)}: {text}"
    yield from _coverage(profile.seconds, gpus)
    yield from _blurred_phases(profile)


def _sharing(gpus: Gpus) -> Iterator[str]:
    if shared := [gpu for _, gpu in gpus if gpu.other_processes]:
        pids = sorted({pid for gpu in shared for pid in gpu.other_processes or ()})
        yield (
            f"{name_gpus([gpu.index for gpu in shared])}: shared with other processes "
            f"({abbreviate([str(pid) for pid in pids])}). The figures include their traffic."
        )
    if unsure := [gpu.index for _, gpu in gpus if gpu.uuid and gpu.other_processes is None]:
        yield (
            f"{name_gpus(unsure)}: the processes could not be told from the job's, as in a "
            "container. The figures include the traffic of any others."
        )


def _coverage(seconds: float, gpus: Gpus) -> Iterator[str]:
    def covered(flow: Flow[Any]) -> float:
        return flow.figures.seconds / seconds if flow.figures.seconds and seconds else 1.0

    shares = {
        gpu.index: min(covered(account.nvlink), covered(account.pcie)) for account, gpu in gpus
    }
    if partial := {index: share for index, share in shares.items() if share < _WHOLE}:
        yield (
            f"{name_gpus(partial)}: readings cover as little as {min(partial.values()):.0%} of "
            "the time. The figures are those of that part."
        )


def _blurred_phases(profile: ProfileDocument) -> Iterator[str]:
    for path, field in (("NVLink", "resolution_seconds"), ("PCIe", "pcie_resolution_seconds")):
        resolution = max((getattr(gpu, field) or 0 for gpu in profile.gpus), default=0)
        least = _LEAST_SPANS_IN_A_PHASE * resolution
        if short := [phase.name for phase in profile.phases if phase.seconds < least * phase.count]:
            yield (
                f"These phases are short for the resolution of {path}, so its bytes spill over "
                f"their edges: {abbreviate(short, 4)}."
            )
