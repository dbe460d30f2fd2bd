"""The lines of a recording, from a file or from stdin, plain or in gzip."""

import gzip
import io
import os
import select
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from nvlinkmon.common.errors import UsageError
from nvlinkmon.sampler.control import PAUSE_SECONDS, Control

MAX_LINE_BYTES = 2**20
STDIN = Path("-")

_GZIP = b"\x1f\x8b"
_READ_BYTES = 2**18


class _Stream(io.RawIOBase):
    """Counts what it reads. A pipe that is silent does not keep the command from stopping."""

    def __init__(self, descriptor: int, control: Control, on_read: Callable[[int], None]) -> None:
        self._descriptor = descriptor
        self._control = control
        self._on_read = on_read
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._poll.poll(1000 * PAUSE_SECONDS):
            self._control.pause(0)
        count = os.readv(self._descriptor, [buffer])
        self._on_read(count)
        return count


class RecordingFile:
    """It can be read once."""

    def __init__(self, path: Path, control: Control, on_read: Callable[[], None]) -> None:
        """`on_read` is called whenever `position` has moved."""
        self.name = "stdin" if path == STDIN else repr(str(path))
        self.size: int | None = None
        """In bytes as they are stored, like `position`. A pipe has none."""
        self.position = 0
        self.fault: str | None = None
        """Why the lines ended early."""
        self._path = path
        self._control = control
        self._on_read = on_read

    def lines(self) -> Iterator[tuple[int, bytes]]:
        """Yield each line with its number. Of a line that is too long, yield only the start."""
        number = 0
        try:
            with self._open() as file, self._unpacked(file.fileno()) as unpacked:
                read_line = partial(unpacked.readline, MAX_LINE_BYTES)
                for number, line in enumerate(iter(read_line, b""), 1):
                    if not line.isspace():
                        yield number, line
                    while len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                        line = read_line()
        except EOFError:
            self.fault = f"the gzip data is cut off in line {number + 1}"
        except (gzip.BadGzipFile, zlib.error):  # A wrong bit may show only in the last checksum.
            self.fault = f"the gzip data is damaged in line {number + 1}, or anywhere before it"
        except OSError as error:
            raise UsageError(
                f"cannot read the recording {self.name}: {error.strerror}.", "Check the path."
            ) from None

    def _open(self) -> io.FileIO:
        if self._path != STDIN:
            return io.FileIO(self._path)
        if sys.stdin.isatty():
            raise UsageError(
                "`-` reads a recording from stdin, which is a terminal.",
                "Pipe one in, or name its file.",
            )
        return io.FileIO(sys.stdin.fileno(), closefd=False)

    def _unpacked(self, descriptor: int) -> io.BufferedIOBase:
        status = os.fstat(descriptor)
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        stream = io.BufferedReader(_Stream(descriptor, self._control, self._count), _READ_BYTES)
        start = stream.peek()[:2]  # a pipe may give only one byte
        return gzip.GzipFile(fileobj=stream) if start and _GZIP.startswith(start) else stream

    def _count(self, count: int) -> None:
        self.position += count
        self._on_read()
