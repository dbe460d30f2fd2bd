"""How failures enter the memory, return and end. It touches no driver, clock or file."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from nvlinkmon.common.durations import DAY
from nvlinkmon.common.text import timestamp
from nvlinkmon.health import catalogue
from nvlinkmon.health.events import Event, event_about
from nvlinkmon.health.naming import part_name, with_jobs, workloads_in
from nvlinkmon.health.verdict import Finding, Severity
from nvlinkmon.memory.model import Clearance, Failure, Memory, key_of, places_of

RETURN_SECONDS = 30 * DAY
"""How long an ended failure is kept."""
MOST_FAILURES = 500
_MOST_CLEARANCES = 20
CLEAR = "`nvlinkmon clear`"


def add_failures(
    memory: Memory, found: Iterable[Failure], *, training: bool = False
) -> list[Event]:
    """Keep those that stand. Return an event for each that has returned after a reset.

    While the links may be `training`, those that are missing fail only while that lasts.
    """
    events = []
    for failure in found:
        finding = failure.finding
        if not stands(finding) or (training and finding.code in catalogue.MISSING_LINKS):
            continue
        known = memory.failures.get(key_of(finding))
        if known and known.ended is None:
            by_test = failure.burn or failure.copy_bytes
            if not (known.gone or by_test) and known.boot_id == failure.boot_id:
                continue
            # An easier test that also fails must not make the failure easier to end.
            failure = replace(
                failure,
                burn=failure.burn or known.burn,
                tested_with=tuple(sorted({*failure.tested_with, *known.tested_with})),
                copy_bytes=max(failure.copy_bytes, known.copy_bytes),
            )
        if returned := _returned(memory, finding, failure.boot_id):
            _put(memory, replace(failure, finding=returned))
            events.append(event_about(failure.wall, returned))
        _put(memory, failure)
    return events


def stands(finding: Finding) -> bool:
    kind = catalogue.lookup(finding.code)
    return finding.severity is Severity.FAIL and (not kind or kind.stands)


def note_gone(memory: Memory, present: Collection[Finding]) -> None:
    """Mark the failures whose parts look well in a verdict that judged the whole machine."""
    troubled = {place for finding in filter(stands, present) for place in places_of(finding)}
    keys = {key_of(finding) for finding in present}
    for key, failure in memory.failures.items():
        if not (failure.gone or key in keys or troubled & places_of(failure.finding)):
            memory.failures[key] = replace(failure, gone=True)


def note_reset(memory: Memory, reset: str) -> None:
    memory.failures = {key: replace(item, reset=reset) for key, item in memory.failures.items()}


def merge(memory: Memory, held: Memory, clearances: Collection[Clearance]) -> None:
    """Add what a service has `held` and the file lacks, as after a full disk or damage."""
    for failure in held.standing:
        stored = memory.failures.get(key_of(failure.finding))
        newer = not stored or failure.wall > stored.wall
        if newer and not any(clearance.touches(failure.finding) for clearance in clearances):
            _put(memory, failure)


def end_failures(
    memory: Memory, failures: Iterable[Failure], wall: float, clearance: Clearance
) -> None:
    for failure in failures:
        reset = CLEAR if clearance.repaired else failure.reset
        # Without a service, only a test shows that the part has looked well.
        gone = failure.gone or not clearance.repaired or memory.service is None
        _put(memory, replace(failure, ended=wall, reset=reset, gone=gone))
    memory.clearances = [*memory.clearances, clearance][-_MOST_CLEARANCES:]


def devices_of(failures: Iterable[Failure]) -> tuple[str, ...]:
    ends = (end for failure in failures for end in failure.finding.ends)
    return tuple(sorted({end.pci_bus_id for end in ends if end.pci_bus_id}))


def forget_old(memory: Memory, wall: float) -> None:
    """A standing failure has no age limit. Over the limit of size, the oldest ones stay."""
    kept = [
        (key, failure)
        for key, failure in memory.failures.items()
        if failure.ended is None or wall - failure.ended < RETURN_SECONDS
    ]
    kept.sort(key=lambda item: (item[1].ended is not None, item[1].wall))
    memory.failures = dict(kept[:MOST_FAILURES])


def _returned(memory: Memory, finding: Finding, boot_id: str | None) -> Finding | None:
    for key, earlier in memory.failures.items():
        old = earlier.finding
        same_part = old.scope is finding.scope and places_of(old) & places_of(finding)
        if not same_part or old.code == catalogue.FAILURE_RETURNED.code:
            continue
        rebooted = earlier.boot_id != boot_id
        if not rebooted and not (earlier.gone and earlier.reset):
            continue
        reset, first = "a reboot" if rebooted else earlier.reset, timestamp(earlier.wall)
        memory.failures[key] = replace(earlier, boot_id=boot_id, reset=None)  # It counts once.
        returned = catalogue.FAILURE_RETURNED.finding(
            finding.scope,
            finding.ends,
            f"The fault of {part_name(finding)} is back after {reset}. It failed with "
            f"{old.code} at {first}, and now with {finding.code}.",
            {"first_time": first, "first_code": old.code, "code": finding.code},
        )
        return with_jobs(returned, workloads_in(finding))
    return None


def _put(memory: Memory, failure: Failure) -> None:
    memory.failures[key_of(failure.finding)] = failure
