"""Turns a finding of the health rules into an event when it first appears."""

from collections.abc import Iterable

from nvlinkmon.health import catalogue
from nvlinkmon.health.events import Event, Level
from nvlinkmon.health.verdict import Finding
from nvlinkmon.tracker.snapshot import Snapshot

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


def new_findings(wall: float, findings: Iterable[Finding], snapshot: Snapshot) -> list[Event]:
    known = set(map(_key, snapshot.last_findings))
    new = {
        _key(finding): finding
        for finding in findings
        if finding.code not in ALREADY_REPORTED and _key(finding) not in known
    }
    return [_event(wall, finding, snapshot) for finding in new.values()]


def _key(finding: Finding) -> object:
    return finding.code, finding.severity, finding.ends


def _event(wall: float, finding: Finding, snapshot: Snapshot) -> Event:
    machine = (*(state.gpu for state in snapshot.gpus), *snapshot.others)
    gpu_ends = [end for end in finding.ends if end.gpu is not None]
    end = gpu_ends[0] if len(gpu_ends) == 1 or (gpu_ends and gpu_ends[0].link is not None) else None
    gpu = next((gpu for gpu in machine if end and gpu.uuid == end.uuid), None)
    level, link = Level(finding.severity.value), end.link if end else None
    details = {"workloads": jobs} if (jobs := finding.evidence.get("workloads")) else {}
    return Event(wall, level, finding.code, finding.message, gpu, link, details)
