"""Turns a finding of the health rules into an event when it first appears."""

from collections.abc import Iterable

from nvlinkmon.health import catalogue
from nvlinkmon.health.events import Event, event_about
from nvlinkmon.health.verdict import Finding

ALREADY_REPORTED = frozenset(
    kind.code
    for kind in (
        catalogue.LINK_DOWN,
        catalogue.LINK_DROPPED,
        catalogue.LINK_ERRORS,
        catalogue.PCIE_ERRORS,
        catalogue.C2C_ERRORS,
        catalogue.DRIVER_STALLED,
        catalogue.SXID_FATAL,
        catalogue.GPU_LOST,
        catalogue.DRIVER_FAULT,
    )
)
"""The tracker reports these as events when they happen."""


def new_findings(wall: float, findings: Iterable[Finding], last: Iterable[Finding]) -> list[Event]:
    known = set(map(_key, last))
    new = {
        _key(finding): finding
        for finding in findings
        if finding.code not in ALREADY_REPORTED and _key(finding) not in known
    }
    return [event_about(wall, finding) for finding in new.values()]


def _key(finding: Finding) -> object:
    return finding.code, finding.severity, finding.ends
