"""`nvlinkmon run`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from nvlinkmon.cli import options
from nvlinkmon.cli.commands import _shared
from nvlinkmon.common.delivery import check_distinct
from nvlinkmon.common.files import check_replaceable, replace_file
from nvlinkmon.common.help import epilog_of
from nvlinkmon.common.log import log
from nvlinkmon.common.options import (
    NoteOption,
    SaveOption,
    TesterOption,
    duration_option,
    file_option,
)
from nvlinkmon.common.remarks import Remarks
from nvlinkmon.hardware.selection import parse_gpus
from nvlinkmon.profile import INTERVAL, LONGEST_INTERVAL, SHORTEST_INTERVAL

if TYPE_CHECKING:
    from nvlinkmon.tools.run.session import Session

EPILOG = epilog_of(
    [
        "nvlinkmon run -- python train.py",
        "nvlinkmon run --save job.json --trace trace.json -- torchrun --nproc-per-node 8 train.py",
    ],
    {
        "any": "that of COMMAND, whatever happens to the summary",
        "2": "a wrong option; COMMAND is not run",
        "126, 127": "COMMAND cannot be run, or is not found",
    },
)
PARSING = {"allow_interspersed_args": False}


def command(
    words: Annotated[list[str], Argument(metavar="COMMAND", hidden=True)],
    gpus: Annotated[
        str | None,
        Option(
            "-g",
            "--gpus",
            metavar="LIST",
            help="Watch these GPUs: UUIDs, 0,1, 0-3 or all. By default those that COMMAND can see.",
        ),
    ] = None,
    interval: Annotated[
        float,
        duration_option(
            "-i",
            "--interval",
            shortest=SHORTEST_INTERVAL,
            longest=LONGEST_INTERVAL,
            help="Take a sample this often.",
        ),
    ] = INTERVAL,
    save: SaveOption = None,
    trace: options.Trace = None,
    merge: options.Merge = None,
    record: Annotated[Path | None, file_option(help="Append the raw readings to FILE.")] = None,
    demo: options.Demo = None,
    tester: TesterOption = None,
    note: NoteOption = None,
) -> None:
    """Run COMMAND, and then say on stderr what its GPUs moved by NVLink and PCIe."""
    from nvlinkmon.tools.run.job import Job, asked_to_stop, die_by
    from nvlinkmon.tools.run.sampling import Request
    from nvlinkmon.tools.run.session import Session

    _shared.check_merge(trace, merge)
    _check_files(save, trace, record, merge)
    selectors = None if gpus is None else parse_gpus(gpus)
    request = Request(interval, selectors, bool(demo), record, trace, merge)
    session = Session(request, _warn, asked_to_stop)
    try:
        with _warning_of_errors():
            session.open(job_exists=False)
            if session.failure:
                _warn(f"the job runs without a profile: {session.failure.cause}.")
            session.begin(words)
        status = Job(words).wait()
        with _warning_of_errors():
            session.end(status if status >= 0 else 128 - status)
            _deliver(session, save, Remarks(tester, note))
    finally:
        with _warning_of_errors():
            session.close()
    if status < 0:
        die_by(-status)
    raise Exit(status)


def _check_files(
    save: Path | None, trace: Path | None, record: Path | None, merge: Path | None
) -> None:
    """A full disk must not keep the job from running, so it only warns."""
    named = {"--save": save, "--record": record}
    check_distinct(named | {"--merge": merge})
    check_distinct(named | {"--trace": trace})
    if save:
        with _warning_of_errors():
            check_replaceable(save)


def _deliver(session: "Session", save: Path | None, remarks: Remarks) -> None:
    from nvlinkmon.profile.tables import as_text

    if not session.profile:
        _warn(f"there is no summary: {session.failure}")
        return
    profile = replace(session.profile, **remarks._asdict())
    log(f"\nnvlinkmon: {as_text(profile).rstrip()}")
    if save:
        replace_file(save, profile.as_json())


@contextmanager
def _warning_of_errors() -> Iterator[None]:
    """No error of ours may keep the job from running, or change its exit status."""
    from nvlinkmon.tools.run.session import as_failure

    try:
        yield
    except Exception as error:
        _warn(str(as_failure(error)))


def _warn(text: str) -> None:
    _shared.say("nvlinkmon: warning", text)
