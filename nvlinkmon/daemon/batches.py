"""Hands on fast samples several at a time.

After each sleep the CPU's caches are cold, and the first sample takes several times as long to
track and format as those that follow it at once. The readings and their order stay the same.
"""

import threading

from nvlinkmon.common.clock import SYSTEM_CLOCK, Clock
from nvlinkmon.hardware.model import PcieTraffic
from nvlinkmon.sources.readings import Reading, Sample, Sink

_LONGEST_SECONDS = 0.25
"""The span of the samples in one batch."""
_FAST_INTERVAL = 0.05
"""Slower samples cost little, and people watch their lines come."""
_SHARE_OF_INTERVAL = 0.7
"""A sample and its batch run between two ticks, and must not make the next one late."""


class Batches:
    """Any thread may call it. Only traffic is held back: any other reading ends the batch."""

    def __init__(self, sink: Sink, interval: float, clock: Clock = SYSTEM_CLOCK) -> None:
        self._sink = sink
        self._clock = clock
        self._most_samples = int(_LONGEST_SECONDS / interval) if interval < _FAST_INTERVAL else 1
        self._most_seconds = _SHARE_OF_INTERVAL * interval
        self._lock = threading.Lock()
        self._held: list[Reading] = []
        self._samples = 0
        self._size = 1

    def take(self, reading: Reading) -> None:
        value = reading.value
        with self._lock:
            self._held.append(reading)
            self._samples += type(value) is Sample
            if type(value) is Sample and self._samples >= self._size:
                began = self._clock.now()
                self._hand_on()
                quick = self._clock.now() - began + value.seconds < self._most_seconds
                self._size = (
                    min(self._size + 1 + self._size // 2, self._most_samples)
                    if quick
                    else max(1, self._size - 1)
                )
            elif not (self._samples and type(value) in (Sample, PcieTraffic)):
                self._hand_on()

    def flush(self) -> None:
        with self._lock:
            self._hand_on()

    def _hand_on(self) -> None:
        held, self._held, self._samples = self._held, [], 0
        for reading in held:
            self._sink(reading)
