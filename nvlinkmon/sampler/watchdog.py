"""Keeps a thread sampling the GPUs that answer, and takes back the others when they recover."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from nvlinkmon.common.clock import AwakeTimer
from nvlinkmon.common.log import debug
from nvlinkmon.sampler.control import PAUSE_SECONDS, Call, Control
from nvlinkmon.sampler.plan import SamplingPlan
from nvlinkmon.sampler.pollers import GpuPoller, XidPoller
from nvlinkmon.sampler.sums import SumsThread
from nvlinkmon.sampler.thread import SamplerThread
from nvlinkmon.sampler.timetable import PCIE_SECONDS, Timetable
from nvlinkmon.sources import GpuLostError
from nvlinkmon.sources.readings import HUNG, Lost, OfGpu, Reading, Sink

_Answer = TypeVar("_Answer")

# A hang is reported within five seconds. The GPU's next call comes within one second, and the next
# check of the thread within another. The thread then gets _HANG_SECONDS, and the probe of each GPU
# gets _PROBE_SECONDS. The rest is for the GPUs that show whether the whole driver has stalled.
_CHECK_SECONDS = 1.0
_HANG_SECONDS = 1.5
_PROBE_SECONDS = 1.0
_ATTACH_SECONDS = 4.0
_RETRY_SECONDS = 2.0
_WITNESS_GAP_SECONDS = 0.15
_WITNESS_ROUNDS = 3
_RECOVERY_SECONDS = 10.0
"""After a stall, how long a GPU may stay silent once another answers."""


class Watchdog:
    """Lives from one opening of the driver until the driver closes."""

    def __init__(self, plan: SamplingPlan, control: Control, sink: Sink) -> None:
        self.any_gpu_answered = False
        self._plan = plan
        self._control = control
        self._clock = control.clock
        self._sink = sink
        self._calls: list[Call[Any]] = []
        self._attaching: dict[GpuPoller, Call[list[OfGpu]]] = {}
        self._retry_at = 0.0
        self._machine: list[GpuPoller] = []
        self._witnessing: dict[GpuPoller, Call[None]] = {}
        self._recovering: AwakeTimer | None = None

    @property
    def outstanding(self) -> list[Call[Any]]:
        """The calls that still run. The driver must stay open while there are any."""
        return [call for call in self._calls if not call.done]

    def attach(self, pollers: Sequence[GpuPoller]) -> None:
        """Open all GPUs at once.

        A cold driver takes seconds for each GPU, so the time limit restarts whenever one answers.
        """
        calls, self._machine = [], list(pollers)
        for poller in pollers:
            poller.live = False
            if poller not in self._attaching:
                self._attaching[poller] = self._call(poller.attach)
                calls.append(self._attaching[poller])
        while waiting := [call for call in calls if not call.done]:
            if not self._control.wait(lambda: any(call.done for call in waiting), _ATTACH_SECONDS):
                break

    def run(
        self,
        pollers: Sequence[GpuPoller],
        link_interval: float,
        xid_poller: XidPoller,
        reopen_seconds: float,
    ) -> None:
        """Sample until the driver is released, or no GPU has answered for `reopen_seconds`."""
        self._attaching = {poller: self._attaching[poller] for poller in pollers}
        self._collect_attached()
        self._report_lost([poller for poller in pollers if not poller.live], self._attaching)
        start = self._clock.now()
        if link_interval < PCIE_SECONDS:
            # PCIe is read less often than the links, and the first lines should show it too.
            self._call_all(pollers, GpuPoller.prime_pcie)
            start = self._clock.now() + PCIE_SECONDS
        timetable = Timetable(pollers, replace(self._plan, interval=link_interval), start)
        while True:
            thread = SamplerThread(pollers, xid_poller, timetable, self._sink, self._clock)
            running = [self._call(thread.run)]
            if self._plan.sums:
                sums = SumsThread(pollers, self._plan.interval, link_interval, self._clock)
                if sums.has_work:
                    running.append(self._call(partial(sums.run, self._sink, thread.cancelled)))
            try:
                if not self._watch(thread, running, pollers, reopen_seconds):
                    return
            finally:
                thread.cancelled.set()
            self._call_all(pollers, GpuPoller.probe)

    def _watch(
        self,
        thread: SamplerThread,
        running: list[Call[None]],
        pollers: Sequence[GpuPoller],
        reopen_seconds: float,
    ) -> bool:
        """Return True if the thread hangs or meets a lost GPU, and False to close the driver."""
        timer = AwakeTimer(self._clock, _CHECK_SECONDS)
        steps, progressed_at, any_live_at = -1, 0.0, 0.0
        while not any(call.done for call in running):
            stalled = timer.seconds - progressed_at
            if stalled >= _HANG_SECONDS:
                debug("Sampling has stalled for %.1f s, so each GPU is probed.", stalled)
                return True
            if self._control.released:
                return False
            self._control.pause(PAUSE_SECONDS if stalled else _CHECK_SECONDS)
            if self._control.round_wanted:
                self._control.round_wanted, thread.round_wanted = False, True
            now = timer.advance()
            if thread.asleep or thread.steps != steps:
                steps, progressed_at = thread.steps, now
            self._collect_attached()
            if any(poller.live for poller in pollers):
                any_live_at = now
            elif now - any_live_at >= reopen_seconds and self.outstanding == running:
                debug("No GPU has answered for %g s, so the driver is reopened.", reopen_seconds)
                return False
            self._retry(pollers)
            self._end_stall(pollers)
        for call in running:
            if call.done:
                call.answer()  # raises if the thread ended on a bug
        return True

    def _call_all(self, pollers: Sequence[GpuPoller], method: Callable[[GpuPoller], None]) -> None:
        """Call every live GPU, and report those that fail or do not answer in time.

        The calls run at once, so that a hung driver costs one timeout, and not one for each GPU.
        """
        calls = {poller: self._call(partial(method, poller)) for poller in pollers if poller.live}
        self._control.wait(lambda: all(call.done for call in calls.values()), _PROBE_SECONDS)
        for poller, call in calls.items():
            if call.done:
                self._answer(poller, call)
        silent = {poller: call for poller, call in calls.items() if not call.done}
        self._report_lost([poller for poller in calls if poller.fault or poller in silent], silent)

    def _report_lost(
        self, pollers: Sequence[GpuPoller], calls: Mapping[GpuPoller, Call[Any]]
    ) -> None:
        """Those without a fault are silent, and `calls` has the call that each has not answered."""
        silent = [poller for poller in pollers if not poller.fault]
        self._announce([poller for poller in pollers if poller.fault], stalled=False)
        if silent and self._others_answer(pollers):
            self._announce([poller for poller in silent if not calls[poller].done], stalled=False)
            # The rest have answered meanwhile, so they only met the end of a stall.
            silent = [poller for poller in silent if not poller.fault]
        self._announce(silent, stalled=True)

    def _announce(self, pollers: Sequence[GpuPoller], *, stalled: bool) -> None:
        for poller in pollers:
            poller.live, poller.fault, poller.stalled = False, poller.fault or HUNG, stalled
            state = "has stalled with the driver" if stalled else "counts as lost"
            debug("GPU %d %s, and will be retried: %s.", poller.index, state, poller.fault)
        if pollers:
            reasons = {poller.index: str(poller.fault) for poller in pollers}
            self._emit(None, Lost(reasons, stalled))
            self._retry_at = self._clock.now() + _RETRY_SECONDS

    def _others_answer(self, silent: Collection[GpuPoller]) -> bool:
        """Return whether some other GPU, watched or not, answers now and keeps answering."""
        others = [
            poller
            for poller in self._machine
            if poller.gpu.uuid and not poller.fault and poller not in silent
        ]
        for _ in range(_WITNESS_ROUNDS):
            self._witnessing = {p: call for p, call in self._witnessing.items() if not call.done}
            calls = {p: self._call(p.probe) for p in others if p not in self._witnessing}
            self._witnessing |= calls
            if not calls or not self._any_returns(calls.values()):
                return False
            self._control.wait(lambda: False, _WITNESS_GAP_SECONDS)
        return True

    def _any_returns(self, calls: Collection[Call[None]]) -> bool:
        return self._control.wait(lambda: any(call.done for call in calls), _PROBE_SECONDS)

    def _end_stall(self, pollers: Sequence[GpuPoller]) -> None:
        """A GPU that stays silent after the others have come back is lost after all."""
        stalled = [poller for poller in pollers if poller.stalled]
        if not stalled or not self._others_answer(stalled):
            self._recovering = None
        elif self._recovering is None:
            self._recovering = AwakeTimer(self._clock, 2 * _CHECK_SECONDS)
        elif self._recovering.advance() >= _RECOVERY_SECONDS:
            self._collect_attached()
            self._announce([poller for poller in stalled if poller.stalled], stalled=False)

    def _retry(self, pollers: Sequence[GpuPoller]) -> None:
        if self._clock.now() >= self._retry_at:
            self._retry_at = self._clock.now() + _RETRY_SECONDS
            for poller in pollers:
                if not poller.live and poller not in self._attaching:
                    self._attaching[poller] = self._call(poller.attach)

    def _collect_attached(self) -> None:
        """Hand on the first readings of each GPU that has opened, and let it be sampled."""
        for poller in [poller for poller, call in self._attaching.items() if call.done]:
            values = self._answer(poller, self._attaching.pop(poller))
            if values:
                if poller.fault:
                    debug("GPU %d answers again, and is sampled from now on.", poller.index)
                for value in values:
                    self._emit(poller.index, value)
                poller.fault, poller.live, poller.stalled = None, True, False
                self.any_gpu_answered = True
            elif poller.stalled:
                self._announce([poller], stalled=False)

    def _answer(self, poller: GpuPoller, call: Call[_Answer]) -> _Answer | None:
        try:
            return call.answer()
        except GpuLostError as error:
            poller.fault = str(error)
            return None

    def _call(self, function: Callable[[], _Answer]) -> Call[_Answer]:
        call = Call(function, self._control)
        self._calls = [*self.outstanding, call]
        return call

    def _emit(self, gpu: int | None, value: OfGpu | Lost) -> None:
        self._sink(Reading(self._clock.now(), self._clock.wall(), gpu, value))
