"""The progress of a run, counted in windows."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from nvlinkmon.common.progress import stderr_progress


@contextmanager
def show_progress(windows: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of windows that have just finished."""
    done = 0

    def advance(count: int) -> None:
        nonlocal done
        done = min(windows, done + count)  # a retest does some windows twice
        progress.show(done, windows, "windows")

    with closing(stderr_progress("Copying")) as progress:
        advance(0)
        yield advance
