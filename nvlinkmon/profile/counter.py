"""Turns a pair of byte counters into curves, although they may restart, jump or come late."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator
from itertools import compress, count, pairwise
from operator import add, itemgetter, ne

from nvlinkmon.profile.curve import Curve, Point, steps

COUNTER_LAG_SECONDS = 0.17
"""How long after a job's end its last bytes may still show. On an H200, GPM shows bytes up to
0.16 s late. NVIDIA does not say how often the link counters are refreshed."""
_FASTEST_GPU = 7.2e12
"""Bytes a second, for a GPU whose links are of unknown speed."""
_LIKELY_REFRESH_SECONDS = 0.15
_LONGEST_REFRESH_SECONDS = 1.2
_ENOUGH_CHANGES = 4
_CONVINCING_CHANGES = 100
_OVER_CAPACITY = 1.5


class ByteCounter:
    """Holds readings until they are taken as curves."""

    def __init__(self, *, may_lag: bool) -> None:
        self.capacity: float | None = None
        self.discarded = False
        """Whether a span was left out, because the counter restarted or jumped in it."""
        self._refresh = _Refresh() if may_lag else None
        self._points: list[Point] = []
        self._finished: list[list[Point]] = []
        self.last_time = -math.inf

    @property
    def refresh_seconds(self) -> float:
        """The time between two refreshes of a late counter, and otherwise 0."""
        return self._refresh.seconds if self._refresh else 0.0

    @property
    def lag(self) -> float:
        return COUNTER_LAG_SECONDS if self._refresh and not self._refresh.seen_prompt else 0.0

    def add(self, point: Point) -> None:
        if point[0] > self.last_time:  # A recording may have repeated lines.
            self.last_time = point[0]
            self._points.append(point)

    def extend(self, points: list[Point]) -> None:
        """The points are in order."""
        self._points += points[bisect_right(points, self.last_time, key=itemgetter(0)) :]
        self.last_time = max(self.last_time, points[-1][0])

    def add_span(self, end: float, seconds: float, tx: float, rx: float) -> None:
        """Add the bytes of a span, for a source that has no running totals."""
        if end <= self.last_time:
            return
        if not self._points or end - seconds - self.last_time > seconds / 2:
            start = max(end - seconds, self.last_time)
            self.cut()
            self._points.append((start, 0.0, 0.0))
        _, sent, received = self._points[-1]
        if end > self._points[-1][0]:
            self.add((end, sent + tx, received + rx))

    def cut(self) -> None:
        """Nothing is known from the last reading to the next."""
        if len(self._points) > 1:
            self._finished.append(self._points)
        self._points = []

    def take(self, until: float) -> Iterator[Curve]:
        """Yield the curves up to about that time. Each begins where the one before it ends."""
        finished, self._finished = self._finished, []
        for points in finished:
            yield from self._curves(points, math.inf)
        yield from self._curves(self._points, until)

    def _curves(self, points: list[Point], until: float) -> Iterator[Curve]:
        """Remove the points that are used up."""
        if len(points) < 2:
            return
        kept = self._refresh.telling(points, self.capacity) if self._refresh else points
        used = kept[: bisect_right(kept, until, key=itemgetter(0))]
        if len(used) < 2:
            return
        del points[: bisect_right(points, used[-1][0], key=itemgetter(0)) - 1]
        curve, most = Curve.through(used), 2 * (self.capacity or _FASTEST_GPU)
        if _rises(curve, most):
            yield curve
            return
        # The extra second allows for a driver that refreshes its counters late.
        bad = [
            index
            for index, (seconds, tx, rx) in enumerate(zip(*map(steps, curve), strict=True), 1)
            if min(tx, rx) < 0 or max(tx, rx) > most * (seconds + 1)
        ]
        self.discarded |= bool(bad)
        for start, end in pairwise([0, *bad, len(used)]):
            if end - start > 1:
                yield Curve.through(used[start:end])


def _rises(curve: Curve, most: float) -> bool:
    """A quick test, which nearly every curve passes."""
    return all(
        counts[-1] - counts[0] <= most and tuple(sorted(counts)) == counts for counts in curve[1:]
    )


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
        self._counted_until = -math.inf

    @property
    def seen_prompt(self) -> bool:
        return self.stride == 1 and self._gaps[1] >= _ENOUGH_CHANGES

    def telling(self, points: list[Point], capacity: float | None) -> list[Point]:
        """Leave out the readings that only repeat a stale count."""
        if self.stride == 1 and self._gaps[1] >= _CONVINCING_CHANGES:
            return points
        curve = Curve.through(points)
        totals = list(map(add, curve.tx, curve.rx))
        changes = list(compress(count(1), map(ne, totals[1:], totals)))
        self._learn(curve, changes, capacity)
        if self.stride == 1:
            return points
        # A refresh can fall between the reads of the two directions, and then shows twice.
        changed = set(changes)
        refreshes = [at for at in changes if at + 1 not in changed or at - 1 in changed]
        kept = [0]
        for before, after in pairwise([0, *refreshes, len(points) - 1]):
            kept += range(before + self.stride, after - self.stride + 1)
            kept.append(after)
        kept.pop()  # The last reading may be stale too.
        return [points[index] for index in kept]

    def _learn(self, curve: Curve, changes: list[int], capacity: float | None) -> None:
        times = curve.times
        interval = (times[-1] - times[0]) / (len(times) - 1)
        for before, after in pairwise(changes):
            seconds = times[after] - times[before]
            if times[after] > self._counted_until and seconds <= _LONGEST_REFRESH_SECONDS:
                self._gaps[after - before] += 1
                moved = max(counts[after] - counts[after - 1] for counts in curve[1:])
                most = (capacity or _FASTEST_GPU) * (times[after] - times[after - 1])
                self._impossible |= after - before > 1 and moved > _OVER_CAPACITY * most
        self._counted_until = times[-1]
        if self._gaps:
            [(usual, _)] = self._gaps.most_common(1)
            likely = usual * interval <= _LIKELY_REFRESH_SECONDS
            late = self._impossible or (likely and self._gaps.total() >= _ENOUGH_CHANGES)
            self.stride = usual if late else 1
            self.seconds = self.stride * interval if self.stride > 1 else 0.0
