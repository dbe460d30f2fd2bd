"""Opens the driver, has its GPUs read, and closes it on request or when it fails."""

import math
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Any, TypeVar

from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.common.log import debug
from nvlinkmon.common.text import ranges
from nvlinkmon.hardware.selection import GpuSelection
from nvlinkmon.sampler.control import Call, Control, Stopped
from nvlinkmon.sampler.plan import SamplingPlan
from nvlinkmon.sampler.pollers import LOG_SECONDS, GpuPoller, XidPoller
from nvlinkmon.sampler.sums import link_interval
from nvlinkmon.sampler.watchdog import Watchdog
from nvlinkmon.sources import Source
from nvlinkmon.sources.kernel_log import KernelLog
from nvlinkmon.sources.readings import DriverDown, DriverUp, OfMachine, Reading, Sink

_Answer = TypeVar("_Answer")

_OPEN_SECONDS = 30.0
_RETRY_SECONDS = 5.0
_REOPEN_SECONDS = 10.0
_CLOSE_SECONDS = 1.0
_TIMING_SECONDS = 2.0
_FORBIDDEN = (
    "this process may not open any GPU.",
    "Give it read and write access to /dev/nvidia*.",
)
_SILENT = (f"the NVIDIA driver has not answered for {_OPEN_SECONDS:.0f} s.", "See `dmesg`.")
_RELEASED = "NVML is released. Send SIGUSR2 to open it again."
_STILL_HELD = "a driver call hangs, so NVML cannot be released until it ends."


class SilentDriverError(UnavailableError):
    """The driver did not open in time. The sink has been given the kernel log's errors."""


