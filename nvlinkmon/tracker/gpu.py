"""All that is remembered of one GPU, and the events that its readings give."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

from nvlinkmon.hardware.capacity import total_capacity
from nvlinkmon.hardware.expected import (
    Basis,
    expect,
    far_end,
    links_to_mig,
    log_expectation,
    up_links,
)
from nvlinkmon.hardware.model import Condition, Gpu, Link, LinkState, LinkStatus, Traffic, Workload
from nvlinkmon.health import catalogue
from nvlinkmon.health.doubts import doubt_about
from nvlinkmon.health.errors import error_severity
from nvlinkmon.health.events import Event, Level
from nvlinkmon.health.host_links import HOST_LINK_NAMES, host_error_kind, host_error_warns
from nvlinkmon.health.kinds import FindingKind
from nvlinkmon.health.observation import asleep_under_load, name_rises, risen, rises, with_states
from nvlinkmon.health.thresholds import Thresholds
from nvlinkmon.health.verdict import Severity
from nvlinkmon.health.wiring import Wiring
from nvlinkmon.sources.readings import Reading, Users
from nvlinkmon.tracker.history import Burst, Statuses, Throttle, same_status, up_by_link
from nvlinkmon.tracker.snapshot import Flow, GpuReport, GpuState, LinkSummary
from nvlinkmon.tracker.traffic import LinkTraffic, PcieTotals

_Source = int | FindingKind
"""What has errors: a link, or the host link with its kind of finding."""


class GpuTrack:
    def __init__(self, gpu: Gpu, limits: Thresholds, span: float) -> None:
        self.gpu = gpu
        self.lost: str | None = None
        self.stalled = False
        self.wiring = LinkSummary()
        self.pcie = PcieTotals()
        self.xids: Counter[int] = Counter()
        self.limits = limits
        self._span = span
        self._up: dict[int, bool] = {}  # the last known state of each expected link
        self._ever_up: frozenset[int] = frozenset()
        self._logged_expectation: tuple[int, Basis] | None = None
        self._transitions: Counter[int] = Counter()
        self._errors: Throttle[_Source] = Throttle()
        self._has_joined = False
        self._jobs: deque[tuple[Workload, ...]] = deque(maxlen=2)
        self._rejoining_since: float | None = None
        self.forget_readings()

    @property
    def jobs(self) -> tuple[Workload, ...]:
        """The jobs of the last two readings, because a fault may end a job before we look."""
        return tuple(dict.fromkeys(chain(*self._jobs)))

    def forget_readings(self) -> None:
        """Start again after a gap in the readings. No rate or rise may span the gap."""
        self.traffic = LinkTraffic()
        self.traffic.rewire(self.wiring)
        self.condition = Condition()
        self.users = Users(None)
        self._readings_to_judge = 0
        self._described = False  # A description came after the last status, and may disagree.
        self._statuses = Statuses(self._span)
        self._sleeping: frozenset[int] = frozenset()
        self._asleep: frozenset[int] = frozenset()  # those that sleep under load
        self._traffic_at_status: Traffic | None = None
        self._pcie_errors: deque[tuple[float, Mapping[str, int]]] = deque()

    def forget_errors_before(self, time: float) -> None:
        self._statuses.forget_before(time)
        self._errors.reset()

    def add_users(self, users: Users) -> None:
        self.users = users
        self._jobs.append(users.workloads)

    def describe(self, gpu: Gpu) -> None:
        """A link that is down no longer reports its speed or far end, so those are kept."""
        known = {link.number: link for link in self.gpu.links}
        links = (
            link if link.state.up else replace(known.get(link.number, link), state=link.state)
            for link in gpu.links
        )
        self.gpu, self._described = replace(gpu, links=tuple(links)), True

    def add_status(self, reading: Reading, status: LinkStatus) -> tuple[bool, list[Event]]:
        """Return whether the verdict may have changed, and the events."""
        kept = self._statuses.kept
        before = kept[-1] if kept else None
        self._statuses.add(status)
        changed = before is None or not same_status(before, status)
        if before is None or self._described or (changed and before.states != status.states):
            self._described = False
            ports, self.gpu = self.gpu.links, with_states(self.gpu, status.states)
            self._sleeping = frozenset(
                link.number for link in self.gpu.links if link.state is LinkState.SLEEP
            )
            shown = self.gpu
            if self.wiring.links != ports:
                shown = with_states(Gpu(self.gpu.index, links=self.wiring.links), status.states)
            self.wiring = self.wiring._replace(links=shown.links)
            if before is None or up_by_link(before) != up_by_link(status):  # Sleep is no change.
                self._readings_to_judge = 2  # The rules need two readings to call a link down.
        judge_again = self._note_sleepers() or self._readings_to_judge > 0
        self._readings_to_judge = max(0, self._readings_to_judge - 1)
        if before and changed:
            recent = risen(kept[0].errors, status.errors)
            for (link, name), rise in risen(before.errors, status.errors).items():
                seconds, minute = status.time - before.time, recent.get((link, name), 0)
                severity = error_severity(name, rise, seconds, self.limits, minute)
                if severity:
                    self._errors.add(link, name, rise, fatal=severity is Severity.FAIL)
        return judge_again, self._due_events(reading)

    def add_condition(self, time: float, condition: Condition) -> bool:
        """Return whether it has changed. A GPU registers again after a reset, and gets time to."""
        if not condition.fabric or condition.fabric.state == "completed":
            self._has_joined, self._rejoining_since = True, None
        elif self._has_joined:
            if self._rejoining_since is None or time < self._rejoining_since:
                self._rejoining_since = time
            waited = min(time - self._rejoining_since, condition.uptime_seconds or 0)
            condition = replace(condition, uptime_seconds=round(waited))
        before, self.condition = self.condition, condition
        return before != condition

    def add_pcie_errors(self, reading: Reading, totals: Mapping[str, int]) -> list[Event]:
        kept = self._pcie_errors
        latest = risen(kept[-1][1] if kept else {}, totals)
        kept.append((reading.time, totals))
        while len(kept) > 2 and kept[1][0] <= reading.time - self._span:
            kept.popleft()
        recent = rises(kept[0][1], totals) if latest else {}
        for name, rise in latest.items():
            minute = recent.get(name, rise)
            if host_error_warns(name, minute, minute, self.condition, self.limits):
                self._errors.add(host_error_kind(name), name, rise)
        return self._due_events(reading)

    def rewire(self, wall: float, wiring: Wiring, baseline: Sequence[Gpu]) -> list[Event]:
        """Work out anew which links should be there, and report those that came or went."""
        gpu, machine = self.gpu, list(wiring.gpus.values())
        self._ever_up = frozenset() if gpu.mig else self._ever_up | up_links(gpu)
        self._ever_up -= links_to_mig(gpu, machine, baseline) - up_links(gpu)
        expected = expect(gpu, machine, baseline)
        if expected and (expected.count, expected.basis) != self._logged_expectation:
            self._logged_expectation = expected.count, expected.basis
            log_expectation(gpu, expected)
        numbers = self._ever_up | (expected.links if expected else frozenset())
        ports = {link.number: link for link in gpu.links}
        links = tuple(
            ports.get(number) or Link(number, LinkState.INACTIVE) for number in sorted(numbers)
        )
        up = [link for link in links if link.state.up]
        count = max(expected.count if expected else 0, len(links)) or None
        self.wiring = LinkSummary(links, tuple(link.number for link in up), count)
        if all(link.state.up is not None for link in (links if up else gpu.links)):
            capacity = total_capacity(link for link in up if link.number not in self._asleep)
            self.wiring = self.wiring._replace(capacity=capacity, links_up=len(up))
        self.traffic.rewire(self.wiring)
        events = []
        for link in links:
            now, before = link.state.up, self._up.get(link.number)
            if now is None or now == before:
                continue
            self._up[link.number] = now
            self._transitions[link.number] += before is not None
            if before is not None or (not now and up):  # A GPU without links gets one finding.
                went_down = self._ever_up - up_links(gpu)
                level = Level.WARN if doubt_about(gpu, expected, wiring, went_down) else Level.FAIL
                event = self._link_event(wall, link, level, baseline, at_start=before is None)
                # Links that are down after a gap in the readings may be training after a reset.
                if before and level is Level.FAIL and len(self._statuses.kept) > 1:
                    event = replace(event, details={**event.details, "dropped": True})
                events.append(event)
        return events

    def flush(self, wall: float) -> list[Event]:
        return self._error_events(wall, self._errors.flush())

    def report(self, time: float) -> GpuReport:
        rates, pcie = self.traffic.report(), self.pcie.report(time)
        if self.lost:
            wiring = self._unknown_wiring()
            return GpuReport(self.gpu, self.lost, wiring, Flow(), Flow(), {}, {}, self.stalled)
        kept = self._statuses.kept
        errors = kept[-1].errors if kept else {}
        return GpuReport(
            self.gpu,
            None,
            self.wiring,
            self.traffic.total(rates),
            pcie,
            rates,
            errors,
            discarded=self.traffic.discarded,
        )

    def state(self, time: float, drops: Mapping[int, int], xids: Mapping[int, int]) -> GpuState:
        return GpuState(
            gpu=self.gpu,
            lost=self.lost,
            wiring=self._unknown_wiring() if self.lost else self.wiring,
            traffic=self.traffic.last,
            peak=self.traffic.peak,
            pcie_bytes=Flow() if self.lost else self.pcie.bytes(time),
            statuses=tuple(self._statuses.kept),
            pcie_errors=tuple(totals for _, totals in self._pcie_errors),
            ever_up=self._ever_up,
            transitions=dict(self._transitions),
            xids=dict(self.xids),
            condition=self.condition,
            users=self.users,
            stalled=self.stalled,
            asleep=self._asleep,
            recent_drops=drops,
            recent_xids=xids,
            jobs=self.jobs,
        )

    def _note_sleepers(self) -> bool:
        """Return whether the links that sleep under load have changed."""
        first, last = self._traffic_at_status, self.traffic.last
        before, self._traffic_at_status = self._asleep, last
        if not (before or self._sleeping):
            return False
        # They count until they wake, so that a pause in the traffic does not end the finding.
        some_awake = 0 < len(self._sleeping) < len(self.gpu.links)
        newly = asleep_under_load(self.gpu, first, last) if some_awake and first and last else ()
        self._asleep = (before & self._sleeping).union(newly)
        return self._asleep != before

    def _unknown_wiring(self) -> LinkSummary:
        links = tuple(replace(link, state=LinkState.UNKNOWN) for link in self.wiring.links)
        return LinkSummary(links, expected=self.wiring.expected)

    def _link_event(
        self, wall: float, link: Link, level: Level, baseline: Sequence[Gpu], *, at_start: bool
    ) -> Event:
        name = f"GPU {self.gpu.index} link {link.number}"
        if far := far_end(self.gpu, link.number, baseline):
            name += f" (to {far.remote_name})"
        details = {"state": link.state.value}
        if link.state.up:
            message = f"{name} is up again."
            return Event(wall, Level.INFO, "link_up", message, self.gpu, link.number, details)
        message = f"{name} {'should be up, and is' if at_start else 'went'} down."
        return Event(wall, level, catalogue.LINK_DOWN.code, message, self.gpu, link.number, details)

    def _due_events(self, reading: Reading) -> list[Event]:
        bursts = self._errors.due(reading.time)
        return self._error_events(reading.wall, bursts) if bursts else []

    def _error_events(self, wall: float, bursts: list[tuple[_Source, Burst]]) -> list[Event]:
        events = []
        for source, burst in bursts:
            if isinstance(source, int):
                link, part, kind = source, f"link {source}", catalogue.LINK_ERRORS
            else:
                link, part, kind = None, HOST_LINK_NAMES[source], source
            message = f"GPU {self.gpu.index} {part} has rising errors: {name_rises(burst.rises)}."
            level = Level.FAIL if burst.fatal else Level.WARN
            details = {"rises": dict(burst.rises)}
            events.append(Event(wall, level, kind.code, message, self.gpu, link, details))
        return events
