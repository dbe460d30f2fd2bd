"""What the live view knows: the latest rates, their history, events and findings."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nvlinkmon.hardware.model import CounterKey
from nvlinkmon.health.events import Event
from nvlinkmon.health.verdict import Verdict
from nvlinkmon.sources.readings import Reading
from nvlinkmon.tools.top.gauges import Gauges, GpuGauges
from nvlinkmon.tools.top.siblings import Siblings
from nvlinkmon.tracker.snapshot import Flow, GpuReport, GpuState, RateReport, Snapshot

_HISTORY = 240
_EVENTS = 100

Update = Event | RateReport | Reading


def load(rate: float | None, capacity: float | None) -> float | None:
    return None if rate is None or not capacity else rate / capacity


class Past(NamedTuple):
    """A GPU's mean rates in one report."""

    seconds: float
    nvlink: Flow
    pcie: Flow
    capacity: float | None


class GpuView(NamedTuple):
    """All that is shown of one GPU. The defaults stand for figures that are unknown or old."""

    state: GpuState
    history: Sequence[Past]
    gauges: GpuGauges
    nvlink_peak: Flow = Flow()
    pcie_peak: Flow = Flow()
    nvlink: Flow = Flow()
    pcie: Flow = Flow()
    rates: Mapping[CounterKey, float] = {}
    odd: Mapping[CounterKey, float] = {}
    """See `Siblings.odd`."""


class View:
    def __init__(self, source: str) -> None:
        self.source = source
        self.snapshot: Snapshot | None = None
        self.verdict = Verdict()
        self.problem: str | None = None
        self.ended = False
        self.gpus: list[GpuView] = []
        self.gauges = Gauges()
        self.events: deque[Event] = deque(maxlen=_EVENTS)
        self.process_names: dict[int, str] = {}
        self._reports: dict[int, GpuReport] = {}
        self._history: dict[int, deque[Past]] = defaultdict(lambda: deque(maxlen=_HISTORY))
        self._siblings: dict[int, Siblings] = defaultdict(Siblings)

    def add(self, update: Update) -> bool:
        """Return whether the update calls for a redraw."""
        if isinstance(update, Reading):
            self.gauges.take(update)
            return False
        if isinstance(update, Event):
            self.events.append(update)
            return True
        # A GPU that is gone comes last, and may have left its index to another.
        self._reports = {report.gpu.index: report for report in reversed(update.gpus)}
        for index, report in self._reports.items():
            past = Past(update.seconds, report.total, report.pcie, report.wiring.capacity)
            self._history[index].append(past)
            self._siblings[index].add(report)
        return True

    def set_state(self, snapshot: Snapshot, problem: str | None) -> None:
        self.snapshot, self.verdict = snapshot, snapshot.verdict()
        self.problem = None if self.ended else problem
        if self.problem:
            self._reports = {}  # old rates must not look like present ones
        self.gpus = [self._gpu(state) for state in snapshot.gpus]
        self.process_names = {}
        if self.source == "nvml":  # a recording's processes are not this machine's
            for pid in (pid for state in snapshot.gpus for pid in state.users.pids or ()):
                with suppress(OSError):
                    name = Path(f"/proc/{pid}/comm").read_text(errors="replace")
                    self.process_names[pid] = name.rstrip("\n")

    def _gpu(self, state: GpuState) -> GpuView:
        index = state.gpu.index
        if state.lost or self.problem:
            self._reports.pop(index, None)
            return GpuView(state, self._history[index], GpuGauges())
        gauges = self.gauges.gpus[index]
        # The peak of a PCIe counter that no longer answers would never expire.
        pcie_peak = Flow() if state.pcie_bytes.tx is None else gauges.pcie_peak
        gpu = GpuView(state, self._history[index], gauges, state.peak, pcie_peak)
        report = self._reports.get(index)
        if report is None:
            return gpu
        odd = self._siblings[index].odd
        return gpu._replace(nvlink=report.total, pcie=report.pcie, rates=report.rates, odd=odd)
