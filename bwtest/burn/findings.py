"""The rules for the faults that a burn's own loads show."""

import statistics
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from bwtest.burn.model import COMPUTE, BurnSettings
from bwtest.burn.record import BurnRecord
from bwtest.diagnosis.blame import blame
from bwtest.diagnosis.policy import FaultKind
from nvlinkmon.common.text import counted, name_gpus
from nvlinkmon.hardware.model import NORMAL_THROTTLING, Gpu
from nvlinkmon.health import catalogue
from nvlinkmon.health.criteria import SLOW_COMPUTE_WARN
from nvlinkmon.health.kinds import FindingKind
from nvlinkmon.health.steps import TAKE_OUT, Step
from nvlinkmon.health.verdict import End, Finding, Scope, Severity, scope_of


class _BadHop(NamedTuple):
    gpus: tuple[Gpu, ...]
    """A hop to the host has only one GPU."""
    kind: FindingKind
    text: str


def load_findings(records: Sequence[BurnRecord], settings: BurnSettings) -> list[Finding]:
    lost = {record.gpu.index for record in records if record.lost}
    of_gpus = [*_wrong_results(records), *_failed_workers(records, lost)]
    blamed = lost | {end.gpu for finding in of_gpus for end in finding.ends if end.gpu is not None}
    bad = [hop for record in records for hop in _bad_hops(record)]
    return [
        *of_gpus,
        *_link_faults(bad, blamed),
        *(finding for record in records for finding in _conditions(record, settings)),
        *_slow_gpus(records),
    ]


def _wrong_results(records: Sequence[BurnRecord]) -> Iterator[Finding]:
    for record in records:
        work = record.done(COMPUTE)
        if work.errors:
            detail = f" ({work.not_finite} NaN or infinite)" if work.not_finite else ""
            text = f"computed {counted(work.errors, 'wrong value')}{detail} in "
            text += f"{counted(work.checks, 'product')}."
            evidence = {
                "wrong": work.errors,
                "not_finite": work.not_finite,
                "products": work.checks,
            }
            yield catalogue.WRONG_RESULTS.about_gpu(record.gpu, text, **evidence)


def _failed_workers(records: Sequence[BurnRecord], lost: set[int]) -> Iterator[Finding]:
    """A GPU that fails ends its own worker, and every worker that uses its memory."""
    gpus = {record.gpu.index: record.gpu for record in records}
    peers = {record.gpu.index: record.peers for record in records}
    # A lost GPU has a finding already.
    faults = {
        index: record.fault
        for index, record in zip(gpus, records, strict=True)
        if record.fault and not record.fault.hops and lost.isdisjoint({index, *peers[index]})
    }
    # A peer whose own worker ran without a CUDA error is not suspected.
    erring = {index for index, fault in faults.items() if fault.cuda_error}
    found = blame({index: {index} | (peers[index] & erring) for index in sorted(erring)})
    groups: list[Collection[int]] = [[index] for index in faults.keys() - erring]
    if len(found.culprits) > 1:  # No one GPU explains the errors, so each GPU keeps its own.
        groups += ([index] for index in erring)
    else:
        groups += ([index] for index in found.culprits)
        groups += found.unexplained.values()
    for group in sorted(map(sorted, groups)):
        fault = faults[group[0]]
        ends = tuple(End.of(gpus[index]) for index in group)
        message = f"{name_gpus(group)} {fault.text}"
        yield fault.finding_kind.finding(scope_of(group), ends, message)


def _bad_hops(record: BurnRecord) -> Iterator[_BadHop]:
    for number, hop in enumerate(record.hops):
        gpus = (record.gpu, hop.far.gpu) if hop.far else (record.gpu,)
        work = record.done(number)
        if work.errors:
            text = f"came back wrong in {work.errors} of {counted(work.checks, 'check')}."
            yield _BadHop(gpus, catalogue.CORRUPT_DATA, text)
        elif record.fault and number in record.fault.hops:
            yield _BadHop(gpus, record.fault.finding_kind, record.fault.text)


def _link_faults(bad: Sequence[_BadHop], blamed: set[int]) -> Iterator[Finding]:
    """Give one finding for each cause. A GPU that has a finding already explains its pairs."""
    found = blame(
        {
            hop: hop.gpus
            for hop in bad
            if len(hop.gpus) == 1 or blamed.isdisjoint(gpu.index for gpu in hop.gpus)
        }
    )
    groups: list[tuple[tuple[Gpu, ...], list[_BadHop]]] = []
    groups += (((gpu,), hops) for gpu, hops in found.culprits.items())
    groups += ((hops[0].gpus, hops) for hops in found.unexplained.values())
    for suspects, hops in groups:
        index = suspects[0].index
        peers = sorted({gpu.index for hop in hops for gpu in hop.gpus} - {index})
        far = name_gpus(peers) if peers else "the host"
        yield hops[0].kind.finding(
            scope_of(suspects),
            tuple(map(End.of, suspects)),
            f"Traffic between GPU {index} and {far} {hops[0].text}",
            {"peers": peers},
            steps=(*TAKE_OUT, Step.RUN_CHECK),
        )


def _conditions(record: BurnRecord, settings: BurnSettings) -> Iterator[Finding]:
    gpu, celsius, limit = record.gpu, record.max_celsius, settings.max_celsius
    if limit is not None and celsius is not None and celsius >= limit:
        text = f"reached {celsius} C, and --max-temp is {limit}."
        yield catalogue.TOO_HOT.about_gpu(gpu, text, celsius=celsius, limit=limit)
    if reasons := sorted((record.throttled_by or set()) - NORMAL_THROTTLING):
        text = f"was throttled by {', '.join(reasons).replace('_', ' ')}."
        yield catalogue.THROTTLED.about_gpu(gpu, text, reasons=reasons)
    if (fault := record.retested_after) and not record.fault:
        kind = (
            catalogue.CONTAINED_ERROR if fault.kind is FaultKind.CONTAINED else catalogue.CUDA_ERROR
        )
        outcome = "The retest did not finish."
        if record.recurred:
            outcome = "It happened again in a new process."
        elif record.finished:
            outcome = "It did not recur in a new process."
        message = f"GPU {gpu.index} had an error: {fault.cause}. {outcome}"
        yield kind.finding(
            Scope.GPU, [End.of(gpu)], message, severity=Severity.WARN, steps=(Step.READ_XIDS,)
        )


def _slow_gpus(records: Sequence[BurnRecord]) -> Iterator[Finding]:
    """Compare GPUs of one model that ran the same loads, and that no other process used."""
    rates = [
        (record.gpu, (record.gpu.name, record.start.side, [hop.path for hop in record.hops]), flops)
        for record in records
        if record.start and (flops := record.rates.flops) and not (record.shared or record.gpu.mig)
    ]
    for gpu, setup, flops in rates:
        comparable = [
            rate for other, other_setup, rate in rates if other != gpu and other_setup == setup
        ]
        usual = statistics.median(comparable) if comparable else 0
        if flops < (1 - SLOW_COMPUTE_WARN) * usual:
            text = f"computes {1 - flops / usual:.0%} slower than the other GPUs: "
            text += f"{flops / 1e9:.0f} Gflop/s instead of {usual / 1e9:.0f}."
            evidence = {"flops_per_second": flops, "siblings_flops_per_second": usual}
            yield catalogue.SLOW_GPU.about_gpu(gpu, text, **evidence)
