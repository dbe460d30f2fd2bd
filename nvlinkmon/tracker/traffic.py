"""From counters to rates: NVLink's, with resets and peaks, and PCIe's."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import compress
from operator import sub

from nvlinkmon.hardware.model import RX, TX, CounterKey, PcieTraffic, Traffic
from nvlinkmon.tracker.snapshot import Flow, LinkSummary

_PEAK_MEMORY_SECONDS = 60.0
_PEAK_SPAN_SECONDS = 0.098  # 100 ms, with a margin for an early tick
_FASTEST_LINK = 200e9  # bytes a second, for a link of unknown speed
_PCIE_FRESH_SECONDS = 2.5
_RESTARTED = "a traffic counter restarted, as after a reset"
_JUMPED = "a traffic counter jumped by more than its link can carry"


class Peak:
    """The highest value of the last minute."""

    def __init__(self) -> None:
        self._candidates: deque[tuple[float, float]] = deque()  # (time, value), highest first

    def add(self, time: float, value: float | None) -> None:
        candidates = self._candidates
        while candidates and candidates[0][0] <= time - _PEAK_MEMORY_SECONDS:
            candidates.popleft()
        if value is not None:
            while candidates and candidates[-1][1] <= value:
                candidates.pop()
            candidates.append((time, value))

    @property
    def value(self) -> float | None:
        return self._candidates[0][1] if self._candidates else None


class Rates(Mapping[CounterKey, float]):
    """The known rates. Most reports need only the total, so each rate is computed on demand."""

    def __init__(self, keys: Sequence[CounterKey], moved: Sequence[int], scale: float) -> None:
        self.known, self.moved, self.scale = keys, moved, scale

    @cached_property
    def _by_key(self) -> dict[CounterKey, int]:
        return dict(zip(self.known, self.moved, strict=True))

    def __getitem__(self, key: CounterKey) -> float:
        return self._by_key[key] * self.scale

    def __iter__(self) -> Iterator[CounterKey]:
        return iter(self.known)

    def __len__(self) -> int:
        return len(self.known)


_NO_RATES = Rates((), (), 0.0)


class LinkTraffic:
    """One GPU's link counters."""

    def __init__(self) -> None:
        self.last: Traffic | None = None
        self.discarded: str | None = None
        """Why the last report lacks the rates of some counters that answered."""
        self._restarted_at: dict[CounterKey, float] = {}
        self._last_restart = -math.inf
        self._report_from: Traffic | None = None
        self._peak_from: Traffic | None = None
        self._peaks = Peak(), Peak()
        self._step: tuple[Traffic | None, Traffic | None, list[int]] = None, None, []
        """The last two samples and their differences, which a report of each sample uses again."""
        self.rewire(LinkSummary())

    def rewire(self, wiring: LinkSummary) -> None:
        self._links = wiring.links
        self._fastest = max((link.capacity or _FASTEST_LINK for link in wiring.links), default=0)
        self._masked: Sequence[CounterKey] = ()
        self._masks: tuple[list[bool], ...] = ([], [])

    def add(self, now: Traffic) -> None:
        last, self.last = self.last, now
        if last is None or self._peak_from is None or last.unit != now.unit:
            self._report_from = self._peak_from = now
            return
        moved = list(map(sub, now.values, last.values))
        self._step = last, now, moved
        if last.keys != now.keys or (moved and min(moved) < 0):
            before = dict(zip(last.keys, last.values, strict=True))
            for key, value in zip(now.keys, now.values, strict=True):
                if key not in before or value < before[key]:  # a reset restarts a counter
                    self._restarted_at[key] = self._last_restart = now.time
        if now.time - self._peak_from.time >= _PEAK_SPAN_SECONDS:
            tx, rx = self.total(self._rates(self._peak_from, now))
            self._peaks[0].add(now.time, tx)
            self._peaks[1].add(now.time, rx)
            self._peak_from = now

    @property
    def peak(self) -> Flow:
        return Flow(*(peak.value for peak in self._peaks))

    def report(self) -> Rates:
        """The rates since the last report."""
        since, self._report_from = self._report_from, self.last
        self.discarded = None
        if not since or not self.last:
            return _NO_RATES
        rates = self._rates(since, self.last)
        if len(rates.known) < len(self.last.keys) and since.time < self.last.time:
            restarted = self._last_restart > since.time
            self.discarded = _RESTARTED if restarted else _JUMPED
        return rates

    def total(self, rates: Rates) -> Flow:
        if rates.known != self._masked:
            self._masked = rates.known
            self._masks = tuple(self._mask(rates.known, direction) for direction in (TX, RX))
        tx, rx = self._masks
        return Flow(
            sum(compress(rates.moved, tx)) * rates.scale if tx else None,
            sum(compress(rates.moved, rx)) * rates.scale if rx else None,
        )

    def _mask(self, known: Sequence[CounterKey], direction: str) -> list[bool]:
        """Select the rates that add up to the GPU's total.

        It selects none if a link that may be up has no rate, as a partial sum would mislead.
        """
        links = {(link.number, direction): link for link in self._links}
        mask = [key in links for key in known]
        whole = all(key in known for key, link in links.items() if link.state.up is not False)
        return mask if whole and any(mask) else []

    def _rates(self, before: Traffic, after: Traffic) -> Rates:
        seconds = after.time - before.time
        if seconds <= 0 or not after.keys:
            return _NO_RATES
        scale = after.unit / seconds
        # A counter has jumped if it shows more than a link can carry. The extra second allows
        # for a driver that refreshes its counters less often than we read them.
        limit = 2 * self._fastest * (seconds + 1) / after.unit
        if before.keys == after.keys and self._last_restart <= before.time:
            start, end, moved = self._step
            if start is not before or end is not after:
                moved = list(map(sub, after.values, before.values))
            if max(moved) <= limit:
                return Rates(after.keys, moved, scale)
        old = dict(zip(before.keys, before.values, strict=True))
        valid = {
            key: value - old[key]
            for key, value in zip(after.keys, after.values, strict=True)
            if key in old
            and self._restarted_at.get(key, -math.inf) <= before.time
            and value - old[key] <= limit
        }
        return Rates(tuple(valid), list(valid.values()), scale)


class PcieTotals:
    """One GPU's PCIe traffic, added up from spans."""

    def __init__(self) -> None:
        self._total = self._reported = PcieTraffic(0.0, 0.0, 0.0)
        self._last_rate = Flow()
        self._last_at = -math.inf

    def add(self, time: float, span: PcieTraffic) -> None:
        seconds, tx, rx = self._total
        self._total = PcieTraffic(seconds + span.seconds, tx + span.tx, rx + span.rx)
        self._last_rate, self._last_at = _rate(*span), time

    def bytes(self, time: float) -> Flow:
        return Flow(self._total.tx, self._total.rx) if self._fresh(time) else Flow()

    def report(self, time: float) -> Flow:
        """The rates since the last report, or the last span's where reports come faster."""
        before, self._reported = self._reported, self._total
        if before is not self._total:
            return _rate(*map(sub, self._total, before))
        return self._last_rate if self._fresh(time) else Flow()

    def _fresh(self, time: float) -> bool:
        return abs(time - self._last_at) < _PCIE_FRESH_SECONDS


def _rate(seconds: float, tx: float, rx: float) -> Flow:
    return Flow(tx / seconds, rx / seconds) if seconds > 0 else Flow()
