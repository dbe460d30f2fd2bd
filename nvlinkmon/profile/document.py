"""The file that `nvlinkmon run` and `nvlinkmon summary` store. None always means unknown."""

from dataclasses import dataclass
from typing import Annotated

from nvlinkmon.common.documents import Bounds, Count, Document, Name, Positive, Timestamp
from nvlinkmon.health.verdict import Finding

Amount = Annotated[float, Bounds(ge=0, le=1e30)]
Share = Annotated[float, Bounds(ge=0, le=1)]


@dataclass(frozen=True)
class LinkBytes:
    link: Count
    tx_bytes: Amount | None = None
    rx_bytes: Amount | None = None


@dataclass(frozen=True, kw_only=True)
class GpuProfile:
    """One GPU's traffic. The figures without a prefix are NVLink's, summed over its links."""

    index: Count
    uuid: str | None = None
    name: str | None = None
    links_up: Count | None = None

    tx_bytes: Amount | None = None
    rx_bytes: Amount | None = None
    mean_tx_bytes_per_second: Amount | None = None
    mean_rx_bytes_per_second: Amount | None = None
    peak_tx_bytes_per_second: Amount | None = None
    peak_rx_bytes_per_second: Amount | None = None
    busy_share: Share | None = None
    bursts: Count | None = None
    bytes_per_burst: Amount | None = None
    """In the busier direction."""
    resolution_seconds: Amount | None = None
    """The mean time between two readings. Shorter bursts and pauses are blurred."""

    pcie_tx_bytes: Amount | None = None
    pcie_rx_bytes: Amount | None = None
    pcie_mean_tx_bytes_per_second: Amount | None = None
    pcie_mean_rx_bytes_per_second: Amount | None = None
    pcie_peak_tx_bytes_per_second: Amount | None = None
    pcie_peak_rx_bytes_per_second: Amount | None = None
    pcie_busy_share: Share | None = None
    pcie_bursts: Count | None = None
    pcie_bytes_per_burst: Amount | None = None
    pcie_resolution_seconds: Amount | None = None

    max_celsius: int | None = None
    mean_watts: Amount | None = None
    throttled_share: Share | None = None
    throttled_by: tuple[str, ...] | None = None
    other_processes: tuple[int, ...] | None = None
    """The ids of processes that used the GPU and are no part of the job."""
    link_resolution_seconds: Amount | None = None
    links: tuple[LinkBytes, ...] = ()


@dataclass(frozen=True)
class PhaseBytes:
    index: Count
    tx_bytes: Amount | None = None
    rx_bytes: Amount | None = None
    pcie_tx_bytes: Amount | None = None
    pcie_rx_bytes: Amount | None = None


@dataclass(frozen=True)
class Phase:
    """All the time that the job spent in phases of one name."""

    name: str
    count: Count
    seconds: Amount
    gpus: tuple[PhaseBytes, ...] = ()


@dataclass(frozen=True)
class PhaseSpan:
    """One pass through a phase, in seconds from the start of the profile."""

    name: str
    start: Amount
    end: Amount


Rates = tuple[Amount | None, ...]
"""Mean bytes a second, for each step of the timeline. It is empty if all are unknown."""


@dataclass(frozen=True)
class GpuTimeline:
    index: Count
    tx: Rates = ()
    rx: Rates = ()
    pcie_tx: Rates = ()
    pcie_rx: Rates = ()


@dataclass(frozen=True)
class Timeline:
    """The whole profile in some hundred steps. The last step may be shorter than the rest."""

    step_seconds: Positive
    gpus: tuple[GpuTimeline, ...] = ()
    phases: tuple[PhaseSpan, ...] = ()
    """The first passes only, if there were very many. `Phase.count` has them all."""


@dataclass(frozen=True, kw_only=True)
class ProfileDocument(Document):
    KIND = "profile"

    seconds: Amount
    exit_status: int | None = None
    command: tuple[str, ...] = ()
    source: str = "nvml"
    """`nvml`, `replay`, or `demo` for made-up figures."""
    host: Name | None = None
    time: Timestamp | None = None
    """The start of the profile."""
    version: str | None = None
    driver: str | None = None
    tester: str | None = None
    note: str | None = None
    findings: tuple[Finding, ...] = ()
    """Hints, and no verdict: each is a warning."""
    mentions: tuple[str, ...] = ()
    """Sentences on what the figures cover, and on what they cannot show."""
    phases: tuple[Phase, ...] = ()
    gpus: tuple[GpuProfile, ...]
    timeline: Timeline | None = None