class Sampler:
    """Takes every time and every wait from the clock of its `Control`."""

    def __init__(self, source: Source, plan: SamplingPlan, control: Control) -> None:
        self.name = source.name
        self._source = source
        self._plan = plan
        self._control = control
        self._clock = control.clock
        self._sink: Sink = lambda _: None
        self._selection = GpuSelection(plan.gpus)
        self._started = False
        self._reopen_seconds = _REOPEN_SECONDS
        self._calls: list[Call[Any]] = []
        self._watchdog = Watchdog(plan, control, self._sink)

    def run(self, sink: Sink) -> None:
        """Sample until `control.stop()`. This thread only watches, and never calls the driver."""
        self._sink = sink
        with ExitStack() as stack, suppress(Stopped):
            kernel_log = KernelLog.open(self._plan.kernel_log)
            if kernel_log:
                stack.enter_context(closing(kernel_log))
            stack.callback(self._finish)
            while True:
                if self._control.released:
                    self._stay_released()
                else:
                    self._hold_driver(kernel_log)

    def _stay_released(self) -> None:
        self._call_driver(self._source.close)
        debug("The driver is released on request.")
        self._emit(DriverDown(_RELEASED, released=True))
        self._control.wait(lambda: not self._control.released, math.inf)

    def _hold_driver(self, kernel_log: KernelLog | None) -> None:
        control = self._control
        try:
            pollers = self._open(kernel_log)
        except UnavailableError as error:
            if not self._started and not self._plan.wait_for_driver:
                raise
            self._read_log(kernel_log)
            self._emit(DriverDown(str(error)))
            control.wait(lambda: control.released, _RETRY_SECONDS)
            return
        xid_poller = XidPoller(self._source, kernel_log)
        while True:
            self._watchdog.run(*self._select(pollers), xid_poller, self._reopen_seconds)
            if self._wait_for_calls():
                break
            debug("A call still hangs, so the driver stays open and the other GPUs are read.")
            self._watchdog.attach(pollers)
        # The driver leaks a descriptor at each close, so we back off while reopening is no help.
        helped = self._watchdog.any_gpu_answered
        self._reopen_seconds = _REOPEN_SECONDS if helped else 2 * self._reopen_seconds
        self._call_driver(self._source.close)

    def _wait_for_calls(self) -> bool:
        """Wait until no driver call runs. Return False if the release is called off before."""
        control, watchdog = self._control, self._watchdog
        if not control.wait(lambda: not watchdog.outstanding, _CLOSE_SECONDS):
            self._emit(DriverDown(_STILL_HELD))
            control.wait(lambda: not (watchdog.outstanding and control.released), math.inf)
        return not watchdog.outstanding

    def _call_driver(
        self, function: Callable[[], _Answer], kernel_log: KernelLog | None = None
    ) -> _Answer:
        """While the driver is silent, only `kernel_log` can show that a GPU has died."""
        call = Call(function, self._control)
        self._calls = [call]
        if not self._control.wait(lambda: call.done, _OPEN_SECONDS):
            self._read_log(kernel_log)
            if not self._started and not self._plan.wait_for_driver:
                raise SilentDriverError(*_SILENT)
            self._emit(DriverDown(" ".join(_SILENT)))
            while not self._control.wait(lambda: call.done, _RETRY_SECONDS):
                self._read_log(kernel_log)
        return call.answer()

    def _read_log(self, kernel_log: KernelLog | None) -> None:
        for error in kernel_log.errors(LOG_SECONDS) if kernel_log else ():
            self._emit(error)

    def _open(self, kernel_log: KernelLog | None) -> list[GpuPoller]:
        count = self._call_driver(self._source.open, kernel_log)
        pollers = [
            GpuPoller(self._source, index, self._plan, self._clock) for index in range(count)
        ]
        self._watchdog = Watchdog(self._plan, self._control, self._sink)
        self._watchdog.attach(pollers)
        if all(poller.forbidden for poller in pollers):
            # The driver stays open, because each close leaks a descriptor.
            raise UnavailableError(*_FORBIDDEN)
        return pollers

    def _select(self, pollers: list[GpuPoller]) -> tuple[list[GpuPoller], float]:
        """Announce that the driver is up. Return the GPUs to watch, and their links' interval."""
        gpus = [poller.gpu for poller in pollers]
        allowed = [poller.gpu for poller in pollers if not poller.forbidden]
        if self._plan.visible and not (self._plan.gpus or self._started):
            self._selection = GpuSelection(self._plan.visible.among(allowed))
        chosen = self._selection.among(allowed)
        watched = [pollers[gpu.index] for gpu in chosen]
        self._started = True
        others = tuple(gpu for gpu in gpus if gpu not in chosen)
        source, interval = self._source, self._link_interval(watched)
        debug(
            "The driver is open. Watched GPUs: %s. Other GPUs: %s. Interval: %g s.",
            ranges(gpu.index for gpu in chosen) or "none",
            ranges(gpu.index for gpu in others) or "none",
            interval,
        )
        forbidden = tuple(poller.index for poller in pollers if poller.forbidden)
        version = source.driver_version
        self._emit(DriverUp(source.name, version, interval, tuple(chosen), others, forbidden))
        return watched, interval

    def _link_interval(self, pollers: list[GpuPoller]) -> float:
        if not self._plan.sums:
            return self._plan.interval
        timings: list[float | None] = []
        call = Call(lambda: timings.extend(map(GpuPoller.time_traffic, pollers)), self._control)
        self._calls = [call]
        self._control.wait(lambda: call.done, _TIMING_SECONDS)
        known = sorted(filter(None, timings)) or [0.0]
        return link_interval(self._plan.interval, known[(len(known) - 1) // 2] * len(pollers))

    def _finish(self) -> None:
        calls = [*self._watchdog.outstanding, *self._calls]
        idle = all(call.join(_CLOSE_SECONDS) for call in calls)
        if not (idle and Call(self._source.close, self._control).join(_CLOSE_SECONDS)):
            debug("A driver call still hangs, so the driver is left open.")

    def _emit(self, value: OfMachine) -> None:
        self._sink(Reading(self._clock.now(), self._clock.wall(), None, value))
