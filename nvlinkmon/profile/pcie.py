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
from nvlinkmon.profile.series import Series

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
        self.series = Series()
        """The byte counters' readings. GPM's spans go to `add_span`."""
        self._unwrapped = ByteCounter(may_lag=False)
        self._totals = (0.0, 0.0)
        self._spans: list[tuple[float, PcieTraffic]] = []
        self._gpm = ByteCounter(may_lag=False)
        self._gpm_totals: Point = (-math.inf, 0.0, 0.0)

    @property
    def lag(self) -> float:
        return 0.0 if self.has_counts else COUNTER_LAG_SECONDS

    def add_span(self, end: float, span: PcieTraffic) -> None:
        """`end` is on the profile's clock."""
        last, tx, rx = self._gpm_totals
        if end <= last:  # A recording may have repeated lines.
            return
        self._gpm_totals = (end, tx + span.tx, rx + span.rx)
        self._spans.append((end, span))
        if not self.has_counts:
            if end - last > 1.5 * span.seconds:  # The span before it is missing.
                self._gpm.cut()
                self._gpm.series.add((end - span.seconds, tx, rx))
            self._gpm.series.add(self._gpm_totals)

    def cut(self) -> None:
        self._unwrap(math.inf)
        self.series.cut()
        self._unwrapped.cut()

    def take(self, until: float) -> Iterator[Curve]:
        self._unwrap(until + _AHEAD_SECONDS)
        del self._spans[: bisect_right(self._spans, until, key=itemgetter(0))]
        if self.has_counts:
            return self._unwrapped.take(until)
        self.series.drop(max(0, bisect_right(self.series.curve().times, until) - 1))
        return self._gpm.take(until)

    def _unwrap(self, until: float) -> None:
        held = self.series.curve()
        self.has_counts |= any(counts[0] != counts[-1] for counts in held[1:] if counts)
        times, *columns = held.until(until)
        if not self.has_counts or len(times) < 2:
            return
        self.series.drop(len(times) - 1)
        moved = [list(map(mod, steps(column), repeat(_WRAP))) for column in columns]
        unknown, longest = [], _WRAP / self.fastest
        for index, seconds in enumerate(steps(times)):
            if seconds >= longest and not self._add_wraps(moved, index, times[index], seconds):
                unknown.append(index + 1)
        tx, rx = (list(accumulate(moved[way], initial=self._totals[way])) for way in (0, 1))
        self._totals = tx[-1], rx[-1]
        for start, end in pairwise([0, *unknown, len(times)]):
            if start:
                self._unwrapped.cut()
            self._unwrapped.series.extend(Curve(times, tx, rx).part(start, end))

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
