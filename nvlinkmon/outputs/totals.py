"""Each GPU's counters added up over its links, for compact metrics.

A plain sum would fall when a link drops or restarts, and Prometheus would take that for a reset
and count the whole sum again. So each total starts at 0, and grows by its counters' rises.
"""

import math
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nvlinkmon.hardware.model import C2C_PREFIX
from nvlinkmon.tracker.snapshot import GpuState, Snapshot

NVLINK, PCIE, C2C = BUSES = ("nvlink", "pcie", "c2c")
_ERRORS_SHOWN_SECONDS = 900
"""NVLinkErrorsRising needs a link's series to last from one rise to the next, for 10 minutes."""


class GpuTotals(NamedTuple):
    totals: Mapping[str, int] = {}
    """The bytes of each direction, and the errors of each bus. One that is unknown is absent."""
    erring: frozenset[int] = frozenset()
    """The links whose errors rose lately."""


class _Counter(NamedTuple):
    total: str
    link: int | None = None
    name: str = ""


class Totals:
    """Several threads may share it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._samples = -1
        self._gpus: defaultdict[str | int, _Sums] = defaultdict(_Sums)

    def of(self, snapshot: Snapshot) -> list[GpuTotals]:
        """Return the totals in the order of the snapshot's GPUs."""
        with self._lock:
            sums = [self._gpus[state.gpu.uuid or state.gpu.index] for state in snapshot.gpus]
            # Another thread may have brought a later snapshot. This one would look like a reset.
            if snapshot.samples > self._samples:
                self._samples = snapshot.samples
                for state, gpu in zip(snapshot.gpus, sums, strict=True):
                    gpu.add(state)
            return [gpu.known(state) for state, gpu in zip(snapshot.gpus, sums, strict=True)]


class _Sums:
    def __init__(self) -> None:
        self._last: dict[_Counter, tuple[float, int]] = {}
        self._totals: Counter[str] = Counter()
        self._erred_at: dict[int, float] = {}

    def add(self, state: GpuState) -> None:
        time = state.traffic.time if state.traffic else 0.0
        speeds: dict[int | None, float] = {
            link.number: link.capacity or math.inf for link in state.wiring.links
        }
        for counter, value in _counters(state):
            then, last = self._last.get(counter, (time, value))
            self._last[counter] = time, value
            rise = value - last if value >= last else value  # A reset restarts a counter at 0.
            if counter.total not in BUSES and rise > 2 * speeds[counter.link] * (time - then + 1):
                continue  # No link carries that much, so the counter has jumped.
            self._totals[counter.total] += rise
            if rise and counter.total == NVLINK and counter.link is not None:
                self._erred_at[counter.link] = state.statuses[-1].time

    def known(self, state: GpuState) -> GpuTotals:
        """A total is unknown if it lacks a link that may be up, as a partial sum would mislead."""
        counted = (counter for counter, _ in _counters(state) if counter in self._last)
        answered = {(counter.total, counter.link) for counter in counted}
        needed = [link.number for link in state.wiring.links if link.state.up is not False]
        totals = {
            total: self._totals[total]
            for total, link in answered
            if link is None or all((total, number) in answered for number in needed)
        }
        since = state.statuses[-1].time - _ERRORS_SHOWN_SECONDS if state.statuses else math.inf
        erring = frozenset(link for link, time in self._erred_at.items() if time > since)
        return GpuTotals(dict(sorted(totals.items())), erring)


def _counters(state: GpuState) -> Iterator[tuple[_Counter, int]]:
    links = {link.number for link in state.wiring.links}
    if traffic := state.traffic:
        for (link, direction), count in zip(traffic.keys, traffic.values, strict=True):
            if link in links:
                yield _Counter(direction, link), count * traffic.unit
    for (link, name), count in state.statuses[-1].errors.items() if state.statuses else ():
        if link in links:
            yield _Counter(NVLINK, link, name), count
    for name, count in state.pcie_errors[-1].items() if state.pcie_errors else ():
        if name != "recovery":  # A PCIe link goes through it whenever it saves power.
            yield _Counter(C2C if name.startswith(C2C_PREFIX) else PCIE, None, name), count
