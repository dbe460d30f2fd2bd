"""What the memory adds to a verdict on the present."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from nvlinkmon.health.sightings import Sighting, combine
from nvlinkmon.health.verdict import Verdict


@dataclass(frozen=True)
class Remembered:
    findings: tuple[Sighting, ...] = ()
    checks: Mapping[str, int] = field(default_factory=dict)
    up: bool = True

    def added_to(self, verdict: Verdict) -> Verdict:
        return replace(verdict, findings=combine(verdict.findings, self.findings))
