"""Progress on stderr: redrawn in place on a terminal, and elsewhere plain lines now and then."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.text import Text

from nvlinkmon.common.log import Terminal, log

_REDRAW_SECONDS = 0.25
_UPDATES_PER_BURN = 10
_SHORTEST_GAP, _LONGEST_GAP = 1, 60


@contextmanager
def live_progress(render: Callable[[], str], seconds: float) -> Iterator[Callable[[], None]]:
    """Yield a function to call often. It shows the progress whenever an update is due."""
    if not sys.stderr.isatty():
        gap = min(max(seconds / _UPDATES_PER_BURN, _SHORTEST_GAP), _LONGEST_GAP)
        yield _every(gap, lambda: log(render()))
        return
    with Live(console=Console(file=Terminal()), transient=True, auto_refresh=False) as live:
        yield _every(_REDRAW_SECONDS, lambda: live.update(Text(render()), refresh=True))


def _every(seconds: float, action: Callable[[], None]) -> Callable[[], None]:
    last = time.monotonic()

    def tick() -> None:
        nonlocal last
        if time.monotonic() - last >= seconds:
            last = time.monotonic()
            action()

    return tick
