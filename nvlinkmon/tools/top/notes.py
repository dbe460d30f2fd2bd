"""The words at the end of a GPU's two lines: what is amiss, and who uses the GPU."""

from collections import Counter
from collections.abc import Mapping

from rich.text import Text

from nvlinkmon.common.text import UNKNOWN, printable
from nvlinkmon.hardware.model import CounterKey
from nvlinkmon.health.errors import error_severity
from nvlinkmon.health.host_links import HOST_LINK_NAMES, host_error_kind, worrying_host_errors
from nvlinkmon.health.observation import Observation
from nvlinkmon.health.thresholds import Thresholds
from nvlinkmon.tools.top.view import GpuView
from nvlinkmon.tracker.snapshot import GpuState

ALARM = "bold yellow"


def risen_errors(seen: Observation, limits: Thresholds) -> dict[CounterKey, int]:
    return {
        (number, name): rise
        for (number, name), rise in seen.error_rises.items()
        if error_severity(name, rise, seen.seconds, limits)
    }


def troubles(gpu: GpuView, seen: Observation, limits: Thresholds, *, fallback: bool) -> Text:
    """The gravest comes first, as a narrow terminal cuts the rest."""
    errors = _errors(gpu.state, seen, limits)
    notes = [Text(printable(error), ALARM) for error in errors]
    if fallback:
        notes.append(Text("fallback?", ALARM))
    throttled_by = gpu.gauges.thermals.throttled_by
    if gpu.gauges.throttling:
        notes.append(Text("throttled", ALARM))
    elif throttled_by:
        notes.append(Text(printable(", ".join(throttled_by).replace("_", " "))))
    if not errors:
        counted = seen.error_rises if gpu.state.wiring.links else seen.pcie_error_rises
        notes.append(Text("no errors" if counted else f"errors {UNKNOWN}", "dim"))
    if throttled_by is None:
        notes.append(Text(f"throttling {UNKNOWN}", "dim"))
    return Text("  ").join(notes)


def processes(state: GpuState, names: Mapping[int, str]) -> Text:
    pids = state.users.pids
    if not pids:
        return Text(f"process {UNKNOWN}" if pids is None else "no process", "dim")
    named = (f"{pid} {names.get(pid, '')}".rstrip() for pid in pids)
    count = f"{len(pids)}: " if len(pids) > 1 else ""
    return Text(printable(count + ", ".join(named)))


def _errors(state: GpuState, seen: Observation, limits: Thresholds) -> list[str]:
    counts: Counter[str] = Counter()
    for (_, name), rise in risen_errors(seen, limits).items():
        counts[name] += rise
    for name, rise in worrying_host_errors(seen, limits).items():
        counts[HOST_LINK_NAMES[host_error_kind(name)]] += rise
    xids = [f"Xid {code}" for code, count in state.xids.items() if count]
    return xids + [f"{name} +{rise}" for name, rise in counts.most_common() if rise]
