"""Turns a GPU's two sources of PCIe traffic into curves.

The byte counters are prompt, but 32 bits wide: at full speed they wrap in 70 ms. GPM never wraps,
but it is coarse and late. So GPM only stands in where the counters are missing or were read late.
"""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate, pairwise, repeat
from operator import itemgetter, mod

from nvlinkmon.hardware.model import PcieTraffic
from nvlinkmon.profile.counter import COUNTER_LAG_SECONDS, ByteCounter
from nvlinkmon.profile.curve import Curve, Point, steps

_WRAP = 2**32
_FASTEST_PCIE = 128e9
_AHEAD_SECONDS = 0.7
"""Counts are unwrapped this far beyond what is taken. GPM has caught up with them by then."""


class PcieCounter:
    refresh_seconds = 0.0
    capacity = None
    """It is unknown on purpose: the bytes include overhead, so no nominal rate limits them."""

    def __init__(self) -> None:
        self.fastest = _FASTEST_PCIE
        """The most bytes a second that the GPU's slot can carry."""
        self.has_counts = False
        """Whether the byte counters have been seen to move. Until then, GPM gives the curves."""
        self._counts: list[Point] = []
        self._unwrapped = ByteCounter(may_lag=False)
        self._spans: list[tuple[float, PcieTraffic]] = []
        self._gpm = ByteCounter(may_lag=False)
        self._totals = (0.0, 0.0)

    @property
    def lag(self) -> float:
        return 0.0 if self.has_counts else COUNTER_LAG_SECONDS

    def add_counts(self, point: Point) -> None:
        if not self._counts or point[0] > self._counts[-1][0]:
            self._counts.append(point)

    def add_span(self, end: float, span: PcieTraffic) -> None:
        if self._counts:
            self._spans.append((end, span))
        if not self.has_counts:
            self._gpm.add_span(end, *span)

    def cut(self) -> None:
        self._unwrap(math.inf)
        self._counts = []
        self._unwrapped.cut()
        self._gpm.cut()

    def take(self, until: float) -> Iterator[Curve]:
        self._unwrap(until + _AHEAD_SECONDS)
        del self._spans[: bisect_right(self._spans, until, key=itemgetter(0))]
        if self.has_counts:
            return self._unwrapped.take(until)
        del self._counts[: max(0, bisect_right(self._counts, until, key=itemgetter(0)) - 1)]
        return self._gpm.take(until)

    def _unwrap(self, until: float) -> None:
        counts = self._counts
        self.has_counts |= bool(counts) and counts[0][1:] != counts[-1][1:]
        used = counts[: bisect_right(counts, until, key=itemgetter(0))]
        if not self.has_counts or len(used) < 2:
            return
        del counts[: len(used) - 1]
        times, *columns = Curve.through(used)
        moved = [list(map(mod, steps(column), repeat(_WRAP))) for column in columns]
        unknown = []
        for index, seconds in enumerate(steps(times)):
            late = seconds * self.fastest >= _WRAP
            if late and not self._add_wraps(moved, index, times[index], seconds):
                unknown.append(index + 1)
        tx, rx = (list(accumulate(moved[way], initial=self._totals[way])) for way in (0, 1))
        self._totals = tx[-1], rx[-1]
        points = list(zip(times, tx, rx, strict=True))
        for start, end in pairwise([0, *unknown, len(points)]):
            if start:
                self._unwrapped.cut()
            self._unwrapped.extend(points[start:end])

    def _add_wraps(
        self, moved: list[list[float]], index: int, start: float, seconds: float
    ) -> bool:
        """Add the whole wraps that bring a late span nearest to GPM's rate, if that is known."""
        end = start + seconds + COUNTER_LAG_SECONDS
        spans = [span for at, span in self._spans if at > start and at - span.seconds < end]
        if not spans:
            return False
        covered, *directions = map(sum, zip(*spans, strict=True))
        for sizes, size in zip(moved, directions, strict=True):
            wraps = round((size / covered * seconds - sizes[index]) / _WRAP)
            most = (seconds * self.fastest - sizes[index]) // _WRAP
            sizes[index] += _WRAP * max(0, min(wraps, most))
        return True
