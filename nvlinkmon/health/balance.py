"""Compares each link's traffic with that of its parallel links, under a load that is not ours."""

import statistics
from collections.abc import Iterable, Mapping

from nvlinkmon.hardware.model import Link
from nvlinkmon.health.criteria import LEAST_LINK_LOAD


def link_shares(
    links: Iterable[Link], loads: Mapping[int, float], least: float
) -> dict[int, float]:
    """Return each link's load as a share of the median of its parallel links.

    A mesh is uneven between peers by design, so no other links are compared. A link has no share
    if it is down, if its load is unknown, or if that median is under `least`.
    """
    known = [link for link in links if link.state.up and link.number in loads]
    shares = {}
    for link in known:
        others = [
            loads[other.number] for other in known if other != link and link.parallel_to(other)
        ]
        if others and (usual := statistics.median(others)) >= least:
            shares[link.number] = loads[link.number] / usual
    return shares


def is_uneven(share: float) -> bool:
    return share < LEAST_LINK_LOAD
