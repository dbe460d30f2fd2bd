"""Something that happened on the machine, as the log and the memory keep it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from nvlinkmon.hardware.model import Gpu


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
