"""What the memory holds besides its events. Times are in Unix seconds."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from nvlinkmon.health.document import JudgedGpu
from nvlinkmon.health.verdict import End, Finding, Scope, Verdict

CHECK_OUTCOMES = ("pass", "warn", "fail", "busy", "not_checked")


@dataclass(frozen=True)
class BurnLoad:
    seconds: float
    computes: bool
    copies: bool


@dataclass(frozen=True)
class Failure:
    """A finding that failed. After its end it is kept for a while, to notice if it returns."""

    finding: Finding
    wall: float
    """When it was found."""
    boot_id: str | None = None
    burn: BurnLoad | None = None
    """The burn that found it. Only as hard a burn shows that it is gone."""
    gone: bool = False
    """Whether the part has looked well since."""
    reset: str | None = None
    """What may have reset the part since, such as `a reboot`."""
    ended: float | None = None
    tested_with: tuple[str, ...] = ()
    """The bus ids of the GPUs in the test that found it."""
    copy_bytes: int = 0
    """The size of that test's copies, if it was a check."""


@dataclass(frozen=True)
class Clearance:
    """The end of some failures, after which their old evidence must not bring them back."""

    wall: float
    """What was seen before this time no longer counts."""
    devices: tuple[str, ...] | None
    """The bus ids of the GPUs and switches that it covers. None means the whole machine."""
    repaired: bool
    """True if an operator says so. A test only shows that the part works now."""

    def covers(self, pci_bus_id: str | None) -> bool:
        return self.devices is None or pci_bus_id in self.devices

    def touches(self, finding: Finding) -> bool:
        return any(self.covers(end.pci_bus_id) for end in finding.ends or [End()])


@dataclass(frozen=True)
class Report:
    """The latest verdict of the service, or of a check."""

    wall: float
    verdict: Verdict
    gpus: tuple[JudgedGpu, ...] = ()
    driver: str | None = None
    clearance: float | None = None
    """The time of the latest clearance that the verdict allows for."""
    stopped: bool = False
    """Whether the service wrote this as it stopped."""
    brief: bool = False
    """Whether the monitor was started to take only a few samples."""


_NONE = Report(0.0, Verdict())


@dataclass
class Memory:
    failures: dict[str, Failure] = field(default_factory=dict)
    clearances: list[Clearance] = field(default_factory=list)
    service: Report | None = None
    check: Report | None = None
    check_counts: Counter[str] = field(default_factory=Counter)
    criteria: Mapping[str, Any] | None = None
    """The service's baseline and thresholds, in the form of `nvlinkmon.memory.criteria`."""
    damaged: float | None = None
    """When damage was found that may have cost a failure."""

    @property
    def standing(self) -> list[Failure]:
        return [failure for failure in self.failures.values() if failure.ended is None]

    @property
    def gpus(self) -> tuple[JudgedGpu, ...]:
        """The GPUs as they were last numbered."""
        reports = filter(None, (self.service, self.check))
        return max(reports, key=lambda report: (bool(report.gpus), report.wall), default=_NONE).gpus

    def renumbered(self, finding: Finding) -> Finding:
        """Give each GPU its present index, which changes when another is lost or returns."""
        indices = {gpu.uuid: gpu.index for gpu in self.gpus if gpu.uuid}
        ends = (replace(end, gpu=indices.get(end.uuid or "", end.gpu)) for end in finding.ends)
        return replace(finding, ends=tuple(ends))

    @property
    def last_clearance(self) -> float | None:
        return self.clearances[-1].wall if self.clearances else None


def key_of(finding: Finding) -> str:
    """Name a finding by its code and its hardware, which a reboot may give other indices."""
    return " ".join([finding.code, finding.scope.value, *sorted(places_of(finding))])


def places_of(finding: Finding) -> set[str]:
    """A new GPU in the old slot is another place. A link's far end is one only if it is a GPU's."""
    ends = finding.ends
    if finding.scope is Scope.LINK:
        ends = tuple(end for end in ends if end.uuid and end.link is not None) or ends
    elif finding.scope is Scope.SWITCH:
        ends = tuple(end for end in ends if end.gpu is None) or ends
    return {f"{end.uuid or end.pci_bus_id or end.gpu}/{end.link}" for end in ends}
