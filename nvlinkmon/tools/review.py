"""One verdict on a span of readings, however long. It touches no driver, clock or file.

Each reading is judged against the one before, so that no quiet hour dilutes a burst and no
recovery hides a fault. Errors are also judged by their rise over the whole span.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from nvlinkmon.hardware.model import Condition, CounterKey, Gpu, LinkState, LinkStatus, PcieTraffic
from nvlinkmon.health import catalogue
from nvlinkmon.health.events import Event
from nvlinkmon.health.judge import judge
from nvlinkmon.health.observation import Observation, WorstMinute, risen, rises
from nvlinkmon.health.sightings import Sighting, combine
from nvlinkmon.health.thresholds import Thresholds
from nvlinkmon.health.verdict import End, Finding, NotJudged, Severity, Verdict
from nvlinkmon.sources.readings import (
    UNJUDGED,
    DriverDown,
    DriverUp,
    Gap,
    Lost,
    PcieErrors,
    Reading,
    Sample,
)
from nvlinkmon.tracker import Tracker
from nvlinkmon.tracker.history import same_status
from nvlinkmon.tracker.repeats import RepeatedRounds
from nvlinkmon.tracker.snapshot import GpuState, Snapshot

_TWO_READINGS = 0.5  # This span, in seconds, holds two readings of the states.
_MOST_EVENTS = 1000
_INTERRUPTIONS = frozenset({DriverUp, DriverDown, Lost, Gap})
_OF_THE_WHOLE_SPAN = (catalogue.DRIVER_STALLED, catalogue.XID_FATAL, catalogue.SXID_FATAL)
"""The last verdict has all the evidence for these, so their earlier sightings add nothing."""


@dataclass
class _Totals:
    """One GPU's errors, added up since the driver was opened."""

    seconds: float = 0.0
    errors: Counter[CounterKey] = field(default_factory=Counter)
    pcie_errors: Counter[str] = field(default_factory=Counter)
    status: LinkStatus | None = None
    asleep: bool = False
    counted: bool = False
    """Whether `errors` has every counter of the last status."""
    pcie: Mapping[str, int] = field(default_factory=dict)
    pcie_time: float = 0.0
    condition: Condition | None = None
    minutes: WorstMinute = field(default_factory=WorstMinute)

    def add_status(self, status: LinkStatus) -> bool:
        """Like `add`."""
        before, self.status = self.status, status
        changed = before is None or not same_status(before, status)
        if before and status.time > before.time:
            self.seconds += status.time - before.time
        if changed:
            self.asleep = LinkState.SLEEP in status.states.values()
        if before and (changed or not self.counted):
            # A rise of 0 only shows that a counter is known, so it need be added only once.
            same_counters = tuple(before.errors) == tuple(status.errors)
            find = risen if same_counters and self.counted else rises
            added = find(before.errors, status.errors)
            self.errors.update(added)
            self.minutes.add(before.time, status.time, added)
            self.counted = same_counters
        elif not before:
            self.counted = False
        return changed or self.asleep

    def add(self, reading: Reading) -> bool:
        """Add a reading, and return whether the verdict may have changed."""
        value = reading.value
        if isinstance(value, PcieErrors):
            pcie, self.pcie = self.pcie, value.totals
            if pcie != value.totals or not self.pcie_errors.keys() >= pcie.keys():
                pcie_risen = rises(pcie, value.totals)
                self.pcie_errors.update(pcie_risen)
                self.minutes.add(self.pcie_time, reading.time, pcie_risen)
            self.pcie_time = reading.time
            return pcie != value.totals
        if isinstance(value, Condition):
            condition, self.condition = self.condition, value
            return condition != value
        return isinstance(value, Gpu)


