"""The sampler and the monitor in this process, on a fake driver and in simulated time."""

import math
from collections import Counter
from dataclasses import replace

from nvlinkmon.daemon.monitor import Listeners, Monitor
from nvlinkmon.hardware.model import (
    RX,
    TX,
    Condition,
    LinkState,
    LinkStatus,
    PcieTraffic,
    Traffic,
)
from nvlinkmon.outputs.metrics import Exposition
from nvlinkmon.sampler import Control, Sampler, SamplingPlan
from nvlinkmon.sampler.control import Call
from nvlinkmon.sources import GpuLostError
from nvlinkmon.tracker import Tracker
from tests.doubles.clock import ThreadedClock
from tests.e2e.daemon import Metrics
from tests.unit.made_machines import switched

LINK_RATE, PCIE_RATE = 10**9, 2 * 10**9
OFF_THE_BUS = GpuLostError("it has fallen off the bus")


class FakeCallee:
    """Something in the driver whose calls can be slow, hang or fail."""

    def __init__(self, clock):
        self.clock = clock
        self.hang = False
        self.error = None
        self.latency = 0.0
        self.calls = Counter()
        self.outstanding = self.most_outstanding = 0

    def call(self, name):
        self.calls[name] += 1
        self.outstanding += 1
        self.most_outstanding = max(self.most_outstanding, self.outstanding)
        if self.latency:
            self.clock.sleep(self.latency)
        if self.hang:
            self.clock.wait(lambda _: not self.hang, math.inf)
        self.outstanding -= 1
        if self.error:
            raise self.error


class FakeGpu(FakeCallee):
    """Each link moves `LINK_RATE` bytes a second in each direction."""

    def __init__(self, clock, gpu):
        super().__init__(clock)
        self.gpu = gpu
        self.sums = FakeCallee(clock)
        """The sums have a thread of their own, and take no time."""
        self.states = {link.number: link.state for link in gpu.links}
        self.errors = {(number, name): 0 for number in self.states for name in ("crc", "replay")}
        self.counting_since = 0.0
        self.present_condition = Condition()
        self._keys = tuple((number, name) for name in (TX, RX) for number in self.states)
        self._pcie_read_at = None
        self._status_read_at = 0.0

    def set_state(self, state, *links):
        self.states |= dict.fromkeys(links, LinkState(state))

    def describe(self):
        self.call("describe")
        links = (replace(link, state=self.states[link.number]) for link in self.gpu.links)
        return replace(self.gpu, links=tuple(links))

    def traffic(self):
        self.call("traffic")
        now = self.clock.now()
        total = round((now - self.counting_since) * LINK_RATE)
        return Traffic(now, self._keys, [total] * len(self._keys), 1)

    def link_sums(self):
        self.sums.hang, self.sums.error = self.hang, self.error
        self.sums.call("link_sums")
        traffic = round(self.clock.now() * LINK_RATE * len(self.states))
        return (self.clock.now(), traffic, traffic)

    def pcie_counts(self):
        traffic = round(self.clock.now() * PCIE_RATE) % 2**32
        return (self.clock.now(), traffic, traffic)

    def status(self):
        self.call("status")
        # On a real clock, two readings never have the same time.
        self._status_read_at = max(self.clock.now(), self._status_read_at + 1e-6)
        return LinkStatus(self._status_read_at, dict(self.states), dict(self.errors))

    def pcie_traffic(self):
        self.call("pcie_traffic")
        before, self._pcie_read_at = self._pcie_read_at, self.clock.now()
        if before is None:
            return None
        seconds = self._pcie_read_at - before
        return PcieTraffic(seconds, seconds * PCIE_RATE, seconds * PCIE_RATE)

    def pcie_errors(self):
        self.call("pcie_errors")
        return {"replay": 0}

    def condition(self):
        self.call("condition")
        return self.present_condition

    def processes(self):
        self.call("processes")
        return []


class FakeDriver(FakeCallee):
    name = "nvml"
    driver_version = "580"

    def __init__(self, clock, gpus):
        super().__init__(clock)
        self.gpus = [FakeGpu(clock, gpu) for gpu in gpus]
        self.is_open = self.closed_under_a_call = False
        self.opened_at = []
        self.pending_xids = []
        """None stands for a driver that delivers no events."""

    def open(self):
        self.opened_at.append(self.clock.now())
        self.call("open")
        self.is_open = True
        return len(self.gpus)

    def device(self, index):
        self.gpus[index].call("device")
        return self.gpus[index]

    def xids(self):
        xids = self.pending_xids
        if xids:
            self.pending_xids = []
        return xids

    def close(self):
        self.closed_under_a_call |= any(gpu.outstanding for gpu in self.gpus)
        self.is_open = False


class Simulation:
    """A machine of three GPUs. Set it up, `start` the monitor, and let time pass with `run`."""

    def __init__(self):
        self.clock = ThreadedClock()
        self.driver = FakeDriver(self.clock, switched(3))
        self.gpus = list(self.driver.gpus)
        self.readings, self.events, self.reports, self.notices = [], [], [], []
        self.heartbeats = []
        self.control = Control(lambda: self.heartbeats.append(self.clock.now()), self.clock)
        self.running = None

    def start(self, seconds=2.1, **plan):
        """Start the sampler, and run it for `seconds`."""
        listeners = Listeners(
            self.events.append,
            self.reports.append,
            self.notices.append,
            reading=self.readings.append,
        )
        self.monitor = Monitor(Tracker(), listeners, clock=self.clock)
        self.sampler = Sampler(self.driver, SamplingPlan(**plan), self.control)
        self.running = Call(lambda: self.sampler.run(self.monitor.take), self.control)
        self.run(seconds)

    def run(self, seconds):
        self.clock.advance(seconds)

    def end(self):
        """Let every thread finish."""
        self.control.stop()
        for callee in (self.driver, *self.gpus, *(gpu.sums for gpu in self.gpus)):
            callee.hang, callee.latency = False, 0.0
        self.run(60)

    def values(self, kind):
        return [reading.value for reading in self.readings if isinstance(reading.value, kind)]

    def times(self, kind):
        return [reading.time for reading in self.readings if isinstance(reading.value, kind)]

    def codes(self):
        return [event.code for event in self.events]

    def link_rates(self):
        """What link 0 of each GPU sent, in the last report."""
        return [gpu.rates.get((0, TX)) for gpu in self.reports[-1].gpus]

    def metrics(self):
        return Metrics(Exposition(self.monitor.snapshot(), "nvml").render().decode())
