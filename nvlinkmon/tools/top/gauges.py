"""What the live view takes straight from the readings, because the tracker does not keep it."""

import statistics
from collections import defaultdict, deque
from itertools import pairwise

from nvlinkmon.hardware.model import NORMAL_THROTTLING, PcieTraffic, Thermals
from nvlinkmon.sources.readings import DriverDown, DriverUp, Gap, Lost, Reading, Sample
from nvlinkmon.tracker.snapshot import Flow
from nvlinkmon.tracker.traffic import Peak

_TIMES_KEPT = 16
_LEAST_PEAK_SECONDS = 0.1  # The tracker joins samples that come faster.


class GpuGauges:
    def __init__(self) -> None:
        self.thermals = Thermals(None, None, None, None)
        self._pcie_peaks = Peak(), Peak()

    def add_pcie(self, time: float, span: PcieTraffic) -> None:
        for peak, moved in zip(self._pcie_peaks, (span.tx, span.rx), strict=True):
            peak.add(time, moved / span.seconds if span.seconds > 0 else None)

    @property
    def pcie_peak(self) -> Flow:
        return Flow(*(peak.value for peak in self._pcie_peaks))

    @property
    def throttling(self) -> str:
        """The abnormal reasons why the GPU is slowed, in words. Empty if none is known."""
        reasons = sorted(set(self.thermals.throttled_by or ()) - NORMAL_THROTTLING)
        return ", ".join(reasons).replace("_", " ")


class Gauges:
    def __init__(self) -> None:
        self.gpus: dict[int, GpuGauges] = defaultdict(GpuGauges)
        self._sample_times: deque[float] = deque(maxlen=_TIMES_KEPT)
        self._pcie_spans: deque[float] = deque(maxlen=_TIMES_KEPT)

    def take(self, reading: Reading) -> None:
        value = reading.value
        if isinstance(value, Sample):
            self._sample_times.append(reading.time)
        elif isinstance(value, DriverUp | DriverDown | Gap):
            self.gpus.clear()
            self._sample_times.clear()
            self._pcie_spans.clear()
        elif isinstance(value, Lost):
            for index in value.reasons:
                self.gpus.pop(index, None)
        elif isinstance(value, Thermals) and reading.gpu is not None:
            self.gpus[reading.gpu].thermals = value
        elif isinstance(value, PcieTraffic) and reading.gpu is not None:
            self.gpus[reading.gpu].add_pcie(reading.time, value)
            self._pcie_spans.append(value.seconds)

    @property
    def peak_seconds(self) -> float | None:
        """The time that a peak of NVLink averages. A slow driver or a recording lengthens it."""
        gaps = [after - before for before, after in pairwise(self._sample_times) if after > before]
        return max(_LEAST_PEAK_SECONDS, statistics.median(gaps)) if gaps else None

    @property
    def pcie_peak_seconds(self) -> float | None:
        return statistics.median(self._pcie_spans) if self._pcie_spans else None
