"""All that is remembered of the machine, and the events that its readings give."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nvlinkmon.hardware.expected import fits
from nvlinkmon.hardware.model import Condition, Gpu, LinkStatus, PcieTraffic
from nvlinkmon.hardware.xid_events import fatal_events
from nvlinkmon.hardware.xids import LoggedError
from nvlinkmon.health import catalogue
from nvlinkmon.health.criteria import Criteria
from nvlinkmon.health.events import Event, Level
from nvlinkmon.health.naming import mention_jobs
from nvlinkmon.health.thresholds import Thresholds
from nvlinkmon.health.verdict import Verdict
from nvlinkmon.health.wiring import Wiring
from nvlinkmon.memory.model import Clearance
from nvlinkmon.sources.readings import (
    HUNG,
    DriverDown,
    DriverUp,
    Gap,
    Lost,
    PcieErrors,
    Reading,
    Sample,
    Users,
    Xids,
)
from nvlinkmon.tracker.findings import ALREADY_REPORTED, new_findings
from nvlinkmon.tracker.gpu import GpuTrack
from nvlinkmon.tracker.incidents import Incidents
from nvlinkmon.tracker.logged import LoggedErrors, logged_event
from nvlinkmon.tracker.repeats import RepeatedRounds
from nvlinkmon.tracker.roster import Roster
from nvlinkmon.tracker.snapshot import GpuReport, Judgement, Snapshot
from nvlinkmon.tracker.training import Training
from nvlinkmon.tracker.xids import count_xids

_GONE = "the driver no longer lists it"
_ROUND_SECONDS = 0.5
"""The time to read every GPU once. An earlier verdict would blame each for a shared fault."""
_REJUDGE_SECONDS = 5.0
"""Some findings end with time alone, so a verdict that is no pass is renewed this often."""
_OF_GPU = (PcieTraffic, LinkStatus, PcieErrors, Condition, Users, Gpu)


class Tracker:
    """Only one thread may use it at a time.

    A counter's rise stays a finding for `span` seconds, and a logged error for `log_span`. With
    `findings_only`, it is quicker and gives no rates or peaks. See `RepeatedRounds` too.
    """

    def __init__(
        self,
        baseline: Sequence[Gpu] = (),
        limits: Thresholds = Thresholds(),  # noqa: B008
        span: float = 60.0,
        log_span: float = 900.0,
        *,
        findings_only: bool = False,
    ) -> None:
        self._findings_only = findings_only
        self._rules = RepeatedRounds().judge if findings_only else Snapshot.by_rules
        self._baseline = tuple(baseline)
        self._limits = limits
        self._driver: DriverUp | None = None
        self._problem: str | None = "the driver has not been opened yet."
        self._problem_reported = False
        self._roster = Roster(lambda gpu: GpuTrack(gpu, self._limits, span))
        self._logged = LoggedErrors(log_span)
        self._incidents = Incidents()
        self._training = Training(0.0)
        self.judgement = Judgement(0.0, Verdict(conclusive=False))
        self._changed = self._just_opened = False
        self._judge_at = math.inf
        self._time = self._wall = self._interval = 0.0
        self._sampled: tuple[float, float] | tuple[None, None] = (None, None)
        self._samples = self._missed = 0

    def take(self, reading: Reading) -> list[Event]:
        self._time, self._wall = reading.time, reading.wall
        value = reading.value
        if isinstance(value, Sample):
            events = self._sample(reading, value)
        elif isinstance(value, _OF_GPU):
            track = None if reading.gpu is None else self._roster.listed.get(reading.gpu)
            events = self._take_gpu_reading(track, reading) if track else []
        else:
            events = self._take_machine_reading(reading)
        return events and [self._with_jobs(event) for event in events]

    def recall(self, events: Iterable[Event]) -> None:
        """Take the events of an earlier run, so that a restart hides no flapping and no storm."""
        for event in events:
            self._incidents.add(event)

    def clear(self, clearance: Clearance) -> list[Event]:
        """Forget the evidence that the clearance covers. A fault that is still there stays."""
        self._incidents.clear(clearance)
        self.forget_errors(clearance)
        verdict = self.judgement.verdict
        kept = (finding for finding in verdict.findings if not clearance.touches(finding))
        self.judgement = self.judgement._replace(verdict=replace(verdict, findings=tuple(kept)))
        return self._judge(self._wall)

    def forget_errors(self, clearance: Clearance) -> None:
        time = self._time - (self._wall - clearance.wall)
        self._logged.forget_before(time, clearance.covers)
        for track in self._roster.all():
            if clearance.covers(track.gpu.pci_bus_id):
                track.forget_errors_before(time)

    def set_criteria(self, criteria: Criteria) -> None:
        self._baseline, self._limits = tuple(criteria.baseline), criteria.limits
        for track in self._roster.all():
            track.limits = criteria.limits
        self._changed = True

    def _take_machine_reading(self, reading: Reading) -> list[Event]:
        value = reading.value
        if isinstance(value, DriverUp):
            return self._driver_up(reading.wall, value)
        if isinstance(value, DriverDown):
            return self._driver_down(reading.wall, value)
        if isinstance(value, Lost):
            return self._lost(reading.wall, value) + self._judge(reading.wall)
        if isinstance(value, Xids):
            for error in fatal_events(value.events, self._watched()):
                self._logged.add(reading.time, error)
            return self._noted(count_xids(reading.wall, value, self._roster.listed))
        if isinstance(value, LoggedError):
            return self._take_logged(reading, value)
        if isinstance(value, Gap):
            return [Event(reading.wall, Level.WARN, "gap", f"{value.reason.rstrip('.')}.")]
        return []

    def report(self) -> list[GpuReport]:
        """Each GPU's average rates since the last call."""
        return [track.report(self._time) for track in self._roster.all()]

    def flush(self) -> list[Event]:
        """The events for errors that the throttle still holds back. Call it when a run ends."""
        self._judge(self._wall)
        return [event for track in self._roster.all() for event in track.flush(self._wall)]

    @property
    def problem(self) -> str | None:
        """The reason why the monitor is down, or None if it is up."""
        tracks = self._roster.listed.values()
        stalled = any(track.stalled for track in tracks) and all(track.lost for track in tracks)
        return self._problem or ("no GPU answers." if stalled or self._driver_fault() else None)

    def snapshot(self) -> Snapshot:
        driver = self._driver
        # Without the driver nothing is known of a GPU, unless it had been lost before.
        tracks = [
            track
            for track in self._roster.all()
            if not self._problem or (track.lost and not track.stalled)
        ]
        drops, xids = self._incidents.drops, self._incidents.xids
        return Snapshot(
            up=not self.problem,
            driver=driver.version if driver else None,
            gpus=tuple(
                track.state(self._time, drops(self._wall, track.gpu), xids(self._wall, track.gpu))
                for track in tracks
            ),
            others=driver.others if driver else (),
            switch_xids=dict(self._logged.switch_counts),
            sampled_at=self._sampled[0],
            sample_seconds=self._sampled[1],
            samples=self._samples,
            missed=self._missed,
            criteria=Criteria(self._baseline if not self._problem else (), self._limits),
            logged=self._logged.recent(self._time),
            forbidden=driver.forbidden if driver else (),
            driver_open=not self._problem,
            last_findings=self.judgement.verdict.findings,
        )

    def _watched(self) -> list[Gpu]:
        return [track.gpu for track in self._roster.listed.values()]

    def _take_logged(self, reading: Reading, error: LoggedError) -> list[Event]:
        new = self._logged.add(reading.time, error)
        if new and error.fatal:  # The victims' lines follow within moments.
            self._judge_soon()
        for gpu in self._watched() if not (error.switch or error.earlier) else ():
            if gpu.pci_bus_id == error.pci_bus_id:
                self._incidents.add_logged_xid(reading.wall, gpu, error.code, error.count)
                self._judge_soon()
        if not error.pci_bus_id:  # It only says what was not read of the log.
            return []
        # NVML has an event for each repeat of an Xid.
        events = [logged_event(reading.wall, error, self._watched())] if new or error.switch else []
        if new and error.fatal and self._problem:  # No sample will come to have it judged.
            events += self._judge(reading.wall)
        return events

    def _sample(self, reading: Reading, sample: Sample) -> list[Event]:
        self._samples += 1
        self._missed += sample.missed
        events, listed = [], self._roster.listed
        if self._changed:
            events = self._rewire(reading.wall)
            if self._just_opened or self._interval >= _ROUND_SECONDS:  # every GPU has been read
                self._just_opened, self._judge_at = False, reading.time
        if reading.time >= self._judge_at:
            events += self._judge(reading.wall)
        for index, traffic in sample.traffic.items():
            track = listed.get(index)
            if track and not track.lost:
                if self._findings_only:
                    track.traffic.last = traffic
                else:
                    track.traffic.add(traffic)
                self._sampled = (reading.wall, sample.seconds)
        return events

    def _take_gpu_reading(self, track: GpuTrack, reading: Reading) -> list[Event]:
        value, events = reading.value, []
        long_interval = self._interval > 1  # the next sample may be minutes away
        if long_interval and reading.time >= self._judge_at:
            events = self._judge(reading.wall)
        if isinstance(value, PcieTraffic):
            if not self._findings_only:
                track.pcie.add(reading.time, value)
        elif isinstance(value, Gpu):
            events += self._described(track, reading.wall, value)
        elif isinstance(value, LinkStatus):
            changed, status_events = track.add_status(reading, value)
            self._changed |= changed
            events += self._noted(status_events)
            if long_interval and self._changed:
                events += self._rewire(reading.wall)
        elif isinstance(value, PcieErrors):
            events += self._noted(track.add_pcie_errors(reading, value.totals))
        elif isinstance(value, Condition):
            self._changed |= track.add_condition(reading.time, value)
        elif isinstance(value, Users):
            track.add_users(value)
        return events

    def _described(self, track: GpuTrack, wall: float, gpu: Gpu) -> list[Event]:
        before, was_lost = track.gpu, track.lost
        track.lost, track.stalled = None, False
        track.describe(gpu)
        self._changed |= bool(was_lost) or track.gpu != before
        if not was_lost:
            return []
        return [Event(wall, Level.INFO, "gpu_back", f"GPU {gpu.index} answers again.", gpu)]

    def _rewire(self, wall: float) -> list[Event]:
        """Update every GPU after a change of links: a GPU's expected links depend on the rest."""
        self._changed = False
        self._judge_soon()
        others = self._driver.others if self._driver else ()
        machine = [*(track.gpu for track in self._roster.all()), *others]
        baseline = self._baseline if fits(self._baseline, machine) else ()
        answering = [track for track in self._roster.listed.values() if not track.lost]
        conditions = {track.gpu.index: track.condition for track in answering}
        # A GPU that is gone may have left its index to another, which then takes its place here.
        gone = (track.gpu for track in self._roster.gone)
        wiring = Wiring([*gone, *self._watched(), *others], baseline, conditions)
        events = [event for track in answering for event in track.rewire(wall, wiring, baseline)]
        return self._noted(events)

    def _judge(self, wall: float) -> list[Event]:
        snapshot = self.snapshot()
        verdict = snapshot.continued(self._rules(snapshot))
        self.judgement = Judgement(
            wall,
            replace(verdict, conclusive=verdict.conclusive and snapshot.settled),
            self._training.goes_on(self._time, snapshot, verdict),
            tuple(gpu.judged() for gpu in snapshot.gpus),
            snapshot.driver,
        )
        if self._judge_at <= self._time:
            self._judge_at = math.inf
        if verdict.outcome != "pass":
            self._judge_at = min(self._judge_at, self._time + _REJUDGE_SECONDS)
        return new_findings(wall, verdict.findings, snapshot.last_findings)

    def _judge_soon(self) -> None:
        self._judge_at = min(self._judge_at, self._time + _ROUND_SECONDS)

    def _noted(self, events: list[Event]) -> list[Event]:
        for event in events:
            self._incidents.add(event)
            self._judge_soon()
        return events

    def _with_jobs(self, event: Event) -> Event:
        """Name the jobs that a fault may have hurt. A switch serves every GPU."""
        if event.level is Level.INFO or event.code not in {*ALREADY_REPORTED, "xid", "sxid"}:
            return event
        uuid = event.gpu.uuid if event.gpu else None
        tracks = [track for track in self._roster.all() if uuid in (None, track.gpu.uuid)]
        message, jobs = mention_jobs(event.message, (job for t in tracks for job in t.jobs))
        return replace(event, message=message, details={**event.details, **jobs})

    def _driver_up(self, wall: float, driver: DriverUp) -> list[Event]:
        self._roster.reopen(driver)
        self._training = Training(self._time)
        self._interval, self._just_opened = driver.interval, True
        events = [self._lose(track, wall, _GONE) for track in self._roster.gone if not track.lost]
        if self._problem_reported:
            message = f"the driver answers (version {driver.version or 'unknown'})."
            events.insert(0, Event(wall, Level.INFO, "driver_up", message))
        self._driver, self._problem, self._problem_reported, self._changed = (
            driver,
            None,
            False,
            True,
        )
        return events

    def _driver_down(self, wall: float, down: DriverDown) -> list[Event]:
        if down.reason == self._problem:
            return []
        self._problem, self._problem_reported = down.reason, True
        if down.released:
            return [Event(wall, Level.INFO, "driver_released", down.reason), *self._judge(wall)]
        return [Event(wall, Level.FAIL, "driver_down", down.reason), *self._judge(wall)]

    def _lost(self, wall: float, lost: Lost) -> list[Event]:
        listed = self._roster.listed
        reasons = {
            listed[index]: reason for index, reason in lost.reasons.items() if index in listed
        }
        all_hung = all(reasons.get(track) == HUNG for track in listed.values())
        if lost.stalled or (lost.stalled is None and all_hung):
            return self._stall(wall, reasons)
        events = [
            self._lose(track, wall, reason)
            for track, reason in reasons.items()
            if track.stalled or not track.lost
        ]
        if len(events) < 2 or not self._driver_fault():
            return events
        message = (
            f"no GPU answers: {next(iter(lost.reasons.values()))}. The driver has failed, or this "
            "container has lost its GPUs and needs a restart."
        )
        return [Event(wall, Level.FAIL, "driver_fault", message)]

    def _stall(self, wall: float, reasons: Mapping[GpuTrack, str]) -> list[Event]:
        known = any(track.stalled for track in self._roster.listed.values())
        for track, reason in reasons.items():
            if not track.lost:
                track.lost, track.stalled = reason, True
                track.forget_readings()
        if known or not any(track.stalled for track in reasons):
            return []
        message = "the driver is not answering, so the GPUs' health is unknown."
        return [Event(wall, Level.WARN, catalogue.DRIVER_STALLED.code, message)]

    def _lose(self, track: GpuTrack, wall: float, reason: str) -> Event:
        track.lost, track.stalled = reason, False
        track.forget_readings()
        message = f"GPU {track.gpu.index} is lost: {reason}."
        return Event(wall, Level.FAIL, "gpu_lost", message, track.gpu)

    def _driver_fault(self) -> bool:
        tracks = self._roster.listed.values()
        return len(tracks) > 1 and all(track.lost and not track.stalled for track in tracks)
