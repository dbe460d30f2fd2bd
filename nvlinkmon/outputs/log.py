"""Sends each of the monitor's lines to stdout, the log file or stderr."""

import sys
from collections.abc import Callable
from pathlib import Path

from nvlinkmon.common.files import replace_file, writing
from nvlinkmon.common.text import printable
from nvlinkmon.config import Format, Settings
from nvlinkmon.health.events import Event
from nvlinkmon.outputs.lines import CsvLines, JsonLines, Lines, TextLines
from nvlinkmon.outputs.targets import LogFile, StreamTarget
from nvlinkmon.outputs.writer import Writer
from nvlinkmon.tracker.snapshot import RateReport


class Diagnostics:
    """Writes to stderr without waiting, because stderr can stall too."""

    def __init__(self) -> None:
        self.writer = Writer(StreamTarget(sys.stderr.fileno(), "stderr"))

    def note(self, text: str) -> None:
        self.writer.write(f"note: {printable(text)}\n")

    def warn(self, text: str) -> None:
        self.writer.write(f"warning: {printable(text)}\n")


class Log:
    def __init__(
        self,
        settings: Settings,
        source: str,
        diagnostics: Diagnostics,
        on_closed_pipe: Callable[[], None],
        save: Path | None = None,
    ) -> None:
        formats: dict[Format, Lines] = {
            Format.TEXT: TextLines(source, settings.verbose),
            Format.JSON: JsonLines(source),
            Format.CSV: CsvLines(source, settings.verbose),
        }
        lines = formats[settings.format]
        target = StreamTarget(sys.stdout.fileno(), "stdout", lines.header)
        if settings.output:
            with writing(settings.output):
                target = LogFile(settings.output, lines.header)
        writer = Writer(target, diagnostics.warn, on_closed_pipe)
        event_writer = diagnostics.writer if settings.format is Format.CSV else writer
        self.writers = [writer]
        self._reports_to = [] if settings.quiet else [(writer, lines)]
        self._events_to = [(event_writer, lines)]
        if save:
            saver = Writer(_emptied(save), diagnostics.warn)
            self.writers.append(saver)
            self._reports_to.append((saver, formats[Format.JSON]))
            self._events_to.append((saver, formats[Format.JSON]))
        # A failure of the driver also goes to stderr, so that nobody must open the log to see it.
        self._echo = diagnostics if settings.output and event_writer is writer else None

    def report(self, report: RateReport) -> None:
        for writer, lines in self._reports_to:
            writer.write(lines.report(report))

    def event(self, event: Event) -> None:
        for writer, lines in self._events_to:
            writer.write(lines.event(event), urgent=True)
        if self._echo and event.code in ("driver_down", "driver_fault"):
            self._echo.warn(event.message)


def _emptied(path: Path) -> LogFile:
    with writing(path):
        if path.is_file():
            replace_file(path, "")
        return LogFile(path)
