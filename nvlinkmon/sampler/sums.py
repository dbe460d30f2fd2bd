"""Keeps a short interval on a driver that takes too long to read every link.

The driver's cost is for each field. So a second thread reads two sums of each GPU on every tick,
and the sampler thread reads single links less often. The driver serves the two in turn, field by
field, so a long read delays no tick.
"""

import math
import threading
from collections.abc import Sequence

from nvlinkmon.common.clock import Clock
from nvlinkmon.sampler.pollers import GpuPoller
from nvlinkmon.sampler.schedule import Ticks
from nvlinkmon.sampler.timetable import PCIE_SECONDS
from nvlinkmon.sources.readings import Reading, Sink, Sums

_LINKS_SHARE = 0.5
"""The share of the time that reading single links may take. The job needs the driver too."""


def link_interval(interval: float, read_seconds: float) -> float:
    """Return how often every link can be read, if that takes `read_seconds`."""
    least = read_seconds / _LINKS_SHARE
    if least <= interval:
        return interval
    # PCIe is read along with a sample, so a whole number of samples must fit into its period.
    return least if least >= PCIE_SECONDS else PCIE_SECONDS / math.floor(PCIE_SECONDS / least)


def read_sums(
    pollers: Sequence[GpuPoller], interval: float, sink: Sink, clock: Clock, stop: threading.Event
) -> None:
    ticks = Ticks(clock.now(), interval)
    while not clock.wait(stop.wait, max(0.0, ticks.due - clock.now())):
        now, wall = clock.now(), clock.wall()
        ticks.take(now)
        sums = {poller.index: read for poller in pollers if (read := poller.link_sums())}
        if sums and not stop.is_set():
            sink(Reading(now, wall, None, Sums(sums)))
