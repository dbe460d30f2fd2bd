"""What the sampler hands on, as the driver answered it. A recording is a list of these."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from nvlinkmon.hardware.model import (
    ByteCounts,
    Condition,
    Gpu,
    LinkStatus,
    PcieTraffic,
    Thermals,
    Traffic,
    Workload,
    Xid,
)
from nvlinkmon.hardware.xids import LoggedError

HUNG = "its driver calls do not return"


@dataclass(frozen=True)
class DriverUp:
    source: str
    version: str | None
    interval: float
    gpus: tuple[Gpu, ...]
    others: tuple[Gpu, ...] = ()
    """The GPUs that are not watched. They show which links the watched GPUs should have."""
    forbidden: tuple[int, ...] = ()
    """The indices of those among them that this process may not open."""


@dataclass(frozen=True)
class DriverDown:
    reason: str
    released: bool = False
    """True if an operator asked for the release."""


@dataclass(frozen=True)
class Lost:
    """GPUs that stopped answering together, each with the reason."""

    reasons: Mapping[int, str]
    stalled: bool | None = None
    """Whether no other GPU answered either. The first release did not record that."""


@dataclass(frozen=True)
class Gap:
    """Readings are missing from a recording here. A rise of errors across it still counts."""

    reason: str


class Sample(NamedTuple):
    """The traffic counters of one tick, by GPU."""

    traffic: Mapping[int, Traffic]
    seconds: float
    """How long the driver took."""
    missed: int = 0
    """Ticks skipped since the last one."""


class Sums(NamedTuple):
    """What a profile reads on each tick, by GPU."""

    gpus: Mapping[int, ByteCounts]
    """The sums over all links. They are read only where single links take too long."""
    pcie: Mapping[int, ByteCounts] = {}
    """PCIe's byte counters, which wrap at 32 bits."""


@dataclass(frozen=True)
class PcieErrors:
    totals: Mapping[str, int]


@dataclass(frozen=True)
class Xids:
    """An empty `events` means that the driver delivers Xids, and there are none so far."""

    events: tuple[Xid, ...]


@dataclass(frozen=True)
class Users:
    """The processes that compute on a GPU, and the jobs and pods that they belong to."""

    pids: tuple[int, ...] | None
    workloads: tuple[Workload, ...] = ()
    hidden: bool = False
    """Whether /proc shows none of the processes, so that their jobs are unknown."""
    strangers: tuple[int, ...] | None = None
    """The processes that are no part of the profiled job. None if that is unknown."""


@dataclass(frozen=True)
class JobStart:
    """The profiled job begins."""

    command: tuple[str, ...]
    host: str
    nccl_settings: Mapping[str, str]
    """The job's variables that choose NCCL's path."""


@dataclass(frozen=True)
class JobEnd:
    exit_status: int | None
    """As a shell gives it. None for a block of Python code."""


@dataclass(frozen=True)
class PhaseMark:
    """The job enters or leaves a named phase."""

    name: str
    entered: bool


OfGpu = Gpu | LinkStatus | PcieTraffic | PcieErrors | Condition | Users | Thermals
"""A `Gpu` is a new description, and also means that a lost GPU is back."""
OfMachine = DriverUp | DriverDown | Lost | Gap | Sample | Sums | Xids | LoggedError
OfJob = JobStart | JobEnd | PhaseMark
UNJUDGED = frozenset({Sums, Thermals, JobStart, JobEnd, PhaseMark})
"""The types that no health rule looks at."""


class Reading(NamedTuple):
    time: float
    """Monotonic seconds: for rates."""
    wall: float
    """Unix seconds: only ever shown."""
    gpu: int | None
    value: OfGpu | OfMachine | OfJob


Sink = Callable[[Reading], None]
