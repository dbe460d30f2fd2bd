"""How a load that is not ours is spread: over parallel links, and over the directions of PCIe."""

import statistics
from collections.abc import Iterable, Mapping, Sequence

from nvlinkmon.hardware.model import Link
from nvlinkmon.health.criteria import LEAST_LINK_LOAD, LEAST_SENT_IN_FALLBACK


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


def may_be_between_gpus(pcie: Sequence[tuple[float, float]], watched: int) -> bool:
    """Data that one GPU receives from another was also sent. Input from the host was not.

    `pcie` has what each GPU with idle links sent and received, and `watched` counts all GPUs.
    """
    sent, received = (sum(flow[way] for flow in pcie) for way in (0, 1))
    if len(pcie) == 1:  # Its peer can only be a GPU that is not watched, such as another rank's.
        return watched == 1 and min(sent, received) > max(sent, received) / 2
    return sent >= LEAST_SENT_IN_FALLBACK * received
