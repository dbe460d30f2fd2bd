"""Passes readings through the tracker, and decides when a report is due."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from nvlinkmon.common.clock import SYSTEM_CLOCK, Clock
from nvlinkmon.health.criteria import Criteria
from nvlinkmon.health.events import Event
from nvlinkmon.memory.model import Clearance
from nvlinkmon.sampler.schedule import Ticks
from nvlinkmon.sources.readings import DriverDown, DriverUp, Gap, Lost, Reading, Sample, Sink, Users
from nvlinkmon.tracker import Tracker
from nvlinkmon.tracker.notices import notices, unknown_rates
from nvlinkmon.tracker.snapshot import Judgement, RateReport, Snapshot

_STALE_SECONDS = 5.0
_HIDDEN = (
    "a GPU's processes are not in /proc here, so their jobs cannot be named. In a container, share "
    "the host's PID namespace. Elsewhere, see whether hidepid or ProtectProc hides them."
)


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True)
class Listeners:
    """The monitor calls these under its lock, so they must be quick and must not call it back."""

    event: Callable[[Event], None] = _ignore
    report: Callable[[RateReport], None] | None = None
    notice: Callable[[str], None] = _ignore
    finished: Callable[[], None] = _ignore
    """Is called after the last of `count` reports."""
    reading: Sink | None = None
    """Gets every reading, in the order in which the tracker takes them."""
    judged: Callable[[Judgement], None] = _ignore


class Monitor:
    """Any thread may call it.

    A report averages the samples of one log interval. The interval ends early where its samples
    would otherwise be lost: when a GPU is lost, the driver closes or reopens, or the run ends.
    """

    def __init__(
        self,
        tracker: Tracker,
        listeners: Listeners,
        log_interval: float | None = None,
        count: int | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._tracker = tracker
        self._listeners = listeners
        self._log_interval = log_interval or 0.0
        self._remaining = count
        self._clock = clock
        self._lock = threading.Lock()
        self._closed = False
        self._watched: set[int] = set()
        self._interval = 0.0
        self._reports: Ticks | None = None
        self._reported_at: float | None = None
        self._unreported: Reading | None = None  # the latest sample, if no report covers it yet
        self._noticed: set[str] = set()
        self._overruns = 0
        self._answered_at: float | None = None
        self.judgement = tracker.judgement

    @property
    def finished(self) -> bool:
        return self._remaining == 0

    def take(self, reading: Reading) -> None:
        with self._lock:
            if self._closed or self.finished:
                return
            value = reading.value
            if self._unreported and self._ends_interval(value):
                self._report(self._unreported)
                self._count_report()
            if self._listeners.reading:
                self._listeners.reading(reading)
            self._hand_on(self._tracker.take(reading))
            if isinstance(value, Sample):
                self._sampled(reading, value)
            elif isinstance(value, Users) and value.hidden:
                self._notice_once(_HIDDEN, _HIDDEN)
            elif isinstance(value, Gap):
                self._reported_at = None
            elif isinstance(value, DriverUp):
                self._interval, self._reported_at = value.interval, None
                self._watched = {gpu.index for gpu in value.gpus}

    def close(self) -> None:
        """Hand on the traffic and the errors that are still held back, and take no more."""
        with self._lock:
            self._closed = True
            if self._unreported:
                self._report(self._unreported)
            self._hand_on(self._tracker.flush())

    def recall(self, events: Iterable[Event]) -> None:
        with self._lock:
            self._tracker.recall(events)

    def clear(self, clearance: Clearance) -> None:
        with self._lock:
            self._hand_on(self._tracker.clear(clearance))

    def forget_errors(self, clearance: Clearance) -> None:
        with self._lock:
            self._tracker.forget_errors(clearance)

    def reconfigure(
        self,
        criteria: Criteria,
        report: Callable[[RateReport], None] | None,
        log_interval: float | None,
    ) -> None:
        with self._lock:
            self._tracker.set_criteria(criteria)
            self._listeners = replace(self._listeners, report=report)
            if self._log_interval != (log_interval or 0.0):
                self._log_interval = log_interval or 0.0
                if self._unreported:
                    self._report(self._unreported)
                self._reported_at = None

    def snapshot(self) -> Snapshot:
        with self._lock:
            return self._tracker.snapshot()

    def problem(self) -> str | None:
        """The reason why there are no fresh samples, or None if there are some."""
        with self._lock:
            if self._tracker.problem:
                return self._tracker.problem
            if self._answered_at is None:
                return "no GPU has answered a sample yet."
            age = self._clock.now() - self._answered_at
        stale = age > max(_STALE_SECONDS, 3 * self._interval)
        return f"no GPU has answered a sample for {age:.0f} s." if stale else None

    def _hand_on(self, events: list[Event]) -> None:
        for event in events:
            self._listeners.event(event)
        if self._tracker.judgement is not self.judgement:
            self.judgement = self._tracker.judgement
            self._listeners.judged(self.judgement)

    def _sampled(self, reading: Reading, sample: Sample) -> None:
        if sample.traffic:
            self._answered_at = self._clock.now()
        self._notice_slowness(sample)
        if self._reported_at is None:
            self._begin(reading.time)
        elif self._listeners.report or self._remaining:
            if self._report_due(reading.time):
                self._report(reading)
                self._count_report()
            else:
                self._unreported = reading

    def _ends_interval(self, value: object) -> bool:
        if isinstance(value, Lost):
            return not self._watched.isdisjoint(value.reasons)
        return isinstance(value, DriverUp | DriverDown | Gap)

    def _report(self, last_sample: Reading) -> None:
        if self._listeners.report and self._reported_at is not None:
            seconds = last_sample.time - self._reported_at
            gpus = self._tracker.report()
            for reason, notice in unknown_rates(gpus):
                self._notice_once(reason, notice)
            self._listeners.report(RateReport(last_sample.wall, seconds, gpus))
        self._reported_at, self._unreported = last_sample.time, None

    def _count_report(self) -> None:
        if self._remaining:
            self._remaining -= 1
            if not self._remaining:
                self._listeners.finished()

    def _begin(self, time: float) -> None:
        self._reported_at, self._reports = time, None
        self._tracker.report()  # rates count from here
        if self._log_interval > self._interval:
            self._reports = Ticks(time + self._log_interval, self._log_interval)
        for notice in notices(self._tracker.snapshot()):
            self._notice_once(notice, notice)

    def _report_due(self, time: float) -> bool:
        if self._reports:
            if time < self._reports.due - self._interval / 2:  # the nearest sample ends it
                return False
            self._reports.take(time)
        return True

    def _notice_slowness(self, sample: Sample) -> None:
        self._overruns = self._overruns + 1 if sample.seconds > self._interval else 0
        if self._overruns == 2:
            self._notice_once(
                "slow",
                f"a sample takes {sample.seconds:.2g} s here, longer than the interval of "
                f"{self._interval:g} s. The rates are right: they use the measured time.",
            )

    def _notice_once(self, key: str, text: str) -> None:
        if key not in self._noticed:
            self._noticed.add(key)
            self._listeners.notice(text)
