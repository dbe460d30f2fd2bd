"""Something that happened on the machine, as the log and the memory keep it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from nvlinkmon.hardware.model import Gpu
from nvlinkmon.health.verdict import Finding


class Level(str, Enum):
    INFO = "info"
    WARN = "warn"
    FAIL = "fail"


@dataclass(frozen=True)
class Event:
    wall: float
    level: Level
    code: str
    message: str
    gpu: Gpu | None = None
    link: int | None = None
    details: Mapping[str, object] = field(default_factory=dict)


def event_about(wall: float, finding: Finding) -> Event:
    """The event names a GPU if the finding is about one, or about a link of one."""
    ends = [end for end in finding.ends if end.gpu is not None]
    end = ends[0] if len(ends) == 1 or (ends and ends[0].link is not None) else None
    gpu = Gpu(end.gpu or 0, end.uuid, pci_bus_id=end.pci_bus_id) if end else None
    details = {"workloads": jobs} if (jobs := finding.evidence.get("workloads")) else {}
    level, link = Level(finding.severity.value), end.link if end else None
    return Event(wall, level, finding.code, finding.message, gpu, link, details)