class Review:
    """Its attributes are complete after `finish`."""

    def __init__(self, baseline: Sequence[Gpu], limits: Thresholds) -> None:
        self._tracker = Tracker(
            baseline, limits, _TWO_READINGS, log_span=math.inf, findings_only=True
        )
        self._rounds = RepeatedRounds()
        self._totals: dict[int, _Totals] = defaultdict(_Totals)
        self._round: set[int] = set()
        self._rounds_to_judge = 0
        self._sightings: dict[tuple[str, tuple[End, ...]], Sighting] = {}
        self._not_judged: dict[NotJudged, None] = {}
        self._sampled: float | None = None
        self._stalled_at: float | None = None
        self._stalled_seconds = 0.0
        self.verdict = Verdict()
        self.snapshot: Snapshot = self._tracker.snapshot()
        """The last snapshot that had any GPU. It has no rates, peaks or PCIe bytes."""
        self.xids: list[Event] = []
        self.seconds = 0.0
        self.wall: float | None = None

    def take(self, reading: Reading) -> None:
        time, wall, index, value = reading
        if type(value) in UNJUDGED:
            return
        if type(value) is LinkStatus and index is not None:
            # Judge only when every GPU has been read, or a lost switch would be blamed on one GPU.
            if index in self._round:
                self._judge_round()
            self._round.add(index)
        elif type(value) in _INTERRUPTIONS:
            self._interrupt(value)
        for event in self._tracker.take(reading):
            self._note(event, time)
        self.wall = wall
        self._count(reading)

    def finish(self) -> None:
        self._close_run()
        self.verdict = replace(
            self.verdict,
            findings=combine(self.verdict.findings, map(_as_past, self._sightings.values())),
            not_judged=(*self.verdict.not_judged, *self._not_judged),
        )

    def _interrupt(self, value: object) -> None:
        if isinstance(value, DriverUp | DriverDown):
            self._close_run()
            if isinstance(value, DriverDown):
                self._not_judged[NotJudged("a span without the driver", value.reason)] = None
        elif isinstance(value, Lost):
            self._judge_round()
        elif isinstance(value, Gap):
            self._sampled = None
            self._not_judged[NotJudged("a part of the recording", value.reason)] = None

    def _count(self, reading: Reading) -> None:
        time, _, index, value = reading
        if type(value) is Sample:
            if self._sampled is not None:
                self.seconds += max(0.0, time - self._sampled)
            self._sampled = time
        elif type(value) is Lost:
            for totals in filter(None, map(self._totals.get, value.reasons)):
                totals.status, totals.pcie = None, {}
            self._rounds_to_judge = 2
            self._judge_round()
        elif index is not None:
            totals = self._totals[index]
            if type(value) is PcieTraffic:
                return
            if totals.add_status(value) if type(value) is LinkStatus else totals.add(reading):
                self._rounds_to_judge = 2  # The rules need two readings to call a link down.

    def _note(self, event: Event, time: float) -> None:
        if event.code in ("xid", "sxid") and len(self.xids) < _MOST_EVENTS:
            self.xids.append(event)
        elif event.code == catalogue.DRIVER_STALLED.code:
            self._stalled_at = time if self._sampled is None else self._sampled
        elif event.code == "gpu_back" and self._stalled_at is not None:
            self._stalled_seconds += max(0.0, time - self._stalled_at)
            self._stalled_at = None

    def _judge_round(self) -> None:
        self._round.clear()
        if self._rounds_to_judge:
            self._rounds_to_judge -= 1
            snapshot = self._tracker.snapshot()
            self._remember(snapshot.continued(self._rounds.judge(snapshot)))

    def _close_run(self) -> None:
        """Judge the span since the driver was opened. No rise may span two openings."""
        self._judge_round()
        snapshot = self._tracker.snapshot()
        if snapshot.gpus and (self._totals or not self.snapshot.gpus):
            self.snapshot = snapshot
            self.verdict = judge(
                [
                    replace(self._over_whole_run(state), stalled_seconds=self._stalled_seconds)
                    for state in snapshot.gpus
                ],
                snapshot.criteria,
                others=snapshot.others,
                logged=snapshot.logged,
            )
            self._remember(self.verdict)
        elif not self.snapshot.gpus:  # The driver has never answered.
            self.verdict = snapshot.verdict()
        self._totals.clear()
        self._sampled = None

    def _over_whole_run(self, state: GpuState) -> Observation:
        observation, totals = state.observation(), self._totals.get(state.gpu.index)
        if not totals or not observation.seconds:
            return observation
        return replace(
            observation,
            seconds=totals.seconds,
            error_rises=dict(totals.errors),
            pcie_error_rises=dict(totals.pcie_errors),
            worst_minute=totals.minutes.worst,
        )

    def _remember(self, verdict: Verdict) -> None:
        for finding in verdict.findings:
            if catalogue.lookup(finding.code) in _OF_THE_WHOLE_SPAN:
                continue
            key = (finding.code, finding.ends)
            known = self._sightings.get(key)
            if not known or _weight(finding) > _weight(known.finding):
                self._sightings[key] = Sighting(finding, self.wall or 0.0)


def _weight(finding: Finding) -> tuple[bool, float]:
    size = sum(finding.evidence.get("rises", {}).values()) or finding.evidence.get("rate", 0)
    return finding.severity is Severity.FAIL, size


def _as_past(sighting: Sighting) -> Sighting:
    if sighting.finding.code != catalogue.FABRIC_NOT_READY.code:
        return sighting
    # If it is not a present finding too, the GPU has joined since, as after a reset.
    return sighting._replace(finding=replace(sighting.finding, severity=Severity.WARN))
