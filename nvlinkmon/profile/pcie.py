"""Turns a GPU's two sources of PCIe traffic into curves.

The byte counters are prompt, but 32 bits wide: at full speed they wrap in 70 ms. GPM never wraps,
but it is coarse and late. So GPM only stands in where the counters are missing or were read late.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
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
    """PCIe's figures are never capped. `fastest` only says when the counters may have wrapped."""

    def __init__(self) -> None:
        self.fastest = _FASTEST_PCIE
        """The most bytes a second that the GPU's slot can carry."""
        self.has_counts = False
        """Whether the byte counters have been seen to move. Until then, GPM gives the curves."""
        self.estimated = False
        """Whether GPM had to tell the wraps of a late span in heavy traffic."""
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

    @property
    def disagrees(self) -> bool:
        """Whether GPM saw far more than the counters. Its own error is 30% for a brief copy."""
        totals = zip(self._gpm_totals[1:], self._totals, strict=True)
        return self.has_counts and any(gpm > 1.5 * counted + _WRAP for gpm, counted in totals)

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
        longest = _WRAP / self.fastest
        unknown = [
            index + 1
            for index, seconds in enumerate(steps(times))
            if seconds >= longest and not self._add_wraps(moved, times, index)
        ]
        tx, rx = (list(accumulate(moved[way], initial=self._totals[way])) for way in (0, 1))
        self._totals = tx[-1], rx[-1]
        for start, end in pairwise([0, *unknown, len(times)]):
            if start:
                self._unwrapped.cut()
            self._unwrapped.series.extend(Curve(times, tx, rx).part(start, end))

    def _add_wraps(self, moved: list[list[float]], times: Sequence[float], late: int) -> bool:
        """Add to a late span the whole wraps that GPM saw around it, and the counters did not.

        Return False if GPM has no figure for that time.
        """
        start, end = times[late : late + 2]
        spans = [
            (at, span)
            for at, span in self._spans
            if at > start and at - span.seconds < end + COUNTER_LAG_SECONDS
        ]
        if not spans:
            return False
        first = min(late, bisect_left(times, spans[0][0] - spans[0][1].seconds))
        last = max(late + 1, bisect_right(times, spans[-1][0]) - 1)
        covered, *by_gpm = map(sum, zip(*(span for _, span in spans), strict=True))
        # Further late spans in that time get their share when it is their turn.
        later = steps(times[late + 1 : last + 1])
        others = sum(seconds for seconds in later if seconds * self.fastest >= _WRAP)
        share = (end - start) / (end - start + others)
        for sizes, size in zip(moved, by_gpm, strict=True):
            lacking = size * (times[last] - times[first]) / covered - sum(sizes[first:last])
            most = ((end - start) * self.fastest - sizes[late]) // _WRAP
            sizes[late] += _WRAP * max(0, min(round(lacking * share / _WRAP), most))
            self.estimated |= most > 0 and size > _WRAP / 2
        return True
