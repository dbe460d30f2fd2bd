"""The rules for what happens again and again: a link that flaps, and a storm of Xids."""

from collections.abc import Iterator, Sequence

from nvlinkmon.common.text import abbreviate
from nvlinkmon.hardware.expected import up_links
from nvlinkmon.hardware.xids import NOT_IN_STORMS
from nvlinkmon.health import catalogue
from nvlinkmon.health.observation import Observation
from nvlinkmon.health.parts import Port, locate
from nvlinkmon.health.thresholds import FLAPS_FAIL, FLAPS_WARN, HISTORY_SECONDS, STORM_XIDS
from nvlinkmon.health.verdict import Finding, Severity
from nvlinkmon.health.wiring import Wiring

_SPAN = f"in {HISTORY_SECONDS // 60} minutes"


def flapping_links(watched: Sequence[Observation], wiring: Wiring) -> Iterator[Finding]:
    drops = {
        Port(observation.gpu.index, number): count
        for observation in watched
        for number, count in sorted(observation.drops.items())
        if count >= FLAPS_WARN
    }
    if not drops:
        return
    totals = {item.gpu.index: len(up_links(item.gpu).union(item.drops)) for item in watched}
    for part in locate(list(drops), totals, wiring):
        count = max(drops[port] for port in part.ports)
        yield catalogue.LINK_FLAPPING.finding(
            part.scope,
            part.ends,
            f"{part.name} went down {count} times {_SPAN}.",
            {"drops": count, "seconds": HISTORY_SECONDS},
            severity=Severity.FAIL if count >= FLAPS_FAIL else Severity.WARN,
        )


def xid_storms(watched: Sequence[Observation]) -> Iterator[Finding]:
    for observation in watched:
        xids = {code: n for code, n in observation.xids.items() if code not in NOT_IN_STORMS}
        if (count := sum(xids.values())) >= STORM_XIDS:
            names = [f"Xid {code}" for code in sorted(xids, key=xids.__getitem__, reverse=True)]
            yield catalogue.XID_STORM.about_gpu(
                observation.gpu,
                f"reported {count} Xids {_SPAN}: {abbreviate(names)}.",
                xids={str(code): n for code, n in xids.items()},
                seconds=HISTORY_SECONDS,
            )
