"""Lays the live view out on a terminal of any size."""

from collections.abc import Iterator

from rich.console import Console, ConsoleOptions
from rich.text import Text

from nvlinkmon.common.text import UNKNOWN, printable
from nvlinkmon.tools.top.columns import Layout
from nvlinkmon.tools.top.hints import falling_back
from nvlinkmon.tools.top.keyboard import Key
from nvlinkmon.tools.top.link_table import link_table
from nvlinkmon.tools.top.marks import ASCII, BLOCKS, Glyphs, legend
from nvlinkmon.tools.top.messages import STYLES, clock, event_lines, standing_lines
from nvlinkmon.tools.top.rows import Row
from nvlinkmon.tools.top.view import View
from nvlinkmon.tracker.snapshot import Snapshot

_FRAME_LINES = 4  # the title, two lines of headings, and the legend
_LEAST_MESSAGE_LINES = 2


class Screen:
    def __init__(self, view: View) -> None:
        self._view = view
        self._first = 0
        self._page = 1

    def scroll(self, key: Key) -> None:
        steps = {Key.UP: -1, Key.DOWN: 1, Key.PAGE_UP: -self._page, Key.PAGE_DOWN: self._page}
        self._first += steps[key]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        glyphs = ASCII if options.ascii_only else BLOCKS
        width, height = options.size
        for line in self._lines(width, height, glyphs)[:height]:
            line.rstrip()
            line.truncate(width, overflow="crop" if options.ascii_only else "ellipsis")
            yield line

    def _lines(self, width: int, height: int, glyphs: Glyphs) -> list[Text]:
        view, snapshot = self._view, self._view.snapshot
        if snapshot is None:
            return []
        self._page = max(1, (height - _FRAME_LINES - _LEAST_MESSAGE_LINES) // 2)
        self._first = max(0, min(self._first, len(view.gpus) - self._page))
        limits, by_pcie = snapshot.criteria.limits, falling_back(view.gpus)
        rows = [
            Row(gpu, limits, view.process_names, fallback=gpu in by_pcie)
            for gpu in view.gpus[self._first : self._first + self._page]
        ]
        layout = Layout(width, view.gpus)
        lines = [self._title(snapshot), *layout.headings(view.gauges)]
        lines += (line for row in rows for line in row.lines(layout, glyphs))

        room = max(0, height - len(lines) - 1)
        standing = standing_lines(view, width, room)
        room -= len(standing)
        if not layout.numbers:
            for_events = min(len(view.events), _LEAST_MESSAGE_LINES)
            table = link_table(rows, layout.ports, width, room - for_events)
            lines += table
            room -= len(table)
        events = event_lines(view.events, width, room)
        lines += [*(Text() for _ in range(room - len(events))), *standing, *events]
        return [*lines, self._legend(len(rows), width, legend(glyphs, numbers=layout.numbers))]

    def _title(self, snapshot: Snapshot) -> Text:
        view, outcome = self._view, self._view.verdict.outcome
        names = dict.fromkeys(state.gpu.name for state in snapshot.gpus if state.gpu.name)
        no_nvlink = outcome == "pass" and not view.verdict.links_judged
        parts = [
            Text("nvlinkmon", "bold"),
            Text("" if view.source == "nvml" else f"[{view.source}]", "reverse"),
            Text("ended" if view.ended else "", "reverse"),
            Text(clock(snapshot.sampled_at) + " UTC" if snapshot.sampled_at else ""),
            Text(f"health: {'no NVLink' if no_nvlink else outcome}", STYLES[outcome]),
            Text(printable(", ".join(names))),
            Text(printable(f"driver {snapshot.driver or UNKNOWN}"), "dim"),
        ]
        return Text("  ").join(filter(None, parts))

    def _legend(self, shown: int, width: int, entries: list[Text]) -> Text:
        keys, count = "q quit", len(self._view.gpus)
        if shown < count:
            keys += f"  j k: {self._first + 1}-{self._first + shown} of {count} GPUs"
        line = Text.assemble((keys, "bold"))
        for entry in entries:
            if len(line) + 2 + len(entry) > width:
                break
            line = Text.assemble(line, "  ", entry)
        return line
