"""All that a profile adds up of one GPU."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from operator import lt
from typing import Any, Generic, TypeVar

from nvlinkmon.hardware.capacity import total_capacity
from nvlinkmon.hardware.expected import up_links
from nvlinkmon.hardware.model import (
    NORMAL_THROTTLING,
    RX,
    TX,
    ByteCounts,
    CounterKey,
    Gpu,
    Thermals,
    Traffic,
)
from nvlinkmon.health.observation import bytes_between
from nvlinkmon.profile.counter import ByteCounter
from nvlinkmon.profile.curve import Curve, Spans
from nvlinkmon.profile.document import GpuProfile, GpuTimeline, LinkBytes
from nvlinkmon.profile.flow import FlowFigures
from nvlinkmon.profile.pcie import PcieCounter
from nvlinkmon.profile.timeline import Steps
from nvlinkmon.sources.readings import Users

_Counter = TypeVar("_Counter", bound=ByteCounter | PcieCounter)

_MOST_PROCESSES = 100


class Flow(Generic[_Counter]):
    """One path of one GPU."""

    def __init__(self, path: str, counter: _Counter) -> None:
        self.path = path
        self.counter = counter
        self.figures = FlowFigures()
        self.steps = Steps()

    def restart(self) -> None:
        self.figures, self.steps = FlowFigures(), Steps()

    def advance(self, until: float, start: float, end: float) -> Iterator[tuple[Curve, Curve]]:
        """Add up the readings until that time.

        Yield each curve of the job as it was counted, and as the links can have carried it.
        """
        for whole in self.counter.take(until):
            if counted := whole.within(start, end, self.counter.lag):
                curve, spans = counted, Spans.of(counted)
                capacity = self.counter.capacity
                if capacity and spans.may_exceed(capacity):
                    curve = counted.limited_to(capacity)
                    spans = Spans.of(curve)
                usual_span = (whole.times[-1] - whole.times[0]) / (len(whole.times) - 1)
                self.figures.add(curve, spans, max(usual_span, self.counter.refresh_seconds))
                self.steps.add(curve, start)
                yield counted, curve


class LinkTotals:
    """The bytes of each link. They are added up every few seconds, and not for each reading."""

    def __init__(self) -> None:
        self.moved: Counter[CounterKey] = Counter()
        self.seconds = 0.0
        self.spans = 0
        self._first: Traffic | None = None
        self._last: Traffic | None = None
        self._pending = 0

    def add(self, traffic: Traffic) -> None:
        if self._last and traffic.time <= self._last.time:
            return
        self._pending += self._first is not None
        self._first, self._last = self._first or traffic, traffic

    def settle(self) -> None:
        """A span in which a counter restarted is left out for all links, so that they compare."""
        first, last = self._first, self._last
        if first and last and not any(map(lt, last.values, first.values)):
            self.moved.update(bytes_between(first, last))
            self.seconds += last.time - first.time
            self.spans += self._pending
        self._first, self._pending = last, 0

    def cut(self) -> None:
        self.settle()
        self._first = self._last = None


class Heat:
    def __init__(self) -> None:
        self.celsius: int | None = None
        self.reasons: Counter[str] = Counter()
        self._watts = 0.0
        self._power_readings = self._clock_readings = self._throttled = 0

    def add(self, thermals: Thermals) -> None:
        if thermals.celsius is not None:
            self.celsius = max(thermals.celsius, self.celsius or thermals.celsius)
        if thermals.watts is not None:
            self._watts += thermals.watts
            self._power_readings += 1
        if thermals.throttled_by is not None:
            self._clock_readings += 1
            self._throttled += not NORMAL_THROTTLING.issuperset(thermals.throttled_by)
            self.reasons.update(thermals.throttled_by)

    def fields(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"max_celsius": self.celsius}
        if self._power_readings:
            fields["mean_watts"] = round(self._watts / self._power_readings, 1)
        if self._clock_readings:
            fields["throttled_share"] = round(self._throttled / self._clock_readings, 4)
            fields["throttled_by"] = tuple(sorted(self.reasons))
        return fields


class GpuAccount:
    def __init__(self, gpu: Gpu) -> None:
        self.nvlink = Flow("NVLink", ByteCounter(may_lag=True))
        self.pcie = Flow("PCIe", PcieCounter())
        self.links = LinkTotals()
        self.heat = Heat()
        self.gpu = gpu
        self.always_up = up_links(gpu)
        self.payload = True
        self.in_use = False
        """Whether it had a process that may be the job's."""
        self.unplaced_readings = 0
        """How often it had processes that could not be told to be the job's or not."""
        self._strangers: set[int] | None = None
        self.has_sums = False
        self._keys: Sequence[CounterKey] = ()
        self._masks: list[list[bool]] = []
        self.describe(gpu)

    def describe(self, gpu: Gpu) -> None:
        if gpu.uuid:  # One that does not answer has only its index.
            self.always_up = self.always_up & up_links(gpu) if self.gpu.uuid else up_links(gpu)
            self.gpu = gpu
            capacity = total_capacity(link for link in gpu.links if link.state.up)
            counter = self.nvlink.counter
            counter.capacity = max(capacity or 0, counter.capacity or 0) or None

    def use_sums(self) -> Callable[[ByteCounts], None]:
        """Return what takes the driver's own sums, in place of those from single links."""
        self.has_sums = True
        self.nvlink.counter.cut()
        return self.nvlink.counter.series.add

    def add_traffic(self, traffic: Traffic) -> None:
        time, keys, values, unit, self.payload = traffic
        if keys != self._keys:
            self._use_counters(keys)
        self.links.add(traffic)
        if self._masks and not self.has_sums:
            tx, rx = self._masks
            sent, received = sum(compress(values, tx)), sum(compress(values, rx))
            self.nvlink.counter.series.add((time, sent * unit, received * unit))

    def add_users(self, users: Users) -> None:
        self.in_use |= bool(set(users.pids or ()).difference(users.strangers or ()))
        if users.strangers is None:
            self.unplaced_readings += bool(users.pids)
        elif len(self._strangers or ()) < _MOST_PROCESSES:
            self._strangers = {*(self._strangers or ()), *users.strangers}

    def restart(self) -> None:
        """Forget the figures from before the job."""
        self.nvlink.restart()
        self.pcie.restart()
        self.heat = Heat()

    def cut(self) -> None:
        """Nothing is known from the last reading to the next, as when the GPU was lost."""
        self.nvlink.counter.cut()
        self.pcie.counter.cut()
        self.links.cut()

    def profile(self) -> GpuProfile:
        gpu, links = self.gpu, self.links
        unsure = self.unplaced_readings > 1 and not self._strangers
        others = None if unsure or self._strangers is None else tuple(sorted(self._strangers))
        spacing = round(links.seconds / links.spans, 6) if links.spans and links.moved else None
        return GpuProfile(
            index=gpu.index,
            uuid=gpu.uuid,
            name=gpu.name,
            links_up=len(up_links(gpu)) if gpu.uuid else None,
            **self.nvlink.figures.fields("", self.nvlink.counter.capacity),
            **self.pcie.figures.fields("pcie_", None),
            **self.heat.fields(),
            other_processes=others,
            link_resolution_seconds=spacing,
            links=self._link_bytes(),
        )

    def timeline(self, seconds: float) -> GpuTimeline:
        rates = (*self.nvlink.steps.rates(seconds), *self.pcie.steps.rates(seconds))
        return GpuTimeline(self.gpu.index, *rates)

    def _use_counters(self, keys: Sequence[CounterKey]) -> None:
        """A sum that lacks a link which is up would mislead, so then there is none."""
        self.links.cut()
        if not self.has_sums:
            self.nvlink.counter.cut()
        whole = keys and all((n, way) in keys for n in up_links(self.gpu) for way in (TX, RX))
        self._masks = [[name == way for _, name in keys] for way in (TX, RX)] if whole else []
        self._keys = keys

    def _link_bytes(self) -> tuple[LinkBytes, ...]:
        """Links are read a little before and after the job. Their shares divide the job's total."""
        moved, figures = self.links.moved, self.nvlink.figures
        scales = {}
        for direction, total in ((TX, figures.tx), (RX, figures.rx)):
            counted = sum(size for (_, way), size in moved.items() if way == direction)
            scales[direction] = (
                total / counted if counted and figures.seconds and self._masks else 1
            )
        sizes = {key: round(size * scales[key[1]]) for key, size in moved.items()}
        numbers = up_links(self.gpu) | {number for (number, _), size in moved.items() if size}
        return tuple(LinkBytes(n, sizes.get((n, TX)), sizes.get((n, RX))) for n in sorted(numbers))
