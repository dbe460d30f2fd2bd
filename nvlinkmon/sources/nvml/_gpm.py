"""PCIe traffic from GPU performance monitoring (Hopper and later).

A sample is a snapshot that the GPU renews every 100 ms. The alternatives do not suit a monitor:
fields 197 and 198 wrap in under 0.1 s at full speed, so only a profile polls them, and
nvmlDeviceGetPcieThroughput blocks for 20 ms and sees only those 20 ms.
"""

import math
import time
from contextlib import suppress

import pynvml

from nvlinkmon.hardware.model import PcieTraffic
from nvlinkmon.sources import PCIE_MIN_SECONDS
from nvlinkmon.sources.nvml._calls import ask

_METRICS = (pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC, pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC)
_MIB = 2**20


def gpm_supported(handle: object) -> bool:
    support = ask(pynvml.nvmlGpmQueryDeviceSupport, handle)
    return support is not None and bool(support.isSupportedDevice)


class PcieMeter:
    def __init__(self, handle: object) -> None:
        count = 2 if gpm_supported(handle) else 0
        self._samples = [ask(pynvml.nvmlGpmSampleAlloc) for _ in range(count)]
        self._sampled_at: float | None = None
        self._request = pynvml.c_nvmlGpmMetricsGet_t(
            version=pynvml.NVML_GPM_METRICS_GET_VERSION, numMetrics=len(_METRICS)
        )
        self._answers = self._request.metrics[: len(_METRICS)]
        for answer, metric in zip(self._answers, _METRICS, strict=True):
            answer.metricId = metric

    def read(self, handle: object) -> PcieTraffic | None:
        if not self._samples or not all(self._samples):
            return None
        before = self._sampled_at
        if before is not None and time.monotonic() - before < PCIE_MIN_SECONDS:
            return None
        self._samples.reverse()
        self._sampled_at = None
        if ask(pynvml.nvmlGpmSampleGet, handle, self._samples[1]) is None:
            return None
        self._sampled_at = time.monotonic()
        if before is None:
            return None
        self._request.sample1, self._request.sample2 = self._samples
        if ask(pynvml.nvmlGpmMetricsGet, self._request) is None:
            return None
        tx, rx = (math.nan if answer.nvmlReturn else answer.value for answer in self._answers)
        if not math.isfinite(tx + rx):
            return None
        seconds = self._sampled_at - before
        return PcieTraffic(seconds, tx * _MIB * seconds, rx * _MIB * seconds)

    def close(self) -> None:
        for sample in filter(None, self._samples):
            with suppress(pynvml.NVMLError):
                pynvml.nvmlGpmSampleFree(sample)
        self._samples = []
