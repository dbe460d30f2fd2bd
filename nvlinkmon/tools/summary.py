"""The profile of a stream of readings, with what the health rules make of the same time."""

from dataclasses import replace

from nvlinkmon.common.text import abbreviate
from nvlinkmon.health.thresholds import Thresholds
from nvlinkmon.profile.document import ProfileDocument
from nvlinkmon.profile.profiler import Profiler
from nvlinkmon.profile.trace import Trace
from nvlinkmon.sources.readings import DriverDown, DriverUp, Gap, JobEnd, JobStart, Reading, Sums
from nvlinkmon.tools.review import Review

_NOTED = frozenset({DriverUp, DriverDown, Gap, JobStart, JobEnd})
_MOST_QUOTED = 3
_MOST_KEPT = 5000


class Summarizer:
    """Of several jobs in one recording, it covers the last."""

    def __init__(self, source: str, trace: Trace | None) -> None:
        self._source = source
        self._trace = trace
        self._earlier_jobs = 0
        self._begin()

    def take(self, reading: Reading) -> None:
        value = reading.value
        if type(value) is Sums and not self._since_reopening:  # the short way, for most readings
            self._profiler.take_sums(value)
            return
        if type(value) in _NOTED:
            self._note(reading)
        elif 0 < len(self._since_reopening) < _MOST_KEPT:
            self._since_reopening.append(reading)
        self._review.take(reading)
        self._profiler.take(reading)

    def finish(self) -> ProfileDocument:
        self._review.finish()
        doubts = []
        if xids := list(dict.fromkeys(event.message.rstrip(".") for event in self._review.xids)):
            doubts.append(f"Meanwhile, {abbreviate(xids, _MOST_QUOTED)}.")
        if self._gaps:
            doubts.append(f"Readings are missing: {abbreviate(list(self._gaps), _MOST_QUOTED)}.")
        if self._earlier_jobs:
            doubts.append(f"The recording holds {self._earlier_jobs + 1} runs. This is the last.")
        profile = self._profiler.finish(self._review.verdict.worst_first(), doubts)
        return replace(profile, source=self._source)

    def _begin(self) -> None:
        self._review = Review((), Thresholds())
        self._profiler = Profiler(self._trace)
        self._gaps: dict[str, None] = {}
        self._job_started = self._job_ended = False
        self._since_reopening: list[Reading] = []
        """The driver may be reopened during a job. Or the job was killed, and another follows."""

    def _note(self, reading: Reading) -> None:
        value = reading.value
        if isinstance(value, Gap | DriverDown) and not self._job_ended:
            self._gaps[value.reason.rstrip(".")] = None
        elif isinstance(value, JobEnd):
            self._job_ended = True
        elif isinstance(value, JobStart):
            if self._since_reopening:
                self._begin_next(self._since_reopening)
            self._job_started = True
        elif isinstance(value, DriverUp) and self._job_ended:
            self._begin_next([])
        elif isinstance(value, DriverUp) and self._job_started:
            self._since_reopening = [reading]

    def _begin_next(self, first_readings: list[Reading]) -> None:
        self._earlier_jobs += 1
        if self._trace:
            self._trace.clear()
        self._begin()
        for reading in first_readings:
            self.take(reading)
