"""What the sampler reads: each GPU's counters and states, and the machine's Xids."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from nvlinkmon.common.clock import Clock
from nvlinkmon.hardware.expected import up_links
from nvlinkmon.hardware.model import ByteCounts, Gpu, LinkState
from nvlinkmon.sampler.plan import SamplingPlan
from nvlinkmon.sources import GpuForbiddenError, GpuLostError, GpuReader, Source
from nvlinkmon.sources.cgroups import users_of
from nvlinkmon.sources.kernel_log import KernelLog
from nvlinkmon.sources.readings import OfGpu, OfMachine, PcieErrors, Users, Xids

_LOCK_SECONDS = 3600.0
LOG_SECONDS = 0.5
"""The longest that one reading of the kernel log may take. The next one gets the rest."""


class GpuPoller:
    """Reads one GPU. Every read holds `lock`, so a hung GPU never has two calls in the driver.

    `attach`, `probe`, `prime_pcie` and `time_traffic` take the lock, and `read_beside` has one of
    its own. For the other methods, the caller holds it.
    """

    device: GpuReader

    def __init__(self, source: Source, index: int, plan: SamplingPlan, clock: Clock) -> None:
        self.index = index
        self.gpu = Gpu(index)
        self.lock = threading.Lock()
        self._sums_lock = threading.Lock()
        self.live = self.forbidden = False
        self.fault: str | None = None
        self.stalled = False
        """Whether it is silent along with every other GPU, which is no fault of its own."""
        self._source = source
        self._plan = plan
        self._clock = clock
        self._states: Mapping[int, LinkState] = {}
        self._describe_again = False

    def attach(self) -> list[OfGpu]:
        """Open the GPU, at the start or after its loss, and return its first readings."""
        with self._locked():
            try:
                self.device = self._source.device(self.index)
            except GpuForbiddenError:
                self.forbidden = True
                raise
            return [*self.describe(), self.device.status(), *self.slow()]

    def probe(self) -> None:
        """Make one cheap call, to find out whether the GPU answers."""
        with self._locked():
            self.device.status()

    def prime_pcie(self) -> None:
        """Start the first span of PCIe traffic."""
        with self._locked():
            self.device.pcie_traffic()

    def time_traffic(self) -> float | None:
        """Return how long it takes to read every link, or None if the GPU does not answer."""
        if self.gpu.uuid and not self.lock.locked():
            with self._locked(), suppress(GpuLostError):
                start = self._clock.now()
                self.device.traffic()
                return self._clock.now() - start
        return None

    def read_beside(self, read: Callable[[GpuReader], ByteCounts | None]) -> ByteCounts | None:
        """Read from a second thread, while the sampler thread may be in another call."""
        if not self.live or not self._sums_lock.acquire(blocking=False):
            return None
        try:
            return read(self.device)
        except GpuLostError:  # The sampler thread will meet it too, and report it.
            return None
        finally:
            self._sums_lock.release()

    def describe(self) -> list[OfGpu]:
        self.gpu, self._states = self.device.describe(), {}
        return [self.gpu]

    def status(self) -> list[OfGpu]:
        status = self.device.status()
        before, self._states = self._states, status.states
        up = (number for number, state in status.states.items() if state.up)
        if before == status.states or set(up) == up_links(self.gpu):
            return [status]
        self._describe_again = True  # a link that has just come up may not answer all queries yet
        return [*self._users(), status, *self.describe()]

    def pcie(self) -> list[OfGpu]:
        traffic = self.device.pcie_traffic()
        return [traffic] if traffic else []

    def slow(self) -> list[OfGpu]:
        values: list[OfGpu] = [PcieErrors(self.device.pcie_errors()), self.device.condition()]
        values += self._users()
        if self._plan.thermals:
            values.append(self.device.thermals())
        if self._describe_again:
            self._describe_again = False
            values += self.describe()
        return values

    def _users(self) -> list[OfGpu]:
        if not self._plan.users:
            return []
        pids = self.device.processes()
        return [Users(None) if pids is None else users_of(pids)]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        while not self._clock.wait(partial(self.lock.acquire, True), _LOCK_SECONDS):
            pass  # an earlier call hangs, and may do so for ever
        try:
            yield
        finally:
            self.lock.release()


class XidPoller:
    """Reads the GPUs' Xids from the driver, and the kernel log.

    Each has a lock of its own, so that the log is still read while the driver hangs.
    """

    def __init__(self, source: Source, kernel_log: KernelLog | None) -> None:
        self.reads = ((threading.Lock(), self._read_log), (threading.Lock(), self._read_events))
        self._source = source
        self._kernel_log = kernel_log
        self._listening = False

    def _read_log(self) -> list[OfMachine]:
        return [*self._kernel_log.errors(LOG_SECONDS)] if self._kernel_log else []

    def _read_events(self) -> list[OfMachine]:
        xids = self._source.xids()
        if xids is None or (self._listening and not xids):
            return []
        self._listening = True
        return [Xids(tuple(xids))]
