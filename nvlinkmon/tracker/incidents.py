"""Counts each GPU's recent link drops and Xids, from its events."""

from collections import Counter, defaultdict, deque
from typing import NamedTuple

from nvlinkmon.hardware.model import Gpu
from nvlinkmon.health import catalogue
from nvlinkmon.health.events import Event
from nvlinkmon.health.thresholds import HISTORY_SECONDS
from nvlinkmon.memory.model import Clearance

_MOST_ENTRIES = 4096
"""For each GPU and kind. It is far more than any rule's limit."""
_SLACK_SECONDS = 60.0
"""A test that lies further ahead than this was timed before the clock was set back."""


class _Entry(NamedTuple):
    wall: float
    key: int
    """A link's number, or an Xid's."""
    amount: int


class _Tally:
    def __init__(self) -> None:
        self._entries: deque[_Entry] = deque(maxlen=_MOST_ENTRIES)
        self._tested_at = 0.0

    def add(self, entry: _Entry) -> None:
        self._entries.append(entry)

    def clear(self, clearance: Clearance) -> None:
        """A short test can pass between two drops, so after the next one the old ones count."""
        self._tested_at = clearance.wall
        while clearance.repaired and self._entries and self._entries[0].wall <= clearance.wall:
            self._entries.popleft()

    def totals(self, wall: float) -> dict[int, int]:
        if not self._entries:
            return {}
        recent = [entry for entry in self._entries if abs(wall - entry.wall) <= HISTORY_SECONDS]
        tested_at = self._tested_at if self._tested_at <= wall + _SLACK_SECONDS else 0.0
        active = {entry.key for entry in recent if entry.wall > tested_at}
        totals: Counter[int] = Counter()
        for entry in recent:
            if entry.key in active:
                totals[entry.key] += entry.amount
        return dict(totals)


class Incidents:
    """A GPU is known by its UUID and slot, so a new one starts without a history."""

    def __init__(self) -> None:
        self._tallies: dict[tuple[str, str | None, str | None], _Tally] = defaultdict(_Tally)

    def add(self, event: Event) -> None:
        """Count an event of this run, or one that the memory has kept of an earlier run."""
        gpu, details = event.gpu, event.details
        if gpu and event.code == catalogue.LINK_DOWN.code and details.get("dropped"):
            self._tally("drops", gpu).add(_Entry(event.wall, event.link or 0, 1))
        elif gpu and event.code == "xid":
            code, count = details.get("xid"), details.get("count")
            if isinstance(code, int) and isinstance(count, int):
                self._tally("xids", gpu).add(_Entry(event.wall, code, count))

    def add_logged_xid(self, wall: float, gpu: Gpu, code: int, count: int) -> None:
        self._tally("logged", gpu).add(_Entry(wall, code, count))

    def clear(self, clearance: Clearance) -> None:
        for (_, _, bus_id), tally in self._tallies.items():
            if clearance.covers(bus_id):
                tally.clear(clearance)

    def drops(self, wall: float, gpu: Gpu) -> dict[int, int]:
        return self._tally("drops", gpu).totals(wall)

    def xids(self, wall: float, gpu: Gpu) -> dict[int, int]:
        """NVML and the kernel log report the same Xids, so the higher count holds."""
        counts = self._tally("xids", gpu).totals(wall)
        for code, count in self._tally("logged", gpu).totals(wall).items():
            counts[code] = max(count, counts.get(code, 0))
        return counts

    def _tally(self, kind: str, gpu: Gpu) -> _Tally:
        return self._tallies[kind, gpu.uuid, gpu.pci_bus_id]
