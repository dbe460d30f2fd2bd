"""Adds up the time and the bytes of a job's named phases."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from operator import add

from nvlinkmon.profile.curve import Curve
from nvlinkmon.sources.readings import PhaseMark

MOST_NAMES = 200
OTHER_PHASES = "(other phases)"
"""The name that all further phases share."""
MOST_SPANS = 1000


@dataclass
class Pass:
    name: str
    start: float
    end: float = math.inf


class Phases:
    """Phases may nest and overlap. Where two of one name do, their common time counts once."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.seconds: dict[str, float] = defaultdict(float)
        self.first_passes: list[Pass] = []
        self._recent: list[Pass] = []
        self._open: dict[str, Pass] = {}
        self._depths: Counter[str] = Counter()
        self._bytes: dict[tuple[str, Hashable], list[float]] = {}

    def mark(self, time: float, mark: PhaseMark) -> Pass | None:
        """Return the pass that the mark ends, if any."""
        has_room = mark.name in self.counts or len(self.counts) < MOST_NAMES
        name = mark.name if has_room else OTHER_PHASES
        if mark.entered:
            self.counts[name] += 1
            self._depths[name] += 1
            if name not in self._open:
                self._open[name] = Pass(name, time)
                self._recent.append(self._open[name])
                if len(self.first_passes) < MOST_SPANS:
                    self.first_passes.append(self._open[name])
        elif name in self._open:
            self._depths[name] -= 1
            if not self._depths[name]:
                return self._close(name, time)
        return None

    def close_all(self, time: float) -> list[Pass]:
        self._depths.clear()
        return [self._close(name, time) for name in list(self._open)]

    def add(self, flow: Hashable, curve: Curve) -> None:
        start, end = curve.times[0], curve.times[-1]
        for one in self._recent:
            if one.end >= start and one.start <= end:
                known = self._bytes.get((one.name, flow), (0.0, 0.0))
                _, *moved = curve.between(one.start, one.end)
                self._bytes[one.name, flow] = list(map(add, known, moved))

    def forget_before(self, time: float) -> None:
        """No curve will reach back further."""
        self._recent = [one for one in self._recent if one.end >= time]

    def bytes_of(self, name: str, flow: Hashable) -> tuple[int, int] | tuple[None, None]:
        known = self._bytes.get((name, flow))
        return (round(known[0]), round(known[1])) if known else (None, None)

    def _close(self, name: str, time: float) -> Pass:
        one = self._open.pop(name)
        one.end = max(time, one.start)
        self.seconds[name] += one.end - one.start
        return one
