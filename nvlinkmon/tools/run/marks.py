"""Carries the marks of a job's phases to the sampling process. The job never waits for it."""

import fcntl
import json
import os
import time
from collections import deque
from contextlib import suppress

from nvlinkmon.sources.readings import PhaseMark, Reading

LONGEST_NAME = 200
"""A mark must fit into the 4 KiB that a pipe takes whole or not at all."""
_PIPE_BYTES = 2**20


class MarkWriter:
    """Any thread may use it."""

    def __init__(self) -> None:
        reading_end, writing_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with suppress(OSError):  # A user's pipes may be at their limit. The usual size will do.
            fcntl.fcntl(writing_end, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        # The reading end stays open here too, so that a write can never raise SIGPIPE.
        self.reading_end = os.fdopen(reading_end, "rb", buffering=0)
        self._pipe = os.fdopen(writing_end, "wb", buffering=0)
        self.lost = 0
        """How many phases were left out, because the pipe was full."""
        self.held: deque[bytes] = deque()
        """The ends of phases, for which the pipe had no room."""

    def enter(self, name: str) -> bool:
        """Return whether the mark was sent. Only then must `leave` follow."""
        with suppress(IndexError):
            while self._write(line := self.held.popleft()):
                pass
            self.held.appendleft(line)
        sent = not self.held and self._write(_line(name, entered=True))
        self.lost += not sent
        return sent

    def leave(self, name: str) -> None:
        if not self._write(line := _line(name, entered=False)):
            self.held.append(line)

    def close(self) -> None:
        self._pipe.close()
        self.reading_end.close()

    def _write(self, line: bytes) -> bool:
        try:
            return bool(self._pipe.write(line))
        except ValueError:  # A phase of another thread has outlasted the profile.
            return True


class MarkReader:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def read(self) -> list[Reading]:
        try:
            lines = os.read(self._descriptor, _PIPE_BYTES)
        except BlockingIOError:
            return []
        return parse_marks(lines)


def parse_marks(lines: bytes) -> list[Reading]:
    to_wall = time.time() - time.monotonic()
    return [
        Reading(at, at + to_wall, None, PhaseMark(name, bool(entered)))
        for at, name, entered in map(json.loads, lines.splitlines())
    ]


def _line(name: str, *, entered: bool) -> bytes:
    return f"[{time.monotonic()},{json.dumps(name)},{entered:d}]\n".encode()
