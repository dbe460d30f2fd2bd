"""What one GPU moved by one path: its totals, peaks and bursts."""

import math
from collections.abc import Sequence
from itertools import compress
from operator import sub, truediv
from typing import Any

from nvlinkmon.health.criteria import BUSY_BYTES_PER_SECOND
from nvlinkmon.profile.curve import Curve, Spans

_PEAK_SECONDS = 0.019
"""The least time that a peak lasts. Over 10 ms, the error in a reading's time would add to it."""


class FlowFigures:
    def __init__(self) -> None:
        self.seconds = self.tx = self.rx = self._spans = 0.0
        self._bursts = 0
        self._peak_tx = self._peak_rx = 0.0
        self._busy_seconds = self._busy_tx = self._busy_rx = 0.0
        self._last_busy = b"\0"

    def add(self, curve: Curve, spans: Spans, usual_span: float) -> None:
        """`usual_span` is the time between readings. A job's edges can cut a span shorter."""
        seconds, tx, rx = spans
        self.seconds += curve.times[-1] - curve.times[0]
        self.tx += curve.tx[-1] - curve.tx[0]
        self.rx += curve.rx[-1] - curve.rx[0]
        self._spans += (curve.times[-1] - curve.times[0]) / usual_span

        rate = BUSY_BYTES_PER_SECOND
        busy = bytes(
            [
                sent >= span * rate or received >= span * rate
                for span, sent, received in zip(*spans, strict=True)
            ]
        )
        self._bursts += (self._last_busy + busy).count(b"\0\1")
        self._last_busy = busy[-1:]
        self._busy_seconds += sum(compress(seconds, busy))
        self._busy_tx += sum(compress(tx, busy))
        self._busy_rx += sum(compress(rx, busy))

        width = min(math.ceil(_PEAK_SECONDS / usual_span), len(seconds))
        windows = list(map(sub, curve.times[width:], curve.times))
        for edge in (0, -1):
            windows[edge] = max(windows[edge], _PEAK_SECONDS, usual_span)
        self._peak_tx = max(self._peak_tx, _highest(curve.tx, width, windows))
        self._peak_rx = max(self._peak_rx, _highest(curve.rx, width, windows))

    def fields(self, prefix: str, capacity: float | None) -> dict[str, Any]:
        """Return the fields of a `GpuProfile`. There are none if nothing was measured."""
        if not self.seconds:
            return {}
        figures: dict[str, float | None] = {}
        directions = {"tx": (self.tx, self._peak_tx), "rx": (self.rx, self._peak_rx)}
        for direction, (total, peak) in directions.items():
            mean = total / self.seconds
            figures[f"{direction}_bytes"] = round(total)
            figures[f"mean_{direction}_bytes_per_second"] = round(mean)
            # A count that came late can make a rate seem higher than the links allow.
            peak = max(mean, min(peak, capacity or math.inf))
            figures[f"peak_{direction}_bytes_per_second"] = round(peak)
        in_bursts = max(self._busy_tx, self._busy_rx)
        figures |= {
            "busy_share": round(min(1.0, self._busy_seconds / self.seconds), 4),
            "bursts": self._bursts,
            "bytes_per_burst": round(in_bursts / self._bursts) if self._bursts else None,
            "resolution_seconds": round(self.seconds / self._spans, 6),
        }
        return {prefix + name: figure for name, figure in figures.items()}


def _highest(counts: Sequence[float], width: int, windows: Sequence[float]) -> float:
    highest: float = max(map(truediv, map(sub, counts[width:], counts), windows))
    return highest
