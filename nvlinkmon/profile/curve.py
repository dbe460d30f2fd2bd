"""Bytes over time. Every figure of a profile is read off such curves."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from operator import sub
from typing import NamedTuple

Point = tuple[float, float, float]
"""A time, and the bytes that had been sent and received by then."""

_STEADY = 1.25
"""Bytes within this multiple of the traffic around a job are taken for more of that traffic."""


def steps(values: Sequence[float]) -> list[float]:
    return list(map(sub, values[1:], values))


class Curve(NamedTuple):
    """Readings in order of time. Between two, the rate is taken to be steady."""

    times: Sequence[float]
    tx: Sequence[float]
    rx: Sequence[float]

    def part(self, start: int, end: int) -> "Curve":
        """Return a copy of the readings with these indices."""
        return Curve(self.times[start:end], self.tx[start:end], self.rx[start:end])

    def until(self, time: float) -> "Curve":
        return self.part(0, bisect_right(self.times, time))

    def at(self, time: float) -> tuple[float, float]:
        """Return the bytes sent and received by then. Beyond its ends, the curve is flat."""
        times, tx, rx = self
        after = bisect_right(times, time)
        if after in (0, len(times)):
            return (tx[-1], rx[-1]) if after else (tx[0], rx[0])
        before = after - 1
        part = (time - times[before]) / (times[after] - times[before])
        return (
            tx[before] + (tx[after] - tx[before]) * part,
            rx[before] + (rx[after] - rx[before]) * part,
        )

    def between(self, start: float, end: float) -> Point:
        """Return the seconds of that span that the curve covers, and the bytes in them."""
        (first_tx, first_rx), (last_tx, last_rx) = self.at(start), self.at(end)
        seconds = min(end, self.times[-1]) - max(start, self.times[0])
        return max(0.0, seconds), max(0.0, last_tx - first_tx), max(0.0, last_rx - first_rx)

    def rates(self) -> Iterator[Point]:
        """Yield the start of each span between two readings, and its bytes a second."""
        for start, seconds, tx, rx in zip(self.times, *map(steps, self), strict=False):
            yield start, tx / seconds, rx / seconds

    def limited_to(self, capacity: float) -> "Curve":
        """Bytes that showed faster than the links can carry them had moved earlier."""
        times = self.times
        tx, rx = map(list, self[1:])
        for counts in (tx, rx):
            for index in range(len(times) - 2, 0, -1):
                least = counts[index + 1] - capacity * (times[index + 1] - times[index])
                if least > counts[index]:
                    counts[index] = least
        return Curve(times, tx, rx)

    def within(self, start: float, end: float, lag: float) -> "Curve | None":
        """Return the part that belongs to a job, or None if there is none.

        Readings do not fall on a job's start and end. Of the bytes between such an edge and the
        readings outside it, those beyond the steady traffic further out are the job's. Its
        last bytes may show up to `lag` seconds late.
        """
        times = self.times
        if start <= times[0] and times[-1] <= end:
            return self
        start, end = max(start, times[0]), min(end, times[-1])
        if start >= end:
            return None
        first, last = bisect_right(times, start), bisect_left(times, end)
        settled = bisect_left(times, end + lag)
        tx, rx = (
            [
                self._edge(counts, at_start, start, near=first - 1, far=0),
                *counts[first:last],
                self._edge(counts, at_end, end, near=settled, far=len(times) - 1),
            ]
            for counts, at_start, at_end in zip(self[1:], self.at(start), self.at(end), strict=True)
        )
        return Curve([start, *times[first:last], end], tx, rx)

    def _edge(
        self, counts: Sequence[float], count: float, time: float, *, near: int, far: int
    ) -> float:
        """Correct `count`, which was interpolated at `time`, an edge of the job.

        `near` and `far` are two readings outside the job. If the counter stands still between
        them, all bytes up to `near` are the job's. If it runs on as before, `count` is right.
        """
        if near == far or near == len(counts):
            return count
        rate = (counts[far] - counts[near]) / (self.times[far] - self.times[near])
        steady = rate * (self.times[near] - time)
        return counts[near] - steady if abs(counts[near] - count) > _STEADY * abs(steady) else count


class Spans(NamedTuple):
    """The seconds and the bytes from each reading of a curve to the next."""

    seconds: list[float]
    tx: list[float]
    rx: list[float]

    @classmethod
    def of(cls, curve: Curve) -> "Spans":
        return cls(*map(steps, curve))

    def may_exceed(self, rate: float) -> bool:
        return max(max(self.tx), max(self.rx)) > rate * min(self.seconds)
