"""Stores a check in the machine's memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from bwtest.check.report import CheckReport
from bwtest.hardware.model import HOST, OVER_NVLINK
from nvlinkmon.common.errors import NvlinkmonError
from nvlinkmon.memory.load_test import LoadTest
from nvlinkmon.memory.recall import Recall
from nvlinkmon.memory.updates import remember_not_checked, remember_test


def remembered(report: CheckReport, recall: Recall, *, all_gpus: bool) -> CheckReport:
    """Return the report with the failures that still stand."""
    timed = [pair for pair in report.bandwidths if not pair.busy]
    test = LoadTest(
        started=report.time - report.seconds,
        ended=report.time,
        verdict=report.verdict,
        machine=(*report.gpus, *report.others),
        tested={int(end) for pair in timed for end in (pair.src, pair.dst) if end != HOST},
        linked_pairs={
            frozenset((int(pair.src), int(pair.dst))) for pair in timed if pair.path in OVER_NVLINK
        },
        copy_bytes=report.size_bytes,
    )
    outcome: str = report.verdict.outcome
    if outcome == "unknown":
        outcome = "busy" if report.busy and not report.error else "not_checked"
    selected = None if all_gpus or not report.gpus else report.gpus
    return replace(report, verdict=remember_test(recall, test, selected, outcome))


@contextmanager
def counting_refusals(folder: Path | None) -> Iterator[None]:
    """Count a check that a wrong option or file stops, or nobody would notice that none runs."""
    try:
        yield
    except NvlinkmonError as error:
        if folder:
            remember_not_checked(folder, error.cause)
        raise
