"""Appends readings to a recording."""

import os
import stat
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.files import writing
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.outputs.targets import LogFile
from nvlinkmon.outputs.writer import Writer
from nvlinkmon.recording.codec import encode, header
from nvlinkmon.recording.locks import lock_file, locked_name
from nvlinkmon.sources.readings import DriverUp, Gap, Lost, Reading, Sample, Sums

_DROPPED = Gap("the recorder dropped readings, because its disk was full or too slow")


class _Recording(LogFile):
    """After a rotation, the new file starts with the lines that describe the machine.

    The lines of two writers could not be told apart, so a second one gets `BlockingIOError`.
    """

    def __init__(self, path: Path, header: str) -> None:
        with ExitStack() as stack:
            if path.is_file() or not path.exists():
                stack.enter_context(locked_name(path))
            super().__init__(path, header)
            self._locks = stack.pop_all()

    def begin_with(self, lines: str) -> None:
        self._header = lines.encode()

    def close(self) -> None:
        super().close()
        self._locks.close()

    def _claim(self, descriptor: int) -> None:
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            lock_file(descriptor)


class Recorder:
    def __init__(self, path: Path, source: str, warn: Callable[[str], None]) -> None:
        self._header = header(source)
        with writing(path):
            _check_appendable(path, self._header)
            appending = path.is_file() and path.stat().st_size
            try:
                self._file = _Recording(path, self._header)
            except BlockingIOError:
                raise UsageError(
                    f"another nvlinkmon is already recording to {str(path)!r}.",
                    "Stop it, or give --record another name.",
                ) from None
        self.writer = Writer(self._file, warn)
        if appending:
            self.writer.write(self._header)
        self._description: dict[object, str] = {}  # the latest line on each subject, oldest first
        self._changed = False
        self._lost = 0

    def take(self, reading: Reading) -> None:
        line, value = encode(reading), reading.value
        if self.writer.lost > self._lost and not self.writer.busy:
            self._lost = self.writer.lost
            self.writer.write(encode(reading._replace(gpu=None, value=_DROPPED)), urgent=True)
        if isinstance(value, Sample):
            if self._changed:
                self._file.begin_with(self._header + "".join(self._description.values()))
                self._changed = False
        elif isinstance(value, DriverUp):
            self._description.clear()
            self._describe(DriverUp, line)
        elif isinstance(value, Gpu):
            self._describe(value.index, line)
        elif isinstance(value, Lost):
            self._describe(tuple(value.reasons), line)
        self.writer.write(line, urgent=not isinstance(value, Sample | Sums))

    def _describe(self, subject: object, line: str) -> None:
        self._description.pop(subject, None)
        self._description[subject], self._changed = line, True


def _check_appendable(path: Path, first_line: str) -> None:
    if path.is_file():
        start = first_line.partition('"version"')[0].encode()
        with path.open("rb") as file:
            if not start.startswith(file.read(len(start))):
                raise UsageError(
                    f"{str(path)!r} exists and is not a recording. Give --record another name."
                )
