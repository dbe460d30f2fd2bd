"""Adds up readings as they come, in memory that does not grow. It touches no driver or clock."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from nvlinkmon import __version__
from nvlinkmon.common.text import timestamp
from nvlinkmon.hardware.model import ByteCounts, Condition, Gpu, PcieTraffic, Thermals
from nvlinkmon.health.thresholds import pcie_line_rate
from nvlinkmon.health.verdict import Finding
from nvlinkmon.profile.curve import Curve
from nvlinkmon.profile.document import Phase, PhaseBytes, PhaseSpan, ProfileDocument, Timeline
from nvlinkmon.profile.gpu import GpuAccount
from nvlinkmon.profile.hints import hints
from nvlinkmon.profile.mentions import mentions
from nvlinkmon.profile.phases import Pass, Phases
from nvlinkmon.profile.timeline import step_for
from nvlinkmon.sources.readings import (
    DriverDown,
    DriverUp,
    JobEnd,
    JobStart,
    Lost,
    PhaseMark,
    Reading,
    Sample,
    Sums,
    Users,
)

_BATCH_SECONDS = 10.0
_BATCH_SAMPLES = 100
"""Figures are worked out for this long and this many samples at once, which is far quicker."""
_HELD_SECONDS = 1.5
"""Readings wait this long, because the marks of the job and its phases come by a slower way."""


class Tracks(Protocol):
    """Takes a profile at its full resolution. Times are Unix seconds less `origin`."""

    origin: float

    def add_curve(self, gpu: int, path: str, curve: Curve) -> None: ...

    def add_pass(self, one: Pass) -> None: ...


class Profiler:
    """Covers the job if the readings have its marks, and otherwise all of them.

    Its times are seconds since the first reading. They stay in order across a reboot.
    """

    def __init__(self, tracks: Tracks | None = None) -> None:
        self._tracks = tracks
        self._accounts: dict[object, GpuAccount] = {}
        self._by_index: dict[int, GpuAccount] = {}
        self._add_sums: dict[int, Callable[[ByteCounts], None]] = {}
        self._add_pcie: dict[int, Callable[[ByteCounts], None]] = {}
        """By GPU. These two take most of the readings, so they are looked up only once."""
        self._phases = Phases()
        self._opening: Reading | None = None
        self._driver: str | None = None
        self._origin: float | None = None
        self._shift = self._now = 0.0
        self._start = self._end = self._next_batch = math.inf
        self._batch_seconds = _BATCH_SECONDS
        self._job: JobStart | None = None
        self._exit_status: int | None = None

    def take(self, reading: Reading) -> None:
        value, time = reading.value, reading.time + self._shift
        if isinstance(value, Sums):
            self.take_sums(value)
        elif isinstance(value, Sample):
            self._take_sample(time, value)
        elif reading.gpu is None:
            self._take_of_machine(reading, time)
        elif account := self._by_index.get(reading.gpu):
            self._take_of_gpu(account, time, value)

    def take_sums(self, sums: Sums) -> None:
        add_sums, add_pcie = self._add_sums, self._add_pcie
        for index, counts in sums.gpus.items():
            if index not in add_sums and (account := self._by_index.get(index)):
                add_sums[index] = account.use_sums()
            if index in add_sums:
                add_sums[index](counts)
        for index, counts in sums.pcie.items():
            if index in add_pcie:
                add_pcie[index](counts)

    def finish(self, findings: Sequence[Finding], doubts: Sequence[str]) -> ProfileDocument:
        """`findings` are those of the health rules, and `doubts` say what the readings lack."""
        accounts = sorted(self._accounts.values(), key=lambda account: account.gpu.index)
        held = (account.nvlink.counter.series.curve().times for account in accounts)
        last = max([self._now, *(times[-1] for times in held if times)])
        end = self._end if self._end < math.inf else last
        if self._job and self._end == math.inf:
            doubts = [*doubts, "The recording ends before the job did."]
        start = self._start = min(self._start, end)
        self._end = end
        for one in self._phases.close_all(end):
            self._ended(one)
        self._advance(math.inf)
        spans = (
            PhaseSpan(one.name, *(round(max(0, at - start), 6) for at in (one.start, one.end)))
            for one in self._phases.first_passes
        )
        seconds = end - start
        lines = tuple(account.timeline(seconds) for account in accounts)
        profile = ProfileDocument(
            seconds=round(seconds, 6),
            exit_status=self._exit_status,
            command=self._job.command if self._job else (),
            host=(self._job.host[:255] or None) if self._job else None,
            time=None if self._origin is None else timestamp(self._origin + start),
            version=__version__,
            driver=self._driver,
            phases=tuple(self._phase(name, accounts) for name in self._phases.counts),
            gpus=tuple(account.profile() for account in accounts),
            timeline=Timeline(step_for(seconds), lines, tuple(spans)),
        )
        pairs = list(zip(accounts, profile.gpus, strict=True))
        return replace(
            profile,
            findings=hints(pairs, findings, self._job.nccl_settings if self._job else {}),
            mentions=(*mentions(profile, pairs, is_job=bool(self._job)), *doubts),
        )

    def _take_sample(self, time: float, sample: Sample) -> None:
        if not self._opening:
            return
        for index, traffic in sample.traffic.items():
            if account := self._by_index.get(index):
                account.add_traffic(traffic)
        if time > self._now:
            self._now = time
        if self._start == math.inf:
            self._begin(time)
        elif time >= self._next_batch and self._end == math.inf:
            self._next_batch = time + self._batch_seconds
            self._advance(time - _HELD_SECONDS)

    def _take_of_gpu(self, account: GpuAccount, time: float, value: object) -> None:
        if isinstance(value, PcieTraffic):
            account.pcie.counter.add_span(time, value)
        elif isinstance(value, Condition) and value.pcie_generation:
            account.pcie.counter.fastest = pcie_line_rate(value.pcie_generation, value.pcie_width)
        elif isinstance(value, Gpu):
            account.describe(value)
        elif isinstance(value, Thermals):
            account.heat.add(value)
        elif isinstance(value, Users):
            account.add_users(value)

    def _take_of_machine(self, reading: Reading, time: float) -> None:
        value = reading.value
        if isinstance(value, DriverUp) and reading != self._opening:  # A rotated file repeats it.
            self._open(reading, value)
        elif isinstance(value, Lost | DriverDown):
            for index, account in self._by_index.items():
                if isinstance(value, DriverDown) or index in value.reasons:
                    account.cut()
        elif isinstance(value, JobStart) and not self._job:
            self._job = value
            for account in self._accounts.values():
                account.restart()
            self._begin(time)
        elif isinstance(value, JobEnd) and self._job:
            self._end, self._exit_status = time, value.exit_status
        elif isinstance(value, PhaseMark) and (one := self._phases.mark(time, value)):
            self._ended(one)

    def _begin(self, time: float) -> None:
        self._start, self._next_batch = time, time + self._batch_seconds

    def _open(self, reading: Reading, driver: DriverUp) -> None:
        if self._origin is None:
            self._origin = reading.wall
            if self._tracks:
                self._tracks.origin = reading.wall
        self._shift = max(reading.wall - self._origin, self._now) - reading.time
        self._opening, self._driver = reading, driver.version
        self._batch_seconds = max(_BATCH_SECONDS, _BATCH_SAMPLES * driver.interval)
        self._by_index, self._add_sums, self._add_pcie = {}, {}, {}
        for account in self._accounts.values():
            account.cut()
            account.has_sums = False
        for gpu in driver.gpus:
            account = self._accounts.setdefault(gpu.uuid or gpu.index, GpuAccount(gpu))
            account.describe(gpu)
            account.nvlink.counter.series.shift = account.pcie.counter.series.shift = self._shift
            self._by_index[gpu.index] = account
            self._add_pcie[gpu.index] = account.pcie.counter.series.add

    def _advance(self, until: float) -> None:
        for account in self._accounts.values():
            account.links.settle()
            for flow in (account.nvlink, account.pcie):
                for counted, curve in flow.advance(until, self._start, self._end):
                    self._phases.add(flow, counted)
                    if self._tracks:
                        self._tracks.add_curve(account.gpu.index, flow.path, curve)
        self._phases.forget_before(until - _BATCH_SECONDS)

    def _ended(self, one: Pass) -> None:
        if self._tracks:
            self._tracks.add_pass(one)

    def _phase(self, name: str, accounts: Sequence[GpuAccount]) -> Phase:
        phases = self._phases
        gpus = (
            PhaseBytes(
                account.gpu.index,
                *phases.bytes_of(name, account.nvlink),
                *phases.bytes_of(name, account.pcie),
            )
            for account in accounts
        )
        return Phase(name, phases.counts[name], round(phases.seconds[name], 6), tuple(gpus))
