"""Writes lines in a thread of its own, so that no disk or reader can hold up sampling."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from nvlinkmon.common.text import counted
from nvlinkmon.outputs.targets import StreamTarget

_BACKLOG_BYTES = 2 * 2**20
_EVENT_RESERVE_BYTES = 2**18
_FAST_SECONDS = 0.08
_GATHER_SECONDS = 0.125
_LARGE_BYTES = 2**17
_WARNING_SECONDS = 60.0
_STALLED = "it accepts lines more slowly than the monitor produces them"


class Writer:
    def __init__(
        self,
        target: StreamTarget,
        warn: Callable[[str], None] = lambda _: None,
        on_closed_pipe: Callable[[], None] = lambda: None,
    ) -> None:
        self.lost = 0
        """How many lines could not be written."""
        self._target = target
        self._warn = warn
        self._on_closed_pipe = on_closed_pipe
        self._queue: SimpleQueue[str | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._enough = threading.Event()  # ends the gathering of lines
        self._backlog = self._waiting = 0  # characters, and lines
        self._cause = ""
        self._warned_at: float | None = None
        self._pipe_closed = self._finished = False
        self._wrote_at = 0.0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def busy(self) -> bool:
        """True when the backlog is half full. A caller that can wait, such as a replay, should."""
        return self._backlog > _BACKLOG_BYTES // 2

    @property
    def loss(self) -> str | None:
        if not self.lost:
            return None
        lines = counted(self.lost, "line")
        return f"{lines} could not be written to {self._target.name}: {self._cause}."

    def write(self, lines: str, *, urgent: bool = False) -> None:
        """Queue the lines without waiting. `urgent` ones, the events, have reserved room."""
        count = lines.count("\n")
        room = _BACKLOG_BYTES + _EVENT_RESERVE_BYTES if urgent else _BACKLOG_BYTES
        with self._lock:
            fits = self._backlog < room
            if fits:
                self._backlog += len(lines)
                self._waiting += count
                self._queue.put(lines)
        if self._backlog >= _LARGE_BYTES:
            self._enough.set()
        if not fits:
            self._lose(count, _STALLED)

    def finish(self, give_up: Callable[[], bool], grace: float = 1.0) -> None:
        """Write what is left. Once `give_up` is true, wait only `grace` more seconds."""
        if self._finished:
            return
        self._finished = True
        self._queue.put(None)
        self._enough.set()
        while self._thread.is_alive() and not give_up():
            self._thread.join(0.1)
        self._thread.join(grace)
        if self._thread.is_alive():
            self.lost += self._waiting
            self._cause = _STALLED
        else:
            self._target.close()

    def _run(self) -> None:
        while True:
            batch = [self._queue.get()]
            self._enough.clear()
            batch += [self._queue.get() for _ in range(self._queue.qsize())]
            began, lines = time.monotonic(), "".join(filter(None, batch))
            if lines:
                self._append(lines)
            if None in batch:
                return
            # At a fast interval, waking for each sample would cost more than taking it.
            if len(batch) > 1 or began - self._wrote_at < _FAST_SECONDS:
                self._enough.wait(_GATHER_SECONDS)
            self._wrote_at = began

    def _append(self, lines: str) -> None:
        count = lines.count("\n")
        try:
            if not self._pipe_closed:
                self._target.append(lines.encode(errors="backslashreplace"))
        except BrokenPipeError:
            self._pipe_closed = True
            self._on_closed_pipe()
        except OSError as error:
            self._lose(count, str(error.strerror))
        with self._lock:
            self._backlog -= len(lines)
            self._waiting -= count

    def _lose(self, count: int, cause: str) -> None:
        now = time.monotonic()
        with self._lock:
            self.lost += count
            self._cause = cause
            if self._warned_at is not None and now - self._warned_at < _WARNING_SECONDS:
                return
            self._warned_at = now
        self._warn(f"{self.loss} Sampling goes on.")
