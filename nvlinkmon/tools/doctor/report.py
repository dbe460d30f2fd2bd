"""The doctor's results, and how they are written."""

import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from nvlinkmon import __version__
from nvlinkmon.common.documents import Document, Timestamp
from nvlinkmon.common.remarks import NO_REMARKS, Remarks
from nvlinkmon.common.text import counted, printable, timestamp
from nvlinkmon.health.steps import advice_lines
from nvlinkmon.tools.doctor.facts import Facts


class CheckStatus(str, Enum):
    OK = "ok"
    NOTE = "note"
    """Something optional is missing, or could not be checked."""
    PROBLEM = "problem"


@dataclass(frozen=True)
class DoctorCheck:
    name: str
    status: CheckStatus
    message: str
    fix: str | None = None
    version: str | None = None


def ok(name: str, message: str, version: str | None = None) -> DoctorCheck:
    return DoctorCheck(name, CheckStatus.OK, message, None, version)


def note(
    name: str, message: str, fix: str | None = None, version: str | None = None
) -> DoctorCheck:
    return DoctorCheck(name, CheckStatus.NOTE, message, fix, version)


def problem(name: str, message: str, fix: str, version: str | None = None) -> DoctorCheck:
    return DoctorCheck(name, CheckStatus.PROBLEM, message, fix, version)


def problems(checks: Sequence[DoctorCheck]) -> int:
    return sum(check.status is CheckStatus.PROBLEM for check in checks)


def as_text(checks: Sequence[DoctorCheck], source: str, remarks: Remarks = NO_REMARKS) -> str:
    width = max(len(check.name) for check in checks)
    lines = remarks.lines()
    for check in checks:
        status = check.status.value
        status = status.upper() if check.status is CheckStatus.PROBLEM else status
        lines.append(f"{status:<8} {check.name:<{width}}  {check.message}")
        if check.fix:
            lines += advice_lines(f"{'':<8} {'fix':>{width}}: ", check.fix)
    count = problems(checks)
    mark = "" if source == "nvml" else f"[{source}] "
    lines.append(f"{mark}{counted(count, 'problem') if count else 'no problem'} found.")
    return "".join(f"{printable(line)}\n" for line in lines)


@dataclass(frozen=True)
class DoctorGpu:
    index: int
    uuid: str | None
    name: str | None


@dataclass(frozen=True)
class DoctorDocument(Document):
    """The first release wrote no key after `checks`."""

    KIND = "doctor"

    source: str
    problems: int
    checks: tuple[DoctorCheck, ...]
    host: str | None = None
    """None for the demo."""
    time: Timestamp | None = None
    version: str | None = None
    driver: str | None = None
    gpus: tuple[DoctorGpu, ...] = ()
    """Every GPU that the driver counts. One that did not answer has only its index."""
    tester: str | None = None
    note: str | None = None


def as_json(
    checks: Sequence[DoctorCheck], source: str, facts: Facts, remarks: Remarks = NO_REMARKS
) -> str:
    return DoctorDocument(
        source,
        problems(checks),
        tuple(checks),
        host=None if facts.demo else socket.gethostname(),
        time=timestamp(time.time()),
        version=__version__,
        driver=facts.nvml.facts.get("driver"),
        gpus=tuple(
            DoctorGpu(index, answers.get("uuid"), answers.get("name"))
            for index, answers in facts.gpus.items()
        ),
        tester=remarks.tester,
        note=remarks.note,
    ).as_json()
