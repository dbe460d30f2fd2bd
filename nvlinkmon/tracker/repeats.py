"""Spares a long recording the rules, where a round of readings shows what an earlier one did."""

from collections.abc import Hashable
from dataclasses import fields
from operator import attrgetter

from nvlinkmon.hardware.model import Gpu, Link
from nvlinkmon.health.errors import error_severity
from nvlinkmon.health.observation import risen
from nvlinkmon.health.thresholds import Thresholds, just_started
from nvlinkmon.health.verdict import Verdict
from nvlinkmon.tracker.history import up_by_link
from nvlinkmon.tracker.snapshot import GpuState, Snapshot

_LINK_AWAKE = attrgetter("state.up", *(each.name for each in fields(Link) if each.name != "state"))
_MOST_VERDICTS = 1024
_MINUTE = 60.0
"""Over a longer span, the rules also divide a rise by the minutes."""


class RepeatedRounds:
    """Stands in for `Snapshot.by_rules`, which takes as long as parsing 30 rounds."""

    def __init__(self) -> None:
        self._state: object = None
        self._gpus: tuple[GpuState, ...] = ()
        self._verdicts: dict[Hashable, Verdict] = {}

    def judge(self, snapshot: Snapshot) -> Verdict:
        """A repeat gets the earlier verdict. Only its seconds and mentions may be stale."""
        rises = tuple(_rises(gpu, snapshot.criteria.limits) for gpu in snapshot.gpus)
        if None in rises or not (snapshot.driver_open and snapshot.gpus):
            return snapshot.by_rules()
        state = [*map(_state, snapshot.gpus), snapshot.criteria, snapshot.others, snapshot.logged]
        same = state == self._state and all(map(_same_links, snapshot.gpus, self._gpus))
        if not same or len(self._verdicts) >= _MOST_VERDICTS:
            self._verdicts.clear()
        self._state, self._gpus = state, snapshot.gpus
        if rises not in self._verdicts:
            self._verdicts[rises] = snapshot.by_rules()
        return self._verdicts[rises]


def _state(gpu: GpuState) -> object:
    """All that the rules see of a GPU, other than its links and the values of its counters."""
    uptime = gpu.condition.uptime_seconds
    return (
        (gpu.lost, gpu.stalled, gpu.ever_up, gpu.asleep),
        (gpu.recent_drops, gpu.recent_xids),
        vars(gpu.condition) | {"uptime_seconds": (uptime is None, just_started(uptime))},
        [tuple(status.errors) for status in gpu.statuses],
        list(map(tuple, gpu.pcie_errors)),
    )


def _same_links(one: GpuState, other: GpuState) -> bool:
    """To the rules, a link that sleeps is up like any other."""
    return (one.gpu is other.gpu or _awake(one.gpu) == _awake(other.gpu)) and all(
        a.states is b.states or up_by_link(a) == up_by_link(b)
        for a, b in zip(one.statuses, other.statuses, strict=True)
    )


def _awake(gpu: Gpu) -> object:
    return vars(gpu) | {"links": list(map(_LINK_AWAKE, gpu.links))}


def _rises(gpu: GpuState, limits: Thresholds) -> Hashable:
    """Each rise of its counters. None where those alone do not decide the verdict."""
    if not gpu.statuses:
        return ()
    if len(gpu.statuses) != 2 or len(gpu.pcie_errors) > 2:
        return None
    before, after = gpu.statuses
    seconds = after.time - before.time
    if not 0 < seconds <= _MINUTE:
        return None
    host = risen(*gpu.pcie_errors) if len(gpu.pcie_errors) == 2 else {}
    links = risen(before.errors, after.errors)
    if not (host or links):
        return ()
    severities = (error_severity(name, rise, seconds, limits) for (_, name), rise in links.items())
    return *host.items(), *links.items(), *severities
