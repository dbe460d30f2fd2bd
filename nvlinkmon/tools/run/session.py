"""The job's side of a profile. Whatever goes wrong here costs the profile, and never the job."""

import math
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nvlinkmon import __version__
from nvlinkmon.common.clock import AwakeTimer
from nvlinkmon.common.errors import NvlinkmonError, UnavailableError
from nvlinkmon.common.log import debug
from nvlinkmon.common.text import counted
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
    """Call `open`, `begin`, `end` and `close`, in that order. None of them raises an error."""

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
        with self.guarded():
            self.marks = MarkWriter()
            pipe = self.marks.reading_end.fileno()
            visible = VisibleDevices.of(os.environ)
            order = Order(self._request, visible, job_root(), job_exists, pipe)
            self._worker = Worker(sample_job, order, pass_fds=[pipe])
            self._listen(lambda: self._ready, _START_SECONDS)

    def begin(self, command: Sequence[str]) -> None:
        with self.guarded():
            nccl = {name: os.environ[name] for name in _NCCL_PATH_VARIABLES if name in os.environ}
            settings = {name: _as_text(value) for name, value in nccl.items()}
            self._send(JobStart(tuple(map(_as_text, command)), socket.gethostname(), settings))

    def end(self, exit_status: int | None) -> None:
        """Wait for the profile."""
        with self.guarded():
            marks = self.marks
            self._send(JobEnd(exit_status), parse_marks(b"".join(marks.held)) if marks else [])
            self._listen(lambda: self.profile is not None, _END_SECONDS)
            if not (self.profile or self.failure):
                cause = (
                    "it was interrupted" if self._interrupted() else "the sampling process is stuck"
                )
                raise UnavailableError(f"{cause}.")
            if self.profile and marks and marks.lost:
                lost = f"{counted(marks.lost, 'phase')} came too fast, and are left out."
                self.profile = replace(self.profile, mentions=(*self.profile.mentions, lost))

    def close(self) -> None:
        """Wait for the trace, if there is a profile, and end the sampling process."""
        with self.guarded():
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
                self._fail(message.error)
            elif isinstance(message, Died):
                self._fail(UnavailableError(f"the sampling process {message.reason}."))

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Keep an error of the block in `failure`."""
        try:
            yield
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        if isinstance(error, OSError):
            error = UnavailableError(f"the sampling process could not run: {error}.")
        elif not isinstance(error, NvlinkmonError):
            last_line = (str(error).strip().splitlines() or [repr(error)])[-1]
            debug("%s", error)
            error = NvlinkmonError(
                f"nvlinkmon {__version__} has a bug: {last_line}.",
                "Please report it, with the output of --debug.",
            )
        self.failure = self.failure or error


def _as_text(argument: str) -> str:
    """An argument may hold any bytes, and a stored file only text."""
    return os.fsencode(argument).decode(errors="replace")
