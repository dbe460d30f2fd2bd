"""Where readings come from. A source passes on the driver's answers, and judges nothing."""

from collections.abc import Mapping
from typing import Protocol

from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.hardware.model import (
    ByteCounts,
    Condition,
    Gpu,
    LinkStatus,
    PartNumbers,
    PcieTraffic,
    Thermals,
    Traffic,
    Xid,
)

PCIE_MIN_SECONDS = 0.11
"""Over 100 ms or less, the driver can report no PCIe traffic on a GPU under full load."""


class GpuLostError(UnavailableError):
    """A GPU can no longer be reached. Any call on a `GpuReader` may raise it."""


class GpuForbiddenError(GpuLostError):
    """The driver counts a GPU that this process may not open. The GPU is not at fault."""


class GpuReader(Protocol):
    """Reads one GPU. Only one thread may use it at a time, and `describe` must come first."""

    def describe(self) -> Gpu:
        """Read the GPU's identity and topology, and find out which counters answer."""

    def traffic(self) -> Traffic: ...

    def link_sums(self) -> ByteCounts | None:
        """The sums over all links, if the driver has them. A second thread may call this."""

    def pcie_counts(self) -> ByteCounts | None:
        """PCIe's byte counters, if the driver has them. That second thread may call this too."""

    def status(self) -> LinkStatus: ...

    def pcie_traffic(self) -> PcieTraffic | None:
        """Traffic since the last reading; None if that was too recent, or it is unknown."""

    def pcie_errors(self) -> Mapping[str, int]: ...

    def condition(self) -> Condition: ...

    def thermals(self) -> Thermals: ...

    def part_numbers(self) -> PartNumbers: ...

    def processes(self) -> list[int] | None: ...


class Source(Protocol):
    name: str
    driver_version: str | None

    def open(self) -> int:
        """Open the driver and count its GPUs, or raise `UnavailableError`."""

    def device(self, index: int) -> GpuReader: ...

    def xids(self) -> list[Xid] | None:
        """The Xids since the last call, or None if the driver delivers none. It never waits."""

    def close(self) -> None: ...
