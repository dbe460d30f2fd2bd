"""Joins what is found now with what was found earlier, so that each fault is told once."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from nvlinkmon.common.text import timestamp
from nvlinkmon.health import catalogue
from nvlinkmon.health.causes import fold
from nvlinkmon.health.verdict import End, Finding, Severity

_ERROR_CODES = (catalogue.LINK_ERRORS.code, catalogue.PCIE_ERRORS.code, catalogue.C2C_ERRORS.code)


class Sighting(NamedTuple):
    finding: Finding
    wall: float


def combine(present: Sequence[Finding], sightings: Iterable[Sighting]) -> tuple[Finding, ...]:
    """An earlier finding gets its time. It is left out if another says all that it does."""
    past = [
        sighting
        for sighting in sightings
        if not any(covers(finding, sighting.finding) for finding in present)
    ]
    earlier = [
        sighting
        for sighting in past
        if not any(
            covers(other.finding, sighting.finding) and not covers(sighting.finding, other.finding)
            for other in past
        )
    ]
    kept = [
        finding
        for finding in present
        if not any(covers(sighting.finding, finding) for sighting in earlier)
    ]
    return fold((*kept, *map(_dated, earlier))) if earlier else tuple(kept)


def covers(finding: Finding, other: Finding) -> bool:
    """Return whether `finding` says all that `other` does."""
    failed = finding.severity is Severity.FAIL
    dropped = other.code == catalogue.LINK_DROPPED.code
    went_on_to_fail = failed and dropped and finding.code not in _ERROR_CODES
    return (
        (finding.code == other.code or went_on_to_fail)
        and (failed or other.severity is Severity.WARN)
        and all(any(_contains(end, part) for end in finding.ends) for part in other.ends)
    )


def _contains(end: End, part: End) -> bool:
    same = (end.gpu, end.pci_bus_id) == (part.gpu, part.pci_bus_id)
    return same and end.link in (None, part.link)


def _dated(sighting: Sighting) -> Finding:
    finding, time = sighting.finding, timestamp(sighting.wall)
    return replace(
        finding,
        message=f"At {time}: {finding.message}",
        evidence={**finding.evidence, "time": time},
    )
