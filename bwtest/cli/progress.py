"""Progress on stderr: a bar on a terminal, and elsewhere a plain line now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from nvlinkmon.common.log import Terminal, log

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def show_progress(windows: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of windows that have just finished."""
    if not sys.stderr.isatty():
        yield progress_lines(windows, time.monotonic)
        return
    from rich.console import Console  # it is slow to import, and only terminals need it
    from rich.progress import Progress

    with Progress(console=Console(file=Terminal()), transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("Copying", total=windows)
        yield lambda count: bar.advance(task, count)


def progress_lines(windows: int, clock: Callable[[], float]) -> Callable[[int], None]:
    done = 0
    last_line = clock()

    def advance(count: int) -> None:
        nonlocal done, last_line
        done = min(windows, done + count)  # a retest does some windows twice
        if clock() - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = clock()
            log(f"progress: {done} of {windows} windows ({done / windows:.0%})")

    return advance
