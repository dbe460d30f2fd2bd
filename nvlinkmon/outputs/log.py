"""Sends each of the monitor's lines to stdout, the log file or stderr."""

import sys
from collections.abc import Callable
from pathlib import Path

from nvlinkmon.common.files import replace_file, writing
from nvlinkmon.common.text import printable
from nvlinkmon.config import Format, Settings
from nvlinkmon.health.events import Event, Level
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
        self._source = source
        self._diagnostics = diagnostics
        self._on_closed_pipe = on_closed_pipe
        self._writer = self._open(settings)
        self._saver = Writer(_emptied(save), diagnostics.warn) if save else None
        self.writers = list(filter(None, (self._writer, self._saver)))
        self._route(settings)

    def reconfigure(self, settings: Settings) -> list[Writer]:
        """Return the writer that is new, if there is one."""
        if (settings.output, settings.format) == self._target:
            self._route(settings)
            return []
        old, self._writer = self._writer, self._open(settings)
        self._route(settings)
        old.finish(lambda: True)
        return [self._writer]

    def report(self, report: RateReport) -> None:
        for writer, lines in self._reports_to:
            writer.write(lines.report(report))

    def event(self, event: Event) -> None:
        for writer, lines in self._events_to:
            writer.write(lines.event(event), urgent=True)
        if self._echo and event.level is not Level.INFO:
            if event.level is Level.FAIL or event.code not in ("xid", "sxid"):
                self._diagnostics.warn(event.message)
        elif self._echo and event.code in ("link_up", "gpu_back"):
            self._diagnostics.note(event.message)

    def _lines(self, settings: Settings) -> Lines:
        formats: dict[Format, Lines] = {
            Format.TEXT: TextLines(self._source, settings.verbose),
            Format.JSON: JsonLines(self._source),
            Format.CSV: CsvLines(self._source, settings.verbose),
        }
        return formats[settings.format]

    def _open(self, settings: Settings) -> Writer:
        header = self._lines(settings).header
        target = StreamTarget(sys.stdout.fileno(), "stdout", header)
        if settings.output:
            with writing(settings.output):
                target = LogFile(settings.output, header)
        self._target = settings.output, settings.format
        return Writer(target, self._diagnostics.warn, self._on_closed_pipe)

    def _route(self, settings: Settings) -> None:
        lines, writer = self._lines(settings), self._writer
        event_writer = self._diagnostics.writer if settings.format is Format.CSV else writer
        saved: list[tuple[Writer, Lines]] = []
        if self._saver:
            saved = [(self._saver, JsonLines(self._source))]
        self._reports_to = saved if settings.quiet else [(writer, lines), *saved]
        self._events_to = [(event_writer, lines), *saved]
        # Faults also go to stderr, which is the journal, so that nobody must open the log to see
        # them. Xids that fail nothing stay out, because they come in storms.
        self._echo = bool(settings.output) and event_writer is writer


def _emptied(path: Path) -> LogFile:
    with writing(path):
        if path.is_file():
            replace_file(path, "")
        return LogFile(path)
