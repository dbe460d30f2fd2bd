"""A made-up, healthy machine: eight GPUs on four switches, with traffic that comes in waves."""

import math
import time

from nvlinkmon.hardware.model import (
    RX,
    TX,
    Condition,
    Fabric,
    Gpu,
    Link,
    LinkState,
    LinkStatus,
    PartNumbers,
    PcieTraffic,
    Thermals,
    Traffic,
    Xid,
)

_GPUS, _LINKS, _SWITCHES = 8, 18, 4
_CAPACITY = 25e9
_WAVE_SECONDS = 20.0
_KEYS = tuple((number, direction) for direction in (TX, RX) for number in range(_LINKS))
_ERRORS = ("replay", "recovery", "crc")


class DemoDevice:
    def __init__(self, index: int) -> None:
        self._index = index
        self._pcie_read_at: float | None = None

    def describe(self) -> Gpu:
        links = tuple(
            Link(n, LinkState.ACTIVE, "4.0", _CAPACITY, "switch", _bus_id(5 + n % _SWITCHES))
            for n in range(_LINKS)
        )
        uuid = f"GPU-{self._index:x}0000000-0000-0000-0000-00000000de30"
        return Gpu(self._index, uuid, "Demo GPU (made up)", _bus_id(24 + self._index), links=links)

    def traffic(self) -> Traffic:
        now = time.monotonic()
        busy = {TX: self._busy_seconds(now), RX: self._busy_seconds(now + 1)}
        values = [
            int(busy[direction] * _CAPACITY * (1 - number % 5 / 100)) for number, direction in _KEYS
        ]
        return Traffic(now, _KEYS, values, unit=1)

    def link_sums(self) -> None:
        return None

    def pcie_counts(self) -> None:
        return None

    def status(self) -> LinkStatus:
        states = dict.fromkeys(range(_LINKS), LinkState.ACTIVE)
        return LinkStatus(time.monotonic(), states, {(n, e): 0 for n in states for e in _ERRORS})

    def pcie_traffic(self) -> PcieTraffic | None:
        before, self._pcie_read_at = self._pcie_read_at, time.monotonic()
        if before is None:
            return None
        busy = self._busy_seconds(self._pcie_read_at) - self._busy_seconds(before)
        return PcieTraffic(self._pcie_read_at - before, busy * 1e9, busy * 6e9)

    def pcie_errors(self) -> dict[str, int]:
        return {"replay": 0, "recovery": 0}

    def condition(self) -> Condition:
        return Condition(Fabric("completed"), recovery_action="none")

    def thermals(self) -> Thermals:
        now = time.monotonic()
        load = self._busy_seconds(now) - self._busy_seconds(now - 1)
        return Thermals(round(40 + 30 * load), round(120 + 560 * load), 700, ())

    def part_numbers(self) -> PartNumbers:
        return PartNumbers()

    def processes(self) -> list[int]:
        return []

    def _busy_seconds(self, now: float) -> float:
        """The integral of a load that swings between 5% and 85%."""
        angle = math.tau * (now / _WAVE_SECONDS + self._index / _GPUS)
        return 0.45 * now + 0.4 * (1 + math.sin(angle)) * _WAVE_SECONDS / math.tau


class DemoSource:
    name = "demo"
    driver_version: str | None = "demo"

    def open(self) -> int:
        return _GPUS

    def device(self, index: int) -> DemoDevice:
        return DemoDevice(index)

    def xids(self) -> list[Xid]:
        return []

    def close(self) -> None:
        pass


def _bus_id(bus: int) -> str:
    return f"00000000:{bus:02X}:00.0"
