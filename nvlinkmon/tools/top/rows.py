"""A GPU's row in the live view: one line for what it sends, and one for what it receives."""

import math
from collections.abc import Mapping, Sequence

from rich.text import Text

from nvlinkmon.common.text import UNKNOWN, gigabytes, printable
from nvlinkmon.hardware.model import RX, TX
from nvlinkmon.health.thresholds import Thresholds
from nvlinkmon.tools.top import notes
from nvlinkmon.tools.top.columns import Column, Layout
from nvlinkmon.tools.top.marks import Glyphs, LinkCells
from nvlinkmon.tools.top.view import GpuView, load
from nvlinkmon.tracker.snapshot import silence

_IDLE_LOAD = 0.005
_HISTORY_STYLES = {TX: "cyan", RX: "blue"}


class Row:
    def __init__(
        self, gpu: GpuView, limits: Thresholds, names: Mapping[int, str], *, fallback: bool
    ) -> None:
        self.gpu = gpu
        self._pcie_style = notes.ALARM if fallback else ""
        seen = gpu.state.observation()
        noisy = {number for number, _ in notes.risen_errors(seen, limits)}
        self.links = {direction: LinkCells(gpu, direction, noisy) for direction in (TX, RX)}
        self._notes = {
            TX: notes.troubles(gpu, seen, limits, fallback=fallback),
            RX: notes.processes(gpu.state, names),
        }

    def lines(self, layout: Layout, glyphs: Glyphs) -> list[Text]:
        state = self.gpu.state
        if state.lost:
            reason = Text(printable(silence(state.lost, state.stalled)), "bold red")
            return [layout.line({Column.GPU: self._index(), Column.UP: self._up()}, reason), Text()]
        return [layout.line(self._cells(direction, layout, glyphs)) for direction in (TX, RX)]

    def _cells(self, direction: str, layout: Layout, glyphs: Glyphs) -> dict[Column, Text]:
        gpu, first, wiring = self.gpu, direction == TX, self.gpu.state.wiring
        cells = {
            Column.GPU: self._index() if first else Text(),
            Column.UP: self._up() if first else Text(),
            Column.DIRECTION: Text(direction, "dim"),
            Column.PCIE: Text(gigabytes(getattr(gpu.pcie, direction)), self._pcie_style),
            Column.PCIE_PEAK: Text(gigabytes(getattr(gpu.pcie_peak, direction)), "dim"),
            Column.HEAT: self._temperature(glyphs) if first else self._power(layout),
            Column.NOTES: self._notes[direction],
        }
        if not wiring.links:
            label = "MIG is on" if gpu.state.gpu.mig else "PCIe only"
            return cells | {
                Column.LINKS: Text(label if first else ""),
                Column.NVLINK: Text(UNKNOWN, "dim"),
            }
        links, ports = self.links[direction], range(layout.ports)
        rate = getattr(gpu.nvlink, direction)
        share = load(rate, wiring.capacity)
        return cells | {
            Column.LINKS: links.numbers(ports) if layout.numbers else links.marks(ports, glyphs),
            Column.NVLINK: Text(gigabytes(rate)),
            Column.NVLINK_PEAK: Text(gigabytes(getattr(gpu.nvlink_peak, direction)), "dim"),
            Column.LOAD: Text(UNKNOWN if share is None else f"{share:.0%}"),
            Column.HISTORY: self._history(direction, layout.widths.get(Column.HISTORY, 0), glyphs),
        }

    def _index(self) -> Text:
        return Text(str(self.gpu.state.gpu.index), "bold")

    def _up(self) -> Text:
        state = self.gpu.state
        up, expected = state.wiring.links_up, state.wiring.expected
        links = UNKNOWN if up is None else f"{up}/{expected}" if expected else str(up)
        short = state.lost or (up is not None and up < (expected or 0))
        return Text(links, "bold red" if short else "")

    def _temperature(self, glyphs: Glyphs) -> Text:
        celsius = self.gpu.gauges.thermals.celsius
        text = UNKNOWN if celsius is None else f"{celsius}{glyphs.celsius}"
        return Text(text, notes.ALARM if self.gpu.gauges.throttling else "")

    def _power(self, layout: Layout) -> Text:
        _, watts, limit, _ = self.gpu.gauges.thermals
        if watts is None:
            return Text(UNKNOWN)
        return Text(
            f"{watts:.0f}/{limit:.0f}W" if limit and layout.power_limit else f"{watts:.0f}W"
        )

    def _history(self, direction: str, width: int, glyphs: Glyphs) -> Text:
        recent = list(self.gpu.history)[-width:] if width else []
        loads = (load(getattr(past.nvlink, direction), past.capacity) for past in recent)
        bars = "".join(" " if share is None else _bar(share, glyphs.bars) for share in loads)
        return Text(bars.rjust(width), _HISTORY_STYLES[direction])


def _bar(share: float, steps: Sequence[str]) -> str:
    if share < _IDLE_LOAD:
        return steps[0]
    return steps[min(math.ceil(share * (len(steps) - 1)), len(steps) - 1)]
