"""The sampler thread: traffic on each tick, and everything else in the time between."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from nvlinkmon.common.clock import Clock
from nvlinkmon.sampler.control import Flag
from nvlinkmon.sampler.pollers import GpuPoller, XidPoller
from nvlinkmon.sampler.schedule import TaskQueue
from nvlinkmon.sampler.timetable import Timetable
from nvlinkmon.sources import GpuLostError
from nvlinkmon.sources.readings import OfGpu, OfMachine, Reading, Sample, Sink

_Answer = TypeVar("_Answer")


class _Cancelled(Exception):
    """Unwinds the thread when it is cancelled or meets a lost GPU."""


class SamplerThread:
    """Runs until it is cancelled or a GPU is lost. The watchdog replaces a thread that hangs."""

    def __init__(
        self,
        pollers: Sequence[GpuPoller],
        xid_poller: XidPoller,
        timetable: Timetable,
        sink: Sink,
        clock: Clock,
    ) -> None:
        self.steps = 0
        """Rises with each driver call and each sleep. The watchdog takes that for progress."""
        self.asleep = False
        self.round_wanted = False
        self._pollers = pollers
        self._xid_poller = xid_poller
        self._ticks = timetable.samples
        self._sink = sink
        self._clock = clock
        self.cancelled = Flag()
        self._missed = 0
        self._sampled = False
        self._tasks: TaskQueue[Callable[[], None]] = TaskQueue()
        for poller, read, ticks in timetable.readings:
            self._tasks.add(partial(self._read, poller, read), ticks)
        self._tasks.add(self._read_xids, timetable.xids)

    def run(self) -> None:
        ticks, tasks = self._ticks, self._tasks
        with suppress(_Cancelled):
            while not self.cancelled.is_set:
                now = self._clock.now()
                if self.round_wanted:
                    self._read_round()
                elif now >= ticks.due:
                    self._sample(now)
                elif not self._run_task(ticks.due):
                    wake = min(ticks.due, tasks.due) if tasks.due > now else ticks.due
                    self.asleep = True
                    self._clock.wait(self.cancelled.wait, wake - now)
                    self.steps += 1
                    self.asleep = False

    def _sample(self, now: float) -> None:
        self.steps += 1
        wall = self._clock.wall()
        missed, self._missed = self._missed, self._ticks.take(now)
        traffic = {
            poller.index: self._ask(poller, poller.device.traffic)
            for poller in self._pollers
            if poller.live
        }
        seconds = self._clock.now() - now
        # The tasks that are due now run first, so that a report includes them. Each runs at most
        # once here, so that a driver that is too slow for the tasks still gives samples.
        deadline = self._ticks.due if self._sampled else math.inf
        while self._tasks.due <= now + seconds and self._run_task(deadline):
            pass
        self._sampled = True
        self._sink(Reading(now, wall, None, Sample(traffic, seconds, missed)))

    def _read_round(self) -> None:
        self.round_wanted = False
        for read in (GpuPoller.status, GpuPoller.slow):
            for poller in self._pollers:
                self._read(poller, read)
        self._read_xids()

    def _run_task(self, deadline: float) -> bool:
        began = self._clock.now()
        job = self._tasks.ready(began, deadline)
        if job:
            job()
            self._tasks.done(began, self._clock.now())
        return job is not None

    def _read(self, poller: GpuPoller, read: Callable[[GpuPoller], list[OfGpu]]) -> None:
        if poller.live:
            for value in self._ask(poller, partial(read, poller)):
                self._sink(self._stamp(poller.index, value))

    def _read_xids(self) -> None:
        for lock, read in self._xid_poller.reads:
            if lock.acquire(blocking=False):  # a thread that hangs may hold it
                try:
                    self.steps += 1
                    values = read()
                finally:
                    lock.release()
                for value in values:
                    self._sink(self._stamp(None, value))
                if self.cancelled.is_set:
                    raise _Cancelled

    def _stamp(self, gpu: int | None, value: OfGpu | OfMachine) -> Reading:
        return Reading(self._clock.now(), self._clock.wall(), gpu, value)

    def _ask(self, poller: GpuPoller, read: Callable[[], _Answer]) -> _Answer:
        self.steps += 1
        try:
            with poller.lock:
                answer = read()
        except GpuLostError as error:
            poller.fault = str(error)
            raise _Cancelled from None
        if self.cancelled.is_set:
            raise _Cancelled
        return answer
