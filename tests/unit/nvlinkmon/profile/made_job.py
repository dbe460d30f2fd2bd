"""The readings of a made-up job, whose true bytes are known."""

import math
from dataclasses import dataclass, field

from nvlinkmon.hardware.model import (
    RX,
    TX,
    LinkState,
    LinkStatus,
    PcieTraffic,
    Thermals,
    Traffic,
)
from nvlinkmon.sources.readings import (
    DriverUp,
    JobEnd,
    JobStart,
    PhaseMark,
    Reading,
    Sample,
    Sums,
    Users,
)
from nvlinkmon.tools.summary import Summarizer
from tests.unit.made_machines import switched

BOOT = 1_790_000_000.0
"""The Unix time at which the monotonic clock was 0."""
START = 1000.0
COOL = Thermals(50, 400.0, 700.0, ())


def steady(rate):
    return lambda time: rate * (time + START)


def bursts(*spans):
    """Each span is a start and an end, in seconds of the job, and a rate."""
    return lambda time: sum(rate * (min(max(time, a), b) - a) for a, b, rate in spans)


def waves(period, busy, rate):
    return lambda time: (
        rate * ((time + START) // period * busy + min((time + START) % period, busy))
    )


IDLE = steady(0)


@dataclass
class MadeJob:
    """Each flow gives the bytes up to a time of the job. GPUs receive what they send."""

    seconds: float = 2.0
    gpus: list = field(default_factory=lambda: switched(2))
    nvlink: object = IDLE
    pcie_tx: object = IDLE
    pcie_rx: object = IDLE
    weights: dict = field(default_factory=dict)
    """By GPU, or by GPU and link: a factor on its NVLink bytes."""
    thermals: dict = field(default_factory=dict)
    users: Users = field(default_factory=lambda: Users((), strangers=()))
    phases: tuple = ()
    nccl: dict = field(default_factory=dict)
    interval: float = 0.01
    link_ticks: int = 1
    """Single links are read on every so many ticks. The ticks between have sums."""
    pcie_counts: bool = False
    refresh: float = 0.0
    offset: float = 0.0037
    """How long after a tick the job starts."""
    marked: bool = True

    def readings(self):
        marks = [(0, JobStart(("train",), "node0", self.nccl)), (self.seconds, JobEnd(0))]
        for name, start, end in self.phases:
            marks += [(start, PhaseMark(name, True)), (end, PhaseMark(name, False))]
        marks = sorted(marks, key=lambda mark: mark[0]) if self.marked else []
        span = math.ceil(0.125 / self.interval)
        first = -self.offset - 2 * span * self.interval
        interval = self.interval * self.link_ticks
        yield at(first, DriverUp("nvml", "580", interval, tuple(self.gpus)))
        for tick in range(math.ceil((self.seconds - first) / self.interval) + 5 * span):
            time = first + tick * self.interval
            while marks and marks[0][0] <= time:
                yield at(*marks.pop(0))
            for gpu in self.gpus:
                if tick % span == 0:
                    yield at(time, self._pcie(time, span * self.interval), gpu.index)
                if tick % math.ceil(1 / self.interval) == 0:
                    yield from (at(time, value, gpu.index) for value in self._slow(gpu, time))
            if any(sums := self._sums(tick, time)):
                yield at(time, sums)
            if tick % self.link_ticks == 0:
                yield at(time, Sample({g.index: self._traffic(g, time) for g in self.gpus}, 1e-4))

    def profile(self, change=lambda readings: readings, trace=None):
        summary = Summarizer("nvml", trace)
        for reading in change(self.readings()):
            summary.take(reading)
        return summary.finish()

    def _link_bytes(self, gpu, time):
        moved = self.nvlink(time - time % self.refresh if self.refresh else time)
        moved *= self.weights.get(gpu.index, 1) / max(1, len(gpu.links))
        return [int(moved * self.weights.get((gpu.index, link.number), 1)) for link in gpu.links]

    def _traffic(self, gpu, time):
        keys = tuple((link.number, way) for way in (TX, RX) for link in gpu.links)
        return Traffic(START + time, keys, self._link_bytes(gpu, time) * 2, 1)

    def _sums(self, tick, time):
        links, pcie = {}, {}
        for gpu in self.gpus:
            if self.link_ticks > 1:
                links[gpu.index] = (START + time, *[sum(self._link_bytes(gpu, time))] * 2)
            if self.pcie_counts and tick % 2:
                counts = (int(flow(time)) % 2**32 for flow in (self.pcie_tx, self.pcie_rx))
                pcie[gpu.index] = (START + time, *counts)
        return Sums(links, pcie)

    def _pcie(self, time, seconds):
        moved = (flow(time) - flow(time - seconds) for flow in (self.pcie_tx, self.pcie_rx))
        return PcieTraffic(seconds, *moved)

    def _slow(self, gpu, time):
        states = {link.number: LinkState.ACTIVE for link in gpu.links}
        status = LinkStatus(START + time, states, {(number, "crc"): 0 for number in states})
        return status, self.thermals.get(gpu.index, COOL), self.users


def at(time, value, gpu=None):
    return Reading(START + time, BOOT + START + time, gpu, value)
