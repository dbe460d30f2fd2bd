"""What `health`, `check` and `burn` conclude, and how it is written."""

from collections.abc import Mapping, Sized
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Literal

from nvlinkmon.common.documents import Count, Document
from nvlinkmon.common.errors import HardwareError, UnavailableError
from nvlinkmon.common.text import printable
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.health.steps import advice_lines

VerdictWord = Literal["pass", "warn", "fail", "unknown"]


class Severity(str, Enum):
    WARN = "warn"
    FAIL = "fail"


class Scope(str, Enum):
    LINK = "link"
    GPU = "gpu"
    PAIR = "pair"
    SWITCH = "switch"
    HOST = "host"


def scope_of(gpus: Sized) -> Scope:
    """The smallest scope that holds these GPUs."""
    return {1: Scope.GPU, 2: Scope.PAIR}.get(len(gpus), Scope.HOST)


@dataclass(frozen=True)
class End:
    """A part that a finding names: a GPU, one of its links, or a switch by its bus id."""

    gpu: int | None = None
    uuid: str | None = None
    link: int | None = None
    pci_bus_id: str | None = None
    host: str | None = None
    """None means the machine that writes the verdict."""

    @classmethod
    def of(cls, gpu: Gpu, link: int | None = None) -> "End":
        return cls(gpu.index, gpu.uuid, link, gpu.pci_bus_id)


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    scope: Scope
    ends: tuple[End, ...]
    message: str
    """A sentence that names the part and what was seen."""
    action: str
    evidence: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class NotJudged:
    what: str
    reason: str


@dataclass(frozen=True)
class Verdict:
    findings: tuple[Finding, ...] = ()
    not_judged: tuple[NotJudged, ...] = ()
    links_judged: int = 0
    covered: tuple[str, ...] = ()
    """What was judged, in phrases such as `the states of 144 links`. A pass needs one."""
    conclusive: bool = True
    """False for a test that could not run or was cut short. Only a failure then counts."""
    mentions: tuple[str, ...] = field(default=(), kw_only=True)
    """Sentences on what an operator should know, although it changes no verdict."""

    @property
    def outcome(self) -> VerdictWord:
        severities = {finding.severity for finding in self.findings}
        if Severity.FAIL in severities:
            return "fail"
        if not self.conclusive:
            return "unknown"
        return "warn" if severities else "pass" if self.covered else "unknown"

    @property
    def exit_code(self) -> int:
        codes = {"fail": HardwareError.exit_code, "unknown": UnavailableError.exit_code}
        return codes.get(self.outcome, 0)

    def document(self, host: str) -> "VerdictDocument":
        """`host` is given to every end that names none."""
        findings = [
            replace(
                finding, ends=tuple(replace(end, host=end.host or host) for end in finding.ends)
            )
            for finding in self.worst_first()
        ]
        return VerdictDocument(
            verdict=self.outcome,
            links_judged=self.links_judged,
            covered=self.covered,
            not_judged=self.not_judged,
            findings=tuple(findings),
            mentions=self.mentions,
        )

    def as_text(self) -> str:
        """Each finding starts a line with FAIL or WARN. The verdict is the last line."""
        lines = []
        for finding in self.worst_first():
            lines.append(f"{finding.severity.value.upper()} {finding.code}: {finding.message}")
            lines += advice_lines("     next: ", finding.action)
        lines += [f"mention: {mention}" for mention in self.mentions]
        lines += [f"not judged: {gap.what}: {gap.reason}" for gap in self.not_judged]
        covered = "; ".join(self.covered) or "nothing"
        nvlink = "" if self.links_judged else " No NVLink was judged."
        lines.append(f"verdict: {self.outcome}. Covered: {covered}.{nvlink}")
        return "".join(f"{printable(line)}\n" for line in lines)

    def worst_first(self) -> list[Finding]:
        return sorted(self.findings, key=lambda finding: finding.severity is not Severity.FAIL)


@dataclass(frozen=True, kw_only=True)
class VerdictDocument(Document):
    """The keys that every stored verdict starts with."""

    KIND = "verdict"

    verdict: VerdictWord
    links_judged: Count = 0
    covered: tuple[str, ...] = ()
    not_judged: tuple[NotJudged, ...]
    findings: tuple[Finding, ...]
    mentions: tuple[str, ...] = ()

    def as_verdict(self) -> Verdict:
        conclusive = self.verdict != "unknown"
        return Verdict(
            self.findings,
            self.not_judged,
            self.links_judged,
            self.covered,
            conclusive,
            mentions=self.mentions,
        )
