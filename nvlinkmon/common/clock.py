"""Time as a value that is passed in, so that code which waits can be tested without waiting."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_LONGEST_STEP = 1.0


class Clock:
    """The system's clocks."""

    def now(self) -> float:
        """Monotonic seconds, for spans and deadlines."""
        return time.monotonic()

    def wall(self) -> float:
        """Unix seconds, which are only ever shown."""
        return time.time()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait(self, block: Callable[[float], bool], seconds: float) -> bool:
        """Wait for another thread, for `seconds` at most, and return False at the timeout.

        `block` does the waiting, and takes and returns what `threading.Event.wait` does.
        """
        return block(seconds)


SYSTEM_CLOCK = Clock()


def uptime() -> float:
    """Return the seconds since the machine booted."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def boot_id() -> str | None:
    """Return the name that the kernel gave this boot."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None


class AwakeTimer:
    """Counts the seconds for which this process has run, and leaves out those it was suspended.

    A GPU has not hung because we were not there to hear from it. Call `advance` often: a longer
    gap than `longest_step` is taken for a suspension, and counts only as that long.
    """

    def __init__(self, clock: Clock = SYSTEM_CLOCK, longest_step: float = _LONGEST_STEP) -> None:
        self.seconds = 0.0
        self._clock = clock
        self._longest_step = longest_step
        self._advanced_at = clock.now()

    def advance(self) -> float:
        """Bring `seconds` up to date, and return it."""
        earlier, self._advanced_at = self._advanced_at, self._clock.now()
        self.seconds += min(self._longest_step, self._advanced_at - earlier)
        return self.seconds
