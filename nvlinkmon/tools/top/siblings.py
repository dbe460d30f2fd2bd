"""Finds the links that carry much less or much more than their siblings, the parallel links."""

from nvlinkmon.hardware.model import RX, TX, CounterKey
from nvlinkmon.health.balance import is_uneven, link_shares
from nvlinkmon.tracker.snapshot import GpuReport

LEAST_RATE = 10e6
"""Bytes a second. A link under this rate reads as idle, and is no measure for its siblings."""


class Siblings:
    """One GPU's links, compared in each report.

    The driver reads the links one after another, so the edge of a burst makes one report uneven.
    A link therefore stands out only if it also did in the last report with traffic.
    """

    def __init__(self) -> None:
        self.odd: dict[CounterKey, float] = {}
        """The links that stand out, each with its rate as a share of its siblings' median."""
        self._sides: dict[CounterKey, int] | None = None

    def add(self, report: GpuReport) -> None:
        shares = {key: share for way in (TX, RX) for key, share in _shares(report, way).items()}
        sides = {key: _side(share) for key, share in shares.items()}
        before = sides if self._sides is None else self._sides
        self.odd = {
            key: shares[key] for key, side in sides.items() if side and side == before.get(key)
        }
        self._sides = before | sides


def _shares(report: GpuReport, direction: str) -> dict[CounterKey, float]:
    rates = {number: rate for (number, way), rate in report.rates.items() if way == direction}
    shares = link_shares(report.wiring.links, rates, LEAST_RATE)
    return {(number, direction): share for number, share in shares.items()}


def _side(share: float) -> int:
    """-1 for a link below its siblings, 1 for one above them, and otherwise 0."""
    return -1 if is_uneven(share) else int(is_uneven(1 / share))
