"""The job's side of a profile. Whatever goes wrong here costs the profile, and never the job."""

import math
import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from nvlinkmon import __version__
from nvlinkmon.common.clock import AwakeTimer
from nvlinkmon.common.errors import NvlinkmonError, UnavailableError
from nvlinkmon.common.files import is_stream
from nvlinkmon.common.log import debug
from nvlinkmon.common.workers import Died, Raised, Worker
from nvlinkmon.hardware.selection import VisibleDevices
from nvlinkmon.profile.document import ProfileDocument
from nvlinkmon.sources.readings import JobEnd, JobStart, OfJob, Reading
from nvlinkmon.tools.run.marks import MarkWriter, parse_marks
from nvlinkmon.tools.run.processes import job_root
from nvlinkmon.tools.run.sampling import Order, Problem, Ready, Request, sample_job

_START_SECONDS = 10.0
"""After this long the job starts without us, and the profile covers the rest."""
_END_SECONDS = 20.0
_GRACE_SECONDS = 3.0
_POLL_SECONDS = 0.1
_NCCL_PATH_VARIABLES = (
    *("NCCL_P2P_DISABLE", "NCCL_P2P_LEVEL", "NCCL_SHM_DISABLE", "NCCL_HOSTID"),
    *("NCCL_TOPO_FILE", "NCCL_GRAPH_FILE", "NCCL_IGNORE_DISABLED_P2P"),
)


class Session:
    """Call `open`, `begin`, `end` and `close`, in that order.

    What goes wrong is kept in `failure`. An exception from the job's signal handlers passes.
    """

    def __init__(
        self,
        request: Request,
        warn: Callable[[str], None],
        interrupted: Callable[[], bool] = lambda: False,
    ) -> None:
        """Once `interrupted` is true, no wait lasts more than a few seconds."""
        self._interrupted = interrupted
        self.failure: NvlinkmonError | None = None
        """Why there is no profile."""
        self.profile: ProfileDocument | None = None
        self.marks: MarkWriter | None = None
        self._request = request
        self._warn = warn
        self._worker: Worker | None = None
        self._ready = False

    def open(self, *, job_exists: bool) -> None:
        """Start the sampling process, and wait for its first readings."""
        try:
            self._worker = self._start_worker(job_exists)
        except OSError as error:
            self.failure = UnavailableError(f"the sampling process could not start: {error}.")
        self._listen(lambda: self._ready, _START_SECONDS)

    def begin(self, command: Sequence[str]) -> None:
        names = (name for name in _NCCL_PATH_VARIABLES if name in os.environ)
        settings = {name: _as_text(os.environ[name]) for name in names}
        self._send(JobStart(tuple(map(_as_text, command)), socket.gethostname(), settings))

    def end(self, exit_status: int | None) -> None:
        """Wait for the profile."""
        marks = self.marks
        self._send(JobEnd(exit_status), parse_marks(b"".join(marks.held)) if marks else [])
        self._listen(lambda: self.profile is not None, _END_SECONDS)
        if not (self.profile or self.failure):
            cause = "it was interrupted" if self._interrupted() else "the sampling process is stuck"
            self.failure = UnavailableError(f"{cause}.")
        if self.profile and marks and marks.lost:
            lost = f"Phases came too fast, so {marks.lost} of them are left out."
            self.profile = replace(self.profile, mentions=(*self.profile.mentions, lost))

    def close(self) -> None:
        """Wait for the trace, if there is a profile, and end the sampling process."""
        try:
            if self._worker and self.profile and self._request.trace:
                self._listen(lambda: False, math.inf)
                if self.failure or not self._worker.ended:
                    self._warn(f"there is no trace: {self.failure or 'it was interrupted.'}")
        finally:
            if self._worker:
                self._worker.close()
            if self.marks:
                self.marks.close()

    def _start_worker(self, job_exists: bool) -> Worker:
        self.marks = MarkWriter()
        request, pipe = self._request, self.marks.reading_end.fileno()
        with ExitStack() as stack:
            # A name such as /dev/stdout would mean another file in the other process.
            streams = {}
            for name in ("record", "trace", "merge"):
                if (path := getattr(request, name)) and os.path.exists(path) and is_stream(path):  # noqa: PTH110
                    streams[name] = os.open(path, os.O_PATH)
                    stack.callback(os.close, streams[name])
            paths: dict[str, Any] = {name: Path(f"/dev/fd/{fd}") for name, fd in streams.items()}
            root = job_root() if job_exists else os.getpid()
            visible = VisibleDevices.of(os.environ)
            order = Order(replace(request, **paths), visible, root, job_exists, pipe)
            return Worker(sample_job, order, pass_fds=[pipe, *streams.values()])

    def _send(self, value: OfJob, earlier: Sequence[Reading] = ()) -> None:
        if self._worker and not self.failure:
            self._worker.send([*earlier, Reading(time.monotonic(), time.time(), None, value)])

    def _listen(self, enough: Callable[[], bool], seconds: float) -> None:
        worker, timer = self._worker, AwakeTimer()
        while worker and not worker.ended and not enough() and timer.advance() < seconds:
            if timer.seconds > _GRACE_SECONDS and self._interrupted():
                break
            message = worker.receive(_POLL_SECONDS)
            if isinstance(message, Ready):
                self._ready = True
            elif isinstance(message, Problem):
                self._warn(message.text)
            elif isinstance(message, ProfileDocument):
                self.profile = message
            elif isinstance(message, Raised):
                self.failure = as_failure(message.error)
            elif isinstance(message, Died):
                self.failure = UnavailableError(f"the sampling process {message.reason}.")


def as_failure(error: Exception) -> NvlinkmonError:
    if isinstance(error, NvlinkmonError):
        return error
    debug("%s", error)
    last_line = (str(error).strip().splitlines() or [repr(error)])[-1]
    return NvlinkmonError(
        f"nvlinkmon {__version__} has a bug: {last_line}.",
        "Please report it, with the output of --debug.",
    )


def _as_text(argument: str) -> str:
    """An argument may hold any bytes, and a stored file only text."""
    return os.fsencode(argument).decode(errors="replace")
