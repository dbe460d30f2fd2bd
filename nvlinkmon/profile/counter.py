"""Turns a pair of byte counters into curves, although they may restart, jump or come late."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress, count, pairwise
from operator import add, ne

from nvlinkmon.profile.curve import Curve, steps
from nvlinkmon.profile.series import Series

COUNTER_LAG_SECONDS = 0.17
"""How long after a job's end its last bytes may still show. On an H200, GPM shows bytes up to
0.16 s late. NVIDIA does not say how often the link counters are refreshed."""
_FASTEST_GPU = 7.2e12
"""Bytes a second, for a GPU whose links are of unknown speed."""
_LIKELY_REFRESH_SECONDS = 0.15
_LONGEST_REFRESH_SECONDS = 1.2
_ENOUGH_CHANGES = 4
_CONVINCING_CHANGES = 100
_ENOUGH_REPEATS = 2
_JITTER_READINGS = 3
"""Refreshes that are this few readings apart can fall into two in a row, if a reading is late."""
_OVER_CAPACITY = 1.5
_QUICK_STRIDE = 16


class ByteCounter:
    """Holds the readings in `series` until they are taken as curves."""

    def __init__(self, *, may_lag: bool) -> None:
        self.series = Series()
        self.capacity: float | None = None
        self.discarded = False
        """Whether a span was left out, because the counter restarted or jumped in it."""
        self._refresh = _Refresh() if may_lag else None
        self._finished: list[Curve] = []

    @property
    def refresh_seconds(self) -> float:
        """The time between two refreshes of a late counter, and otherwise 0."""
        return self._refresh.seconds if self._refresh else 0.0

    @property
    def lag(self) -> float:
        return COUNTER_LAG_SECONDS if self._refresh and not self._refresh.seen_prompt else 0.0

    def cut(self) -> None:
        """Nothing is known from the last reading to the next."""
        if len((curve := self.series.cut()).times) > 1:
            self._finished.append(curve)

    def take(self, until: float) -> Iterator[Curve]:
        """Yield the curves up to about that time. Each begins where the one before it ends."""
        finished, self._finished = self._finished, []
        for curve in finished:
            yield from self._rising_parts(self._fresh(curve))
        held = self.series.curve()
        used = self._fresh(held).until(until)
        if len(used.times) > 1:
            self.series.drop(bisect_left(held.times, used.times[-1]))
            yield from self._rising_parts(used)

    def _fresh(self, curve: Curve) -> Curve:
        if self._refresh and len(curve.times) > 1:
            return self._refresh.without_stale(curve, self.capacity)
        return curve

    def _rising_parts(self, curve: Curve) -> Iterator[Curve]:
        # A second's worth more allows for a driver that refreshes its counters late.
        most = 2 * (self.capacity or _FASTEST_GPU)
        bad = []
        if not all(_rises_steadily(counts, most) for counts in curve[1:]):
            bad = [
                index
                for index, (seconds, tx, rx) in enumerate(zip(*map(steps, curve), strict=True), 1)
                if min(tx, rx) < 0 or max(tx, rx) > most * (seconds + 1)
            ]
        self.discarded |= bool(bad)
        for start, end in pairwise([0, *bad, len(curve.times)]):
            if end - start > 1:
                yield curve.part(start, end)


def _rises_steadily(counts: Sequence[float], most: float) -> bool:
    """A quick test, which nearly every curve passes."""
    some = [*counts[::_QUICK_STRIDE], counts[-1]]
    return sorted(counts) == counts and max(steps(some)) <= most


class _Refresh:
    """Finds out whether the driver refreshes a counter less often than we read it.

    Steady traffic would then look like pauses and bursts of an impossible speed.
    """

    def __init__(self) -> None:
        self.stride = 1
        """The number of readings from one refresh to the next."""
        self.seconds = 0.0
        """The same as a time, or 0 for a counter that is prompt."""
        self._gaps: Counter[int] = Counter()
        self._impossible = False
        """Whether one change was more than the links can carry between two readings."""
        self._repeats = 0
        """How often one direction changed in two readings in a row. A late counter never does,
        but a brief burst does when a reading falls into it."""
        self._counted_until = -math.inf

    @property
    def seen_prompt(self) -> bool:
        return self.stride == 1 and self._gaps[1] >= _ENOUGH_CHANGES

    def without_stale(self, curve: Curve, capacity: float | None) -> Curve:
        """Leave out the readings that only repeat a stale count.

        With a stride of 3, `0 0 0 9 9 9 18 18 18` becomes `0 9 18`. In a longer pause, the readings
        that lie a stride or more from any change are kept, because they show true idleness.
        """
        if self.stride == 1 and self._gaps[1] >= _CONVINCING_CHANGES:
            return curve
        totals = list(map(add, curve.tx, curve.rx))
        changes = list(compress(count(1), map(ne, totals[1:], totals)))
        self._learn(curve, changes, capacity)
        if self.stride == 1:
            return curve
        # A refresh can fall between the reads of the two directions, and then shows twice.
        changed = set(changes)
        refreshes = [at for at in changes if at + 1 not in changed or at - 1 in changed]
        kept = [0]
        for before, after in pairwise([0, *refreshes, len(totals) - 1]):
            kept += range(before + self.stride, after - self.stride + 1)
            kept.append(after)
        kept.pop()  # The last reading may be stale too.
        return Curve(*([column[index] for index in kept] for column in curve))

    def _learn(self, curve: Curve, changes: list[int], capacity: float | None) -> None:
        times = curve.times
        interval = (times[-1] - times[0]) / (len(times) - 1)
        for before, after in pairwise(changes):
            seconds = times[after] - times[before]
            if times[after] > self._counted_until and seconds <= _LONGEST_REFRESH_SECONDS:
                self._gaps[after - before] += 1
                moved = max(counts[after] - counts[after - 1] for counts in curve[1:])
                most = (capacity or _FASTEST_GPU) * (times[after] - times[after - 1])
                self._repeats += after - before == 1 and any(
                    counts[before - 1] != counts[before] != counts[after] for counts in curve[1:]
                )
                self._impossible |= after - before > 1 and moved > _OVER_CAPACITY * most
        self._counted_until = times[-1]
        if self._gaps:
            [(usual, _)] = self._gaps.most_common(1)
            likely = usual * interval <= _LIKELY_REFRESH_SECONDS
            if usual > _JITTER_READINGS and self._repeats >= _ENOUGH_REPEATS:
                likely = False
            late = self._impossible or (likely and self._gaps.total() >= _ENOUGH_CHANGES)
            self.stride = usual if late else 1
            self.seconds = self.stride * interval if self.stride > 1 else 0.0
