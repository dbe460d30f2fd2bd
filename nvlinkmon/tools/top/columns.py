"""Chooses the columns that fit a terminal's width."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto

from rich.text import Text

from nvlinkmon.common.text import gigabytes
from nvlinkmon.tools.top.gauges import Gauges
from nvlinkmon.tools.top.marks import NUMBER_WIDTH
from nvlinkmon.tools.top.view import GpuView


class Column(Enum):
    """From left to right."""

    GPU = auto()
    UP = auto()
    DIRECTION = auto()
    LINKS = auto()
    NVLINK = auto()
    NVLINK_PEAK = auto()
    LOAD = auto()
    HISTORY = auto()
    PCIE = auto()
    PCIE_PEAK = auto()
    HEAT = auto()
    NOTES = auto()


NUMBERS_HEADING = "GB/s of each link"

_ALWAYS = (Column.GPU, Column.DIRECTION, Column.NVLINK, Column.PCIE)
_OPTIONAL = (
    Column.UP,
    Column.LINKS,
    Column.NOTES,
    Column.HEAT,
    Column.NVLINK_PEAK,
    Column.PCIE_PEAK,
    Column.LOAD,
)
"""A narrow terminal keeps the first ones."""
_LEFT_ALIGNED = (Column.LINKS, Column.HISTORY, Column.NOTES)
_AMPLE_NOTES = 20
_LEAST_HISTORY = len("history")


class Layout:
    def __init__(self, width: int, gpus: Sequence[GpuView]) -> None:
        links = [link.number for gpu in gpus for link in gpu.state.wiring.links]
        self.ports = max(links, default=-1) + 1
        needed = _least_widths(gpus, self.ports)
        self.widths = {column: needed[column] for column in _ALWAYS}
        self._spare = width + 1 - sum(needed[column] + 1 for column in _ALWAYS)
        for column in _OPTIONAL:
            self._widen(column, needed[column])
        whole = self.widths.keys() == needed.keys() and self._widen(Column.NOTES, _AMPLE_NOTES)
        self.power_limit = whole and self._widen(Column.HEAT, 2 * needed[Column.HEAT])
        for_numbers = max(self.ports * NUMBER_WIDTH, len(NUMBERS_HEADING))
        self.numbers = whole and self.ports > 0 and self._widen(Column.LINKS, for_numbers)
        """Whether each link has its rate, in place of a mark."""
        if whole and self.ports:
            self._widen(Column.HISTORY, max(_LEAST_HISTORY, 2 * self._spare // 3))

    def line(self, cells: Mapping[Column, Text], rest: Text | None = None) -> Text:
        """Join the cells. `rest` takes the place of all columns after the last cell."""
        last = max(column.value for column in (cells if rest else self.widths))
        parts = []
        for column in Column:
            if column in self.widths and column.value <= last:
                cell = cells.get(column, Text())
                gap = " " * (0 if column is Column.NOTES else self.widths[column] - len(cell))
                parts.append(
                    Text.assemble(*((cell, gap) if column in _LEFT_ALIGNED else (gap, cell)))
                )
        return Text(" ").join([*parts, rest] if rest else parts)

    def headings(self, gauges: Gauges) -> list[Text]:
        labelled = (n for n in range(0, self.ports, 5) if n + len(str(n)) <= self.ports)
        ruler = "".join(f"{number:<5}" for number in labelled).rstrip()
        pairs = {
            Column.GPU: ("", "GPU"),
            Column.UP: ("links", "up"),
            Column.LINKS: (
                (NUMBERS_HEADING, number_ruler(range(self.ports)))
                if self.numbers
                else ("each link" if self.ports else "", ruler)
            ),
            Column.NVLINK: ("NVLink", "GB/s"),
            Column.NVLINK_PEAK: ("peak", _seconds(gauges.peak_seconds)),
            Column.LOAD: ("", "load"),
            Column.HISTORY: ("", "history"),
            Column.PCIE: ("PCIe", "GB/s"),
            Column.PCIE_PEAK: ("peak", _seconds(gauges.pcie_peak_seconds)),
            Column.HEAT: ("temp", "power"),
            Column.NOTES: ("notes", "processes"),
        }
        return [
            self.line({column: Text(pair[row], "bold") for column, pair in pairs.items()})
            for row in (0, 1)
        ]

    def _widen(self, column: Column, width: int) -> bool:
        """Give the column this width, if the terminal has the room."""
        more = width - self.widths.get(column, -1)  # a new column also needs a space
        if more > self._spare:
            return False
        self.widths[column] = width
        self._spare -= more
        return True


def number_ruler(ports: range) -> str:
    return "".join(f"{number} ".rjust(NUMBER_WIDTH) for number in ports)


def _least_widths(gpus: Sequence[GpuView], ports: int) -> dict[Column, int]:
    """The widths follow limits and peaks where they can, so that the columns seldom move."""
    capacity = max((gpu.state.wiring.capacity or 0 for gpu in gpus), default=0)
    nvlink = max(len("NVLink"), len(gigabytes(capacity)))
    peaks = (rate for gpu in gpus for rate in gpu.pcie_peak)
    pcie = max([len("63.00"), *(len(gigabytes(rate)) for rate in peaks)])
    return {
        Column.GPU: len("GPU"),
        Column.UP: len("18/18"),
        Column.DIRECTION: len("tx"),
        Column.LINKS: max(ports, len("PCIe only")),
        Column.NVLINK: nvlink,
        Column.NVLINK_PEAK: nvlink,
        Column.LOAD: len("100%"),
        Column.PCIE: pcie,
        Column.PCIE_PEAK: pcie,
        Column.HEAT: len("1200W"),
        Column.NOTES: len("no process"),
    }


def _seconds(span: float | None) -> str:
    if span is None:
        return ""
    return f"{round(span, 2):.2g}s" if span < 10 else f"{span:.0f}s"
