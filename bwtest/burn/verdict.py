"""Turns the records of a burn into a status for each GPU, and a verdict."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

from bwtest.burn.findings import load_findings
from bwtest.burn.idle import idle_links
from bwtest.burn.model import COMPUTE, BurnSettings
from bwtest.burn.paths import confirm_hops
from bwtest.burn.record import BurnRecord
from bwtest.diagnosis.faults import fault_of
from bwtest.diagnosis.findings import start_findings
from bwtest.hardware.inventory import Inventory
from bwtest.hardware.model import PathEvidence
from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.common.text import counted, name_gpus, ranges
from nvlinkmon.hardware.expected import fits, log_expectations, up_links
from nvlinkmon.hardware.xids import LoggedError
from nvlinkmon.health.causes import fold
from nvlinkmon.health.criteria import Criteria
from nvlinkmon.health.judge import Omissions, fitted_to, judge, judge_log_alone
from nvlinkmon.health.observation import Observation
from nvlinkmon.health.steps import after_burn
from nvlinkmon.health.verdict import Finding, NotJudged, Severity, Verdict
from nvlinkmon.health.wiring import wiring_of


class BurnStatus(str, Enum):
    OK = "ok"
    FAULTY = "faulty"
    SKIPPED = "skipped"
    UNFINISHED = "unfinished"


class GpuOutcome(NamedTuple):
    record: BurnRecord
    status: BurnStatus
    reason: str | None = None


@dataclass(frozen=True)
class BurnVerdict(Verdict):
    gpus: tuple[GpuOutcome, ...] = ()


def judge_burn(
    records: Sequence[BurnRecord],
    inventory: Inventory,
    settings: BurnSettings,
    criteria: Criteria,
    *,
    interrupted: bool,
    logged: Sequence[LoggedError] = (),
    stalled_seconds: float = 0.0,
) -> BurnVerdict:
    health = _health(records, inventory, criteria, logged, stalled_seconds)
    findings = fitted_to(inventory.gpus, (*load_findings(records, settings), *health.findings))
    findings = tuple(replace(found, action=after_burn(found.action)) for found in findings)
    confirm_hops(records)
    outcomes = tuple(_outcome(record, findings, settings, interrupted) for record in records)
    omissions = Omissions()
    for outcome in outcomes:
        for what, reason in _not_judged(outcome, settings):
            omissions.add(what, reason, [outcome.record.gpu.index])
    statuses = {outcome.status for outcome in outcomes}
    return BurnVerdict(
        findings,
        (*omissions, *health.not_judged),
        health.links_judged,
        (*_coverage(records, settings), *health.covered),
        conclusive=BurnStatus.OK in statuses
        and BurnStatus.UNFINISHED not in statuses
        and health.conclusive,
        mentions=health.mentions,
        gpus=outcomes,
    )


def refused_burn(error: UnavailableError, logged: Sequence[LoggedError] = ()) -> BurnVerdict:
    """Give the verdict of a burn that could not start, so that a fleet does not overlook it."""
    gap = NotJudged("the machine", fault_of(error).reason)
    health = judge_log_alone(logged)
    return BurnVerdict(health.findings, (gap,), 0, (), conclusive=False, mentions=health.mentions)


def _health(
    records: Sequence[BurnRecord],
    inventory: Inventory,
    criteria: Criteria,
    logged: Sequence[LoggedError],
    stalled_seconds: float,
) -> Verdict:
    """Apply the monitor's rules to the whole burn, and to each GPU's worst few seconds."""
    overall = [
        record.reading.overall if record.reading else Observation(record.gpu, lost=record.lost)
        for record in records
    ]
    overall = [replace(seen, stalled_seconds=stalled_seconds) for seen in overall]
    machine = inventory.gpus
    watched = {observation.gpu.index for observation in overall}
    others = [gpu for gpu in machine if gpu.index not in watched]
    log_expectations([observation.gpu for observation in overall], others, criteria.baseline)
    whole = judge(overall, criteria, others=others, logged=logged)
    bursts = [record.reading.worst_burst for record in records if record.reading]
    worst = judge([burst for burst in bursts if burst], criteria, others=others)
    findings = {(finding.code, finding.ends): finding for finding in whole.findings}
    for finding in worst.findings:
        known = findings.get(key := (finding.code, finding.ends))
        if known and known.severity is Severity.WARN and finding.severity is Severity.FAIL:
            findings[key] = finding
    baseline = criteria.baseline if fits(criteria.baseline, machine) else ()
    idle = idle_links(records, wiring_of(overall, others, baseline))
    at_start = start_findings(inventory.cuda_error)
    return replace(whole, findings=fold([*findings.values(), *idle, *at_start]))


def _outcome(
    record: BurnRecord, findings: Sequence[Finding], settings: BurnSettings, interrupted: bool
) -> GpuOutcome:
    faults = [
        finding.message
        for finding in findings
        if finding.severity is Severity.FAIL
        and any(end.gpu == record.gpu.index for end in finding.ends)
    ]
    if faults:
        more = f" It has {counted(len(faults) - 1, 'more finding')}." if faults[1:] else ""
        return GpuOutcome(record, BurnStatus.FAULTY, faults[0] + more)
    if record.skipped:
        return GpuOutcome(record, BurnStatus.SKIPPED, record.skipped)
    loads = [*range(len(record.hops)), *([COMPUTE] if settings.load.computes else [])]
    shortfalls = (
        (record.unfinished, record.unfinished),
        (interrupted, "interrupted"),
        (record.fault or record.errors, "a faulty peer disturbed its burn"),
        (not all(record.done(load).checks for load in loads), "a load did no work"),
        (not record.finished, "its worker did not finish"),
    )
    reason = next((reason for applies, reason in shortfalls if applies), None)
    return GpuOutcome(record, BurnStatus.UNFINISHED if reason else BurnStatus.OK, reason)


def _not_judged(outcome: GpuOutcome, settings: BurnSettings) -> Iterator[tuple[str, str]]:
    record = outcome.record
    if record.skipped or outcome.status is BurnStatus.UNFINISHED:
        yield "the burn", record.skipped or str(outcome.reason)
    if not record.start:
        return
    if record.shared:
        yield "the speed", "another process was using the GPU"
    yield from _links_not_loaded(record, settings)


def _links_not_loaded(record: BurnRecord, settings: BurnSettings) -> Iterator[tuple[str, str]]:
    links = up_links(record.reading.overall.gpu if record.reading else record.gpu)
    moved = (record.reading and record.reading.moved) or {}
    if not links:
        return
    if not settings.load.copies:
        yield "the NVLink load", "--load compute sends no traffic"
    elif record.lacks_peer_access:
        reason = "CUDA gives no peer access to an NVLink peer. Run `nvlink-bw check`"
        yield "the NVLink load", reason
    elif not any(hop.far for hop in record.hops):
        cause = "none of its NVLink peers was in the burn"
        if record.exclusive:
            cause = "its exclusive compute mode keeps its peers' workers out"
        yield "the NVLink load", f"{cause}, so the host link took the traffic"
    elif idle := [link for link in links if moved.get(link) is False]:
        reason = "the counters show none. If the far end was in the burn, run `nvlink-bw check`"
        yield f"the load on links {ranges(idle)}", reason
    elif not links <= moved.keys():
        yield "the load on each link", "the driver has no counters for them"


def _coverage(records: Sequence[BurnRecord], settings: BurnSettings) -> Iterator[str]:
    if products := sum(record.done(COMPUTE).checks for record in records):
        gpus = [record.gpu.index for record in records if record.done(COMPUTE).checks]
        yield f"{counted(products, f'{settings.precision.value} product')} on {name_gpus(gpus)}"
    by_path = defaultdict(set)
    for record in records:
        for number, hop in enumerate(record.hops):
            if record.done(number).checks:
                by_path[hop.path.value, hop.evidence is PathEvidence.COUNTERS].add(record.gpu.index)
    for (path, confirmed), indices in by_path.items():
        evidence = ", confirmed by the links' counters" if confirmed else ""
        yield f"traffic on the {path} path of {name_gpus(indices)}{evidence}"
