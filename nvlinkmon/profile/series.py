"""The readings of a pair of counters, until they are added up."""

import math
from itertools import accumulate, compress, repeat
from operator import add, gt

from nvlinkmon.profile.curve import Curve


class Series:
    """It keeps plain numbers. A tuple for each reading would keep the garbage collector busy."""

    def __init__(self) -> None:
        self._new: list[float] = []
        self.add = self._new.extend
        """Takes a reading: its time on the source's clock, and the bytes sent and received."""
        self.shift = 0.0
        """From the source's clock to the profile's. Change it only while the series is empty."""
        self._columns: tuple[list[float], ...] = ([], [], [])
        self._last_time = -math.inf

    def curve(self) -> Curve:
        """Return the readings that are held, which may be fewer than two."""
        new = self._new
        self.extend(Curve(list(map(add, new[::3], repeat(self.shift))), new[1::3], new[2::3]))
        new.clear()
        return Curve(*self._columns)

    def extend(self, curve: Curve) -> None:
        """Leave out what is no later than an earlier reading, as a recording may repeat lines."""
        if curve.times and curve.times[0] == self._last_time:
            curve = curve.part(1, len(curve.times))
        times = curve.times
        if times and not (times[0] > self._last_time and all(map(gt, times[1:], times))):
            later = list(map(gt, times, accumulate(times, max, initial=self._last_time)))
            curve = Curve(*(list(compress(column, later)) for column in curve))
        for column, more in zip(self._columns, curve, strict=True):
            column += more
        if curve.times:
            self._last_time = curve.times[-1]

    def drop(self, count: int) -> None:
        for column in self._columns:
            del column[:count]

    def cut(self) -> Curve:
        """Return the readings that are held, and hold none."""
        curve, self._columns = self.curve(), ([], [], [])
        return curve
