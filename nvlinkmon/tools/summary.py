"""The profile of a stream of readings, with what the health rules make of the same time."""

from dataclasses import replace

from nvlinkmon.common.text import abbreviate
from nvlinkmon.health.thresholds import Thresholds
from nvlinkmon.profile.document import ProfileDocument
from nvlinkmon.profile.profiler import Profiler
from nvlinkmon.profile.trace import Trace
from nvlinkmon.sources.readings import DriverDown, DriverUp, Gap, JobEnd, Reading, Sums
from nvlinkmon.tools.review import Review

_MOST_QUOTED = 3


class Summary:
    """Of several jobs in one recording, it covers the last."""

    def __init__(self, source: str, trace: Trace | None) -> None:
        self._source = source
        self._trace = trace
        self._earlier_jobs = 0
        self._begin()

    def take(self, reading: Reading) -> None:
        value = reading.value
        kind = type(value)
        if kind is not Sums:
            if kind in (DriverUp, DriverDown, Gap, JobEnd):
                self._note(value)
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
        self._job_ended = False

    def _note(self, value: object) -> None:
        if isinstance(value, Gap | DriverDown) and not self._job_ended:
            self._gaps[value.reason.rstrip(".")] = None
        elif isinstance(value, JobEnd):
            self._job_ended = True
        elif isinstance(value, DriverUp) and self._job_ended:
            self._earlier_jobs += 1
            if self._trace:
                self._trace.clear()
            self._begin()
