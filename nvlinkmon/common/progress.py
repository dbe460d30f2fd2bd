"""Progress on stderr: a bar on a terminal, and elsewhere a plain line now and then."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from nvlinkmon.common.clock import SYSTEM_CLOCK, Clock
from nvlinkmon.common.log import Terminal, log

if TYPE_CHECKING:
    import rich.progress

_SECONDS_BETWEEN_LINES = 5


class Progress(Protocol):
    def show(self, done: int, total: int | None, unit: str) -> None:
        """It may be called at any rate. None is a total that is unknown."""

    def close(self) -> None:
        """Leave the terminal free for other text, until the next `show`."""


def stderr_progress(doing: str, delay: float = 0.0, clock: Clock = SYSTEM_CLOCK) -> Progress:
    """Work that takes less than `delay` seconds gets no bar."""
    return _Bar(doing, delay, clock) if sys.stderr.isatty() else ProgressLines(log, clock)


class ProgressLines:
    def __init__(self, write: Callable[[str], None], clock: Clock = SYSTEM_CLOCK) -> None:
        self._write = write
        self._clock = clock
        self._last_line = clock.now()

    def show(self, done: int, total: int | None, unit: str) -> None:
        if self._clock.now() - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = self._clock.now()
            share = f" ({done / total:.0%})" if total else ""
            self._write(f"progress: {_amount(done, total, unit)}{share}")

    def close(self) -> None:
        pass


class _Bar:
    def __init__(self, doing: str, delay: float, clock: Clock) -> None:
        self._doing = doing
        self._clock = clock
        self._due = clock.now() + delay
        self._bar: rich.progress.Progress | None = None

    def show(self, done: int, total: int | None, unit: str) -> None:
        if not self._bar:
            if self._clock.now() < self._due:
                return
            from rich.console import Console  # it is slow to import, and only terminals need it
            from rich.progress import Progress

            console = Console(file=Terminal())
            self._bar = Progress(console=console, transient=True, refresh_per_second=4)
            self._bar.add_task(self._doing, total=total, completed=done)
            self._bar.start()
        label = self._doing if total else f"{self._doing}: {_amount(done, None, unit)}"
        self._bar.update(self._bar.task_ids[0], description=label, total=total, completed=done)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None


def _amount(done: int, total: int | None, unit: str) -> str:
    return f"{done} of {total} {unit}" if total else f"{done} {unit}"
