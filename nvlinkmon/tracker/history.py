"""The recent past that the health rules judge, and the throttle on error events."""

import math
from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from nvlinkmon.hardware.model import LinkStatus

_Source = TypeVar("_Source", bound=Hashable)

_QUIET_SECONDS = 60.0


class Statuses:
    """The readings of the last `span` seconds. Of equal ones, the first and last are kept."""

    def __init__(self, span: float) -> None:
        self._span = span
        self.kept: deque[LinkStatus] = deque()

    def add(self, status: LinkStatus) -> None:
        kept = self.kept
        if len(kept) > 1 and same_status(kept[-2], kept[-1]) and same_status(kept[-1], status):
            kept.pop()
        kept.append(status)
        start = status.time - self._span
        while len(kept) > 2 and kept[1].time <= start:
            kept.popleft()
        if kept[0].time < start and same_status(kept[0], kept[1]):
            kept[0] = LinkStatus(start, *kept[0][1:])  # a long quiet time must not dilute a rate

    def forget_before(self, time: float) -> None:
        while len(self.kept) > 2 and self.kept[1].time <= time:
            self.kept.popleft()


def same_status(a: LinkStatus, b: LinkStatus) -> bool:
    return a[1:] == b[1:]  # a replay shares equal mappings, which tuples compare at once


def up_by_link(status: LinkStatus) -> dict[int, bool | None]:
    return {number: state.up for number, state in status.states.items()}


@dataclass
class Burst:
    """Errors that no event has reported yet."""

    rises: Counter[str] = field(default_factory=Counter)
    fatal: bool = False


class Throttle(Generic[_Source]):
    """Reports the errors of a source at once, and then sums them up once a minute."""

    def __init__(self) -> None:
        self._pending: dict[_Source, Burst] = {}
        self._reported: dict[_Source, tuple[float, bool]] = {}

    def add(self, source: _Source, name: str, rise: int, *, fatal: bool = False) -> None:
        burst = self._pending.setdefault(source, Burst())
        burst.rises[name] += rise
        burst.fatal |= fatal

    def due(self, time: float) -> list[tuple[_Source, Burst]]:
        due = []
        for source, burst in list(self._pending.items()):
            reported_at, was_fatal = self._reported.get(source, (-math.inf, False))
            # A burst that turns fatal does not wait. In a recording, time goes back at a reboot.
            if not 0 <= time - reported_at < _QUIET_SECONDS or burst.fatal > was_fatal:
                self._reported[source] = (time, burst.fatal)
                due.append((source, self._pending.pop(source)))
        return due

    def reset(self) -> None:
        """Report the next errors of every source at once."""
        self._reported.clear()

    def flush(self) -> list[tuple[_Source, Burst]]:
        """Every burst that is held back, whether it is due or not."""
        pending, self._pending = self._pending, {}
        return list(pending.items())
