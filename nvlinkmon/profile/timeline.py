"""A flow in a bounded number of equal steps, however long the job runs."""

import math
from collections import defaultdict
from operator import add

from nvlinkmon.profile.curve import Curve
from nvlinkmon.profile.document import Rates

MOST_STEPS = 512
_SHORTEST_STEP = 0.01


def step_for(seconds: float) -> float:
    """Steps double, so that two old ones make one new one."""
    doublings = math.ceil(math.log2(max(1.0, seconds / _SHORTEST_STEP / MOST_STEPS)))
    return math.ldexp(_SHORTEST_STEP, doublings)


class Steps:
    def __init__(self) -> None:
        self._step = _SHORTEST_STEP
        self._sums: dict[int, list[float]] = {}
        """By step: the seconds that readings cover, and the bytes sent and received."""

    def add(self, curve: Curve, origin: float) -> None:
        start, end = curve.times[0] - origin, curve.times[-1] - origin
        self._widen(step_for(end))
        step = self._step
        for number in range(int(start / step), math.ceil(end / step)):
            edge = origin + number * step
            known = self._sums.get(number, (0.0, 0.0, 0.0))
            self._sums[number] = list(map(add, known, curve.between(edge, edge + step)))

    def rates(self, seconds: float) -> tuple[Rates, Rates]:
        """Return the rates sent and received, for a profile of that length."""
        if not self._sums:
            return (), ()
        self._widen(step_for(seconds))
        count = min(math.ceil(seconds / self._step), MOST_STEPS)
        sums = [self._sums.get(number, [0.0]) for number in range(count)]
        least = self._step / 1000
        tx, rx = (
            tuple(round(step[column] / step[0]) if step[0] > least else None for step in sums)
            for column in (1, 2)
        )
        return tx, rx

    def _widen(self, step: float) -> None:
        if step > self._step:
            factor, self._step = round(step / self._step), step
            wider: dict[int, list[float]] = defaultdict(lambda: [0.0] * 3)
            for number, sums in self._sums.items():
                wider[number // factor] = list(map(add, wider[number // factor], sums))
            self._sums = dict(wider)
