"""Counts the Xids that NVML reports, and makes events of them."""

from collections import Counter
from collections.abc import Mapping

from nvlinkmon.hardware.model import Xid
from nvlinkmon.hardware.xid_events import fatal_events
from nvlinkmon.hardware.xids import LINK_XIDS, meaning
from nvlinkmon.health.events import Event, Level
from nvlinkmon.sources.readings import Xids
from nvlinkmon.tracker.gpu import GpuTrack


def count_xids(wall: float, xids: Xids, tracks: Mapping[int, GpuTrack]) -> list[Event]:
    for watched in tracks.values():
        watched.xids.update(dict.fromkeys(LINK_XIDS, 0))
    events = []
    # A storm repeats one Xid thousands of times.
    for (index, code), count in Counter(xids.events).items():
        track = None if index is None else tracks.get(index)
        if track:
            track.xids[code] += count
        elif index is not None:
            continue
        who = f"GPU {index}" if track else "the driver"
        times = f" ({count} times)" if count > 1 else ""
        message = f"{who} reports Xid {code}{times}: {meaning(code)}."
        gpu, details = track.gpu if track else None, {"xid": code, "count": count}
        level = Level.FAIL if gpu and fatal_events([Xid(index, code)], [gpu]) else Level.WARN
        events.append(Event(wall, level, "xid", message, gpu, None, details))
    return events
