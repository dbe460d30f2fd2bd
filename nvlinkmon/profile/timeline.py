"""A flow in a bounded number of equal steps, however long the job runs."""

import math

from nvlinkmon.profile.curve import Curve, Point
from nvlinkmon.profile.document import Rates

MOST_STEPS = 512
_SHORTEST_STEP = 0.01
_EMPTY = (0.0, 0.0, 0.0)


def step_for(seconds: float) -> float:
    """Steps double, so that two old ones make one new one."""
    doublings = math.ceil(math.log2(max(1.0, seconds / _SHORTEST_STEP / MOST_STEPS)))
    return math.ldexp(_SHORTEST_STEP, doublings)


class Steps:
    def __init__(self) -> None:
        self._step = _SHORTEST_STEP
        self._sums: dict[int, Point] = {}
        """By step: the seconds that readings cover, and the bytes sent and received."""

    def add(self, curve: Curve, origin: float) -> None:
        start, end = curve.times[0] - origin, curve.times[-1] - origin
        self._widen(step_for(end))
        step, sums = self._step, self._sums
        time, tx, rx = (column[0] for column in curve)
        for number in range(int(start / step), math.ceil(end / step)):
            edge = min(origin + (number + 1) * step, curve.times[-1])
            edge_tx, edge_rx = curve.at(edge)
            seconds, sent, received = sums.get(number, _EMPTY)
            sums[number] = seconds + edge - time, sent + (edge_tx - tx), received + (edge_rx - rx)
            time, tx, rx = edge, edge_tx, edge_rx

    def rates(self, seconds: float) -> tuple[Rates, Rates]:
        """Return the rates sent and received, for a profile of that length."""
        if not self._sums:
            return (), ()
        self._widen(step_for(seconds))
        count = min(math.ceil(seconds / self._step), MOST_STEPS)
        sums = [self._sums.get(number, _EMPTY) for number in range(count)]
        least = self._step / 1000
        tx, rx = (
            tuple(
                round(max(0.0, step[column]) / step[0]) if step[0] > least else None
                for step in sums
            )
            for column in (1, 2)
        )
        return tx, rx

    def _widen(self, step: float) -> None:
        if step > self._step:
            factor, self._step = round(step / self._step), step
            wider: dict[int, Point] = {}
            for number, (seconds, tx, rx) in self._sums.items():
                known = wider.get(number // factor, _EMPTY)
                wider[number // factor] = known[0] + seconds, known[1] + tx, known[2] + rx
            self._sums = wider
