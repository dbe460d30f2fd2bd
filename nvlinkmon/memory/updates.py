"""What `check`, `burn` and `clear` write to the memory."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nvlinkmon.common.clock import boot_id, uptime
from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.common.log import log
from nvlinkmon.common.text import name_gpus
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.hardware.selection import Selector, find_gpu, matches
from nvlinkmon.health.document import JudgedGpu
from nvlinkmon.health.events import Event, Level, event_about
from nvlinkmon.health.naming import headline, part_name
from nvlinkmon.health.thresholds import just_started
from nvlinkmon.health.verdict import Finding, Scope, Verdict
from nvlinkmon.memory import ledger
from nvlinkmon.memory.load_test import LoadTest
from nvlinkmon.memory.model import Clearance, Failure, Memory, Report
from nvlinkmon.memory.recall import Recall
from nvlinkmon.memory.store import Change, Store


def remember_test(
    recall: Recall, test: LoadTest, selected: Sequence[Gpu] | None, outcome: str | None = None
) -> Verdict:
    """Store a test, and return its verdict with the failures that still stand.

    `outcome` is what a check is counted as. A user who may not write gets the same verdict.
    """
    folder = recall.folder
    if not folder:
        return test.verdict
    try:
        with Store(folder).changing() as change:
            ended = _apply(change, test, outcome)
    except UnavailableError as error:
        recall = recall.refreshed()
        ended = _apply(Change(recall.memory or Memory()), test, outcome)
        is_another_users = os.access(folder, os.F_OK) and not os.access(folder, os.W_OK)
        if ended or test.verdict.outcome == "fail" or not is_another_users:
            log(f"warning: this result is not remembered, and ends no failure: {error}")
        return recall.added_to(test.verdict, selected)
    verdict = recall.refreshed().added_to(test.verdict, selected)
    mentions = (f"This {test.name} ended {name_failure(failure)}." for failure in ended)
    return replace(verdict, mentions=(*verdict.mentions, *mentions))


def remember_not_checked(folder: Path, reason: str) -> None:
    """Count a check that could not start. Its own error is the one to show."""
    with suppress(UnavailableError), Store(folder).changing() as change:
        _count_check(change, "not_checked", reason)


def clear(store: Store, selectors: Sequence[Selector], by: str) -> list[Failure]:
    """End the failures of these GPUs and their links, or else all. Return those that ended."""
    with store.changing() as change:
        memory, wall = change.memory, time.time()
        failures, devices, part = memory.standing, None, "the machine"
        if selectors:
            gpus = _find_gpus(selectors, memory)
            failures = [
                failure for failure in failures if _is_of(memory.renumbered(failure.finding), gpus)
            ]
            slots = filter(None, (gpu.pci_bus_id for gpu in gpus))
            devices = (*ledger.devices_of(failures), *slots)
            part = name_gpus({gpu.index for gpu in gpus})
        else:
            memory.damaged = None
        ledger.end_failures(memory, failures, wall, Clearance(wall, devices, repaired=True))
        change.events.append(Event(wall, Level.INFO, "cleared", f"{part} was cleared {by}."))
        change.events += (_ended(wall, failure, "`nvlinkmon clear`") for failure in failures)
    return failures


def _apply(change: Change, test: LoadTest, outcome: str | None) -> list[Failure]:
    memory, wall, verdict = change.memory, time.time(), test.verdict
    ended = [failure for failure in memory.standing if test.disproves(failure)]
    if ended:
        whole = any(failure.finding.scope is Scope.HOST for failure in ended)
        devices = None if whole else ledger.devices_of(ended)
        ledger.end_failures(memory, ended, wall, Clearance(test.started, devices, repaired=False))
        change.events += (_ended(wall, failure, f"a {test.name}") for failure in ended)
    if test.passed_everything():
        memory.damaged = None
    change.events += (event_about(wall, finding) for finding in verdict.findings)
    found = test.failures(boot_id())
    change.events += ledger.add_failures(memory, found, training=just_started(uptime()))
    if outcome:
        gpus = tuple(map(JudgedGpu.of, test.machine))
        memory.check = Report(wall, verdict, gpus, clearance=memory.last_clearance)
        _count_check(change, outcome, headline(verdict).removeprefix("unknown: "))
    return ended


def _count_check(change: Change, outcome: str, reason: str) -> None:
    change.memory.check_counts[outcome] += 1
    if outcome == "not_checked":
        message = f"a check could not judge the machine: {reason.rstrip('.')}."
        change.events.append(Event(time.time(), Level.WARN, outcome, message))


def _ended(wall: float, failure: Failure, cause: str) -> Event:
    event = event_about(wall, failure.finding)
    message = f"{cause} ended {name_failure(failure)}."
    return replace(event, level=Level.INFO, code="failure_ended", message=message, details={})


def name_failure(failure: Failure) -> str:
    return f"the {failure.finding.code} failure of {part_name(failure.finding)}"


def _find_gpus(selectors: Sequence[Selector], memory: Memory) -> list[Gpu]:
    """A GPU that is gone is known from its failure."""
    listed = [Gpu(gpu.index, gpu.uuid, None, gpu.pci_bus_id) for gpu in memory.gpus]
    ends = (end for failure in memory.standing for end in memory.renumbered(failure.finding).ends)
    failed = [Gpu(end.gpu, end.uuid, None, end.pci_bus_id) for end in ends if end.gpu is not None]
    found = []
    for selector in selectors:
        found += [gpu for gpu in failed if matches(selector, gpu)] or [find_gpu(selector, listed)]
    return found


def _is_of(finding: Finding, gpus: Sequence[Gpu]) -> bool:
    """A failure of a switch or of the host names every GPU, and is not any one GPU's."""
    wanted = {(gpu.index, gpu.uuid) for gpu in gpus}
    own = finding.scope not in (Scope.SWITCH, Scope.HOST)
    return own and any((end.gpu, end.uuid) in wanted for end in finding.ends)
