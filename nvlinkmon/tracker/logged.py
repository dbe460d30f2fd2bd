"""Remembers the kernel log's recent errors for the rules, and makes events of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from nvlinkmon.hardware.model import Gpu
from nvlinkmon.hardware.xids import LoggedError, fold_errors, meaning
from nvlinkmon.health.events import Event, Level

_MOST_ERRORS = 1000


class LoggedErrors:
    def __init__(self, span: float) -> None:
        """An error is kept for `span` seconds after its last repeat."""
        self.switch_counts: Counter[tuple[str, int]] = Counter()
        self._span = span
        self._kept: dict[LoggedError, tuple[float, LoggedError]] = {}

    def add(self, time: float, error: LoggedError) -> bool:
        """Return whether the error is new, and no repeat."""
        if error.switch and not error.earlier:
            self.switch_counts[error.pci_bus_id, error.code] += error.count
        self._kept = {key: kept for key, kept in self._kept.items() if self._fresh(kept[0], time)}
        key = replace(error, text="", count=1)
        known = self._kept.get(key)
        if known or len(self._kept) < _MOST_ERRORS * (1 + error.fatal):
            self._kept[key] = time, fold_errors([known[1], error])[0] if known else error
        return not known

    def forget_before(self, time: float, covers: Callable[[str], bool]) -> None:
        """`covers` chooses the devices by their bus ids."""
        self._kept = {
            key: (seen, error)
            for key, (seen, error) in self._kept.items()
            if seen > time or error.earlier or not covers(error.pci_bus_id)
        }

    def recent(self, time: float) -> tuple[LoggedError, ...]:
        return tuple(error for seen, error in self._kept.values() if self._fresh(seen, time))

    def _fresh(self, seen: float, time: float) -> bool:
        return abs(time - seen) <= self._span


def logged_event(wall: float, error: LoggedError, gpus: Sequence[Gpu]) -> Event:
    """`gpus` are the watched GPUs, or none if the driver has never answered."""
    gpu = next((gpu for gpu in gpus if gpu.pci_bus_id == error.pci_bus_id), None)
    who = (
        f"switch {error.pci_bus_id}"
        if error.switch
        else f"GPU {gpu.index if gpu else error.pci_bus_id}"
    )
    what = f"{'fatal' if error.fatal else 'non-fatal'} {error.name}"
    times = f" ({error.count} times)" if error.count > 1 else ""
    message = f"{who} reports {what}{times}: {error.text or meaning(error.code)}"
    code = "sxid" if error.switch else "xid"
    details = {code: error.code, "pci_bus_id": error.pci_bus_id, "fatal": error.fatal}
    level = Level.FAIL if error.fatal and (error.switch or gpu or not gpus) else Level.WARN
    if error.earlier:
        level, code = Level.INFO, "earlier_error"
        message = f"before the monitor started, {message}"
    return Event(wall, level, code, message, gpu, error.link if gpu else None, details)
