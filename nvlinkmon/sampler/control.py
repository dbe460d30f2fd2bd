"""How a running sampler is steered, and how it waits."""

import threading
from collections.abc import Callable
from concurrent.futures import wait
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

from nvlinkmon.common.clock import SYSTEM_CLOCK, AwakeTimer, Clock
from nvlinkmon.common.threads import start_call

_Answer = TypeVar("_Answer")

PAUSE_SECONDS = 0.25


class Stopped(Exception):
    """Every wait raises this once `Control.stop` has been called."""


class Control:
    """`stop`, `release` and `retake` are safe in any thread and in a signal handler."""

    def __init__(
        self, heartbeat: Callable[[], None] = lambda: None, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        """`heartbeat` is called at least once a second while the sampler's schedule runs."""
        self.clock = clock
        self.stopping = False
        self.released = False
        self.round_wanted = False
        self._heartbeat = heartbeat
        self._wakes: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it is reentrant

    def stop(self) -> None:
        self.stopping = True
        self.wake()

    def release(self) -> None:
        self.released = True
        self.wake()

    def retake(self) -> None:
        self.released = False
        self.wake()

    def ask_for_round(self) -> None:
        """Have every GPU's states and errors read now, whether they are due or not."""
        self.round_wanted = True
        self.wake()

    def wake(self) -> None:
        self._wakes.put(None)

    def pause(self, seconds: float) -> None:
        """Sleep for `seconds`, or until `wake` is called."""
        if self.stopping:
            raise Stopped
        self._heartbeat()
        self.clock.wait(self._take_wake, seconds)

    def wait(self, condition: Callable[[], object], seconds: float) -> bool:
        """Return whether `condition` came true in time. Time spent suspended does not count."""
        timer = AwakeTimer(self.clock, PAUSE_SECONDS)
        while not condition():
            left = seconds - timer.advance()
            if left <= 0:
                return False
            self.pause(min(left, PAUSE_SECONDS))
        return True

    def _take_wake(self, seconds: float) -> bool:
        try:
            self._wakes.get(timeout=seconds)
        except Empty:
            return False
        return True


class Flag:
    """Like a `threading.Event` that is never cleared. A wait on it costs a tick far less."""

    def __init__(self) -> None:
        self.is_set = False
        self._until_set = threading.Lock()
        self._until_set.acquire()

    def set(self) -> None:
        """Call it only once."""
        self.is_set = True
        self._until_set.release()

    def wait(self, seconds: float) -> bool:
        if self._until_set.acquire(timeout=max(0.0, seconds)):
            self._until_set.release()  # for any other thread that waits
        return self.is_set


class Call(Generic[_Answer]):
    """Runs a function in a new thread, because the driver may never return."""

    def __init__(self, function: Callable[[], _Answer], control: Control) -> None:
        self._clock = control.clock
        self._future = start_call(function)
        self._future.add_done_callback(lambda _: control.wake())

    @property
    def done(self) -> bool:
        return self._future.done()

    def join(self, seconds: float) -> bool:
        """Return whether the function ended within `seconds`."""
        return self._clock.wait(lambda left: bool(wait([self._future], left).done), seconds)

    def answer(self) -> _Answer:
        """Return what the function returned, or raise what it raised. It must be done."""
        return self._future.result(0)
