"""What the sampling process does: it reads the GPUs from just before a job to just after it."""

import math
import signal
import sys
import time
from collections import deque
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, NamedTuple

from nvlinkmon.common.errors import NvlinkmonError, UnavailableError
from nvlinkmon.daemon.feed import open_source
from nvlinkmon.hardware.selection import Selector, VisibleDevices
from nvlinkmon.profile.counter import COUNTER_LAG_SECONDS
from nvlinkmon.profile.torch_trace import TorchTrace
from nvlinkmon.profile.trace import Trace
from nvlinkmon.sampler import Control, Sampler, SamplingPlan
from nvlinkmon.sampler.control import Call
from nvlinkmon.sampler.timetable import PCIE_SECONDS
from nvlinkmon.sources.readings import DriverUp, JobEnd, JobStart, Reading, Sample, Users
from nvlinkmon.tools.run.marks import MarkReader
from nvlinkmon.tools.run.processes import JobProcesses
from nvlinkmon.tools.summary import Summarizer

if TYPE_CHECKING:
    from nvlinkmon.recording.recorder import Recorder

_POLL_SECONDS = 0.04
_LEAD_SECONDS = 0.22
"""The readings before the job show the traffic that is not the job's."""
_PATIENCE_SECONDS = 3.0
"""How long to wait for the last readings, beyond the time at which they are due."""
_SWITCH_SECONDS = 0.0002
"""A thread needs the GIL back after each driver call, and would wait 5 ms for it."""
_SLOW_SECONDS = 1.0


@dataclass(frozen=True)
class Request:
    interval: float
    gpus: tuple[Selector, ...] | None = None
    """None selects the GPUs that the job can see, and the empty tuple all."""
    demo: bool = False
    record: Path | None = None
    trace: Path | None = None
    merge: Path | None = None


class Order(NamedTuple):
    request: Request
    visible: VisibleDevices | None
    root: int
    """The process whose descendants are the job."""
    job_exists: bool
    """False if the job has no process until it starts."""
    marks: int
    """The descriptor of the pipe of phase marks."""


class Ready(NamedTuple):
    """The job may start."""


class Problem(NamedTuple):
    """A file could not be written whole."""

    text: str


def sample_job(order: Order, parent: Connection) -> None:
    """Send `Ready`, take the job's marks as lists of readings, and send its `ProfileDocument`.

    A `Problem` may come at any time. The trace is written last, because that can take long.
    """
    # Slurm sends a job's signals to all of its processes. New threads inherit this mask.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    sys.setswitchinterval(_SWITCH_SECONDS)
    _Sampling(order, parent).run()


class _Sampling:
    def __init__(self, order: Order, parent: Connection) -> None:
        self._request = request = order.request
        self._parent = parent
        self._marks = MarkReader(order.marks)
        self._processes = JobProcesses(order.root)
        self._job_exists = order.job_exists
        self._control = Control()
        plan = SamplingPlan(
            request.interval,
            request.gpus or (),
            slow_seconds=_SLOW_SECONDS,
            users=True,
            thermals=True,
            visible=order.visible if request.gpus is None and not request.demo else None,
            sums=True,
        )
        self._sampler = Sampler(open_source(demo=request.demo), plan, self._control)
        self._readings: SimpleQueue[Reading] = SimpleQueue()
        self._recorder = self._open_recorder()
        self._trace = self._open_trace()
        self._summary = Summarizer(self._sampler.name, self._trace)
        self._job_readings: deque[Reading] = deque()
        self._first_sample = self._started_at = self._ended_at = math.inf
        self._last_sample = -math.inf
        self._link_interval = 0.0

    def run(self) -> None:
        sampling = Call(lambda: self._sampler.run(self._readings.put), self._control)
        ready = False
        while not self._has_last_readings():
            self._parent.poll(_POLL_SECONDS)
            if sampling.done:
                sampling.answer()
            # In this order, we have heard of the job's start before any reading that follows it.
            readings = [self._readings.get() for _ in range(self._readings.qsize())]
            self._hear_job()
            for reading in readings:
                self._take(reading)
            while self._link_interval and self._job_readings:  # The driver's description is first.
                self._take(self._job_readings.popleft())
            if not ready and self._last_sample - self._first_sample >= _LEAD_SECONDS:
                ready = True
                self._parent.send(Ready())
        self._control.stop()
        self._close_recorder()
        if self._first_sample > self._ended_at:
            raise UnavailableError("no GPU answered while the job ran.", "See `nvlinkmon doctor`.")
        self._parent.send(self._summary.finish())
        if self._trace:
            self._write_trace(self._trace)

    def _has_last_readings(self) -> bool:
        """The last bytes may come late, and a span after them shows what is not the job's."""
        span = max(self._link_interval, PCIE_SECONDS) + _POLL_SECONDS
        due = self._ended_at + COUNTER_LAG_SECONDS + 2 * span
        return self._last_sample >= due or time.monotonic() >= due + span + _PATIENCE_SECONDS

    def _hear_job(self) -> None:
        marks: list[Reading] = self._parent.recv() if self._parent.poll() else []
        # The pipe has the phases that came after the job's start and before its end.
        if marks and isinstance(marks[0].value, JobStart):
            self._started_at = marks[0].time
            self._job_readings += marks
        elif self._started_at < math.inf:
            self._job_readings += self._marks.read() + marks
        if marks and isinstance(marks[-1].value, JobEnd):
            self._ended_at = marks[-1].time
            self._control.ask_for_round()

    def _take(self, reading: Reading) -> None:
        value = reading.value
        if isinstance(value, Sample) and value.traffic:
            self._first_sample = min(self._first_sample, reading.time)
            self._last_sample = reading.time
        elif isinstance(value, Users):
            exists = self._job_exists or reading.time >= self._started_at
            users = self._processes.with_strangers(value, job_exists=exists)
            reading = reading._replace(value=users)
        elif isinstance(value, DriverUp):
            self._link_interval = value.interval
        if self._recorder:
            self._recorder.take(reading)
        self._summary.take(reading)

    def _open_recorder(self) -> "Recorder | None":
        if not self._request.record:
            return None
        from nvlinkmon.recording.recorder import Recorder

        try:
            return Recorder(self._request.record, self._sampler.name, lambda _: None)
        except NvlinkmonError as error:
            self._parent.send(Problem(f"there will be no recording: {error}"))
            return None

    def _close_recorder(self) -> None:
        if self._recorder:
            writer, deadline = self._recorder.writer, time.monotonic() + _PATIENCE_SECONDS
            writer.finish(lambda: time.monotonic() > deadline)
            if writer.loss:
                self._parent.send(Problem(writer.loss))

    def _open_trace(self) -> Trace | None:
        try:
            return Trace(path, self._sampler.name) if (path := self._request.trace) else None
        except NvlinkmonError as error:
            self._parent.send(Problem(f"there will be no trace: {error}"))
            return None

    def _write_trace(self, trace: Trace) -> None:
        """A file that the job wrote is never replaced by one that lacks its events."""
        merge = self._request.merge or (trace.path if trace.path_was_written() else None)
        problems = []
        try:
            try:
                torch_trace = TorchTrace.read(merge) if merge else None
                trace.check_overlap(torch_trace)
            except NvlinkmonError as error:
                if trace.path_was_written() or (merge and merge.resolve() == trace.path.resolve()):
                    raise
                problems.append(f"the trace has only our tracks: {error}")
                torch_trace = None
            problems += trace.write(torch_trace)
        except NvlinkmonError as error:
            problems.append(f"there is no trace: {error}")
        for text in problems:
            self._parent.send(Problem(text))
