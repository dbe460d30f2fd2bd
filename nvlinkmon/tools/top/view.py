"""What the live view knows: the latest rates, their history, events and findings."""

from collections import defaultdict, deque
from contextlib import suppress
from pathlib import Path

from nvlinkmon.health.events import Event
from nvlinkmon.health.verdict import Verdict
from nvlinkmon.tracker.snapshot import Flow, GpuReport, RateReport, Snapshot

_HISTORY = 240
_EVENTS = 100


def load(rate: float | None, capacity: float | None) -> float | None:
    return None if rate is None or not capacity else rate / capacity


class View:
    def __init__(self, source: str) -> None:
        self.source = source
        self.snapshot: Snapshot | None = None
        self.verdict = Verdict()
        self.problem: str | None = None
        self.ended = False
        self.reports: dict[int, GpuReport] = {}
        self.history: dict[int, deque[Flow]] = defaultdict(lambda: deque(maxlen=_HISTORY))
        """Each GPU's load, as shares of its capacity."""
        self.events: deque[Event] = deque(maxlen=_EVENTS)
        self.process_names: dict[int, str] = {}

    def add(self, update: Event | RateReport) -> None:
        if isinstance(update, Event):
            self.events.append(update)
            return
        # A GPU that is gone comes last, and may have left its index to another.
        self.reports = {report.gpu.index: report for report in reversed(update.gpus)}
        for index, report in self.reports.items():
            loads = (load(rate, report.wiring.capacity) for rate in report.total)
            self.history[index].append(Flow(*loads))

    def set_state(self, snapshot: Snapshot, problem: str | None) -> None:
        self.snapshot, self.verdict = snapshot, snapshot.verdict()
        self.problem = None if self.ended else problem
        if self.problem:
            self.reports = {}  # old rates must not look like present ones
        self.process_names = {}
        if self.source == "nvml":  # a recording's processes are not this machine's
            for pid in (pid for state in snapshot.gpus for pid in state.users.pids or ()):
                with suppress(OSError):
                    name = Path(f"/proc/{pid}/comm").read_text(errors="replace")
                    self.process_names[pid] = name.rstrip("\n")
