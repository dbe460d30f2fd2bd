"""Readings as lines, and back. Each line stands alone, so a lost one spoils no other."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from nvlinkmon import __version__
from nvlinkmon.common.documents import SCHEMA, validate
from nvlinkmon.common.errors import UsageError
from nvlinkmon.hardware.model import (
    Condition,
    CounterKey,
    Gpu,
    LinkState,
    LinkStatus,
    PcieTraffic,
    Thermals,
    Traffic,
)
from nvlinkmon.hardware.xids import LoggedError
from nvlinkmon.sources.readings import (
    DriverDown,
    DriverUp,
    Gap,
    JobEnd,
    JobStart,
    Lost,
    PcieErrors,
    PhaseMark,
    Reading,
    Sample,
    Sums,
    Users,
    Xids,
)

ADVICE = "Make one with `nvlinkmon --record FILE`."

Count = Annotated[int, Field(ge=0, lt=2**64)]
_Bytes = Annotated[int, Field(ge=0, lt=2**74)]
_Watts = Annotated[float, Field(ge=0, le=1e9)]
_Seconds = Annotated[float, Field(ge=0, le=1e11)]
_Counters = dict[str, dict[int, Count]]
"""Counts by name, and then by link."""


@dataclass
class StoredTraffic:
    time: _Seconds
    unit: Annotated[int, Field(ge=1, le=2**30)]
    payload: bool
    counters: dict[Literal["tx", "rx"], dict[int, Count]]


@dataclass
class StoredSample:
    traffic: dict[int, StoredTraffic]
    seconds: _Seconds
    missed: Count


@dataclass
class StoredSums:
    gpus: dict[int, tuple[_Seconds, _Bytes, _Bytes]]
    pcie: dict[int, tuple[_Seconds, _Bytes, _Bytes]]


@dataclass
class StoredThermals:
    celsius: Annotated[int, Field(ge=-273, lt=2**32)] | None
    watts: _Watts | None
    limit_watts: _Watts | None
    throttled_by: tuple[str, ...] | None


@dataclass
class StoredStatus:
    time: _Seconds
    states: dict[int, LinkState]
    errors: _Counters


@dataclass
class StoredPcie:
    seconds: Annotated[float, Field(ge=1e-9, le=1e11)]
    tx: Annotated[float, Field(ge=0, le=1e24)]
    rx: Annotated[float, Field(ge=0, le=1e24)]


@dataclass
class _StoredPcieErrors:
    totals: dict[str, Count]


@dataclass
class _Line:
    kind: str
    time: _Seconds
    wall: _Seconds
    gpu: int | None
    value: Any


_KINDS: dict[type, tuple[str, type]] = {
    DriverUp: ("driver_up", DriverUp),
    DriverDown: ("driver_down", DriverDown),
    Lost: ("lost", Lost),
    Gap: ("gap", Gap),
    Sample: ("counters", StoredSample),
    Xids: ("xids", Xids),
    LoggedError: ("sxid", LoggedError),
    Gpu: ("gpu", Gpu),
    LinkStatus: ("status", StoredStatus),
    PcieTraffic: ("pcie_traffic", StoredPcie),
    PcieErrors: ("pcie_errors", _StoredPcieErrors),
    Condition: ("condition", Condition),
    Users: ("users", Users),
    Thermals: ("thermals", StoredThermals),
    Sums: ("sums", StoredSums),
    JobStart: ("job_start", JobStart),
    JobEnd: ("job_end", JobEnd),
    PhaseMark: ("phase", PhaseMark),
}
"""Each type's name in the file, and the type that it is stored as."""
_STORED = dict(_KINDS.values())


def header(source: str) -> str:
    return _line({"kind": "recording", "version": __version__, "source": source})


def encode(reading: Reading) -> str:
    time, wall, gpu, value = reading
    stored: object
    if isinstance(value, Sample):
        traffic = {
            index: {
                "time": gpu_traffic.time,
                "unit": gpu_traffic.unit,
                "payload": gpu_traffic.payload,
                "counters": _by_name(dict(zip(gpu_traffic.keys, gpu_traffic.values, strict=True))),
            }
            for index, gpu_traffic in value.traffic.items()
        }
        stored = value._asdict() | {"traffic": traffic}
    elif isinstance(value, LinkStatus):
        stored = value._asdict() | {"errors": _by_name(value.errors)}
    else:
        stored = value._asdict() if isinstance(value, tuple) else asdict(value)
    kind = _KINDS[type(value)][0]
    return _line({"kind": kind, "time": time, "wall": wall, "gpu": gpu, "value": stored})


def decode(document: object, place: str) -> Reading:
    line = validate(_Line, document, place, ADVICE)
    return Reading(line.time, line.wall, line.gpu, decode_value(line.kind, line.value, place))


def decode_value(kind: str, stored: object, place: str) -> Any:
    if kind not in _STORED:
        raise UsageError(
            f"{place}: {kind[:40]!r} is an unknown kind of reading. Upgrade nvlinkmon."
        )
    value: Any = validate(_STORED[kind], stored, place, ADVICE)
    if isinstance(value, StoredSample):
        traffic = {}
        for index, gpu_traffic in value.traffic.items():
            counts = by_key(gpu_traffic.counters)
            traffic[index] = Traffic(
                gpu_traffic.time,
                tuple(counts),
                list(counts.values()),
                gpu_traffic.unit,
                gpu_traffic.payload,
            )
        value = Sample(traffic, value.seconds, value.missed)
    elif isinstance(value, StoredSums):
        value = Sums(value.gpus, value.pcie)
    elif isinstance(value, StoredThermals):
        value = Thermals(**vars(value))
    elif isinstance(value, StoredStatus):
        value = LinkStatus(value.time, value.states, by_key(value.errors))
    elif isinstance(value, StoredPcie):
        value = PcieTraffic(value.seconds, value.tx, value.rx)
    elif isinstance(value, _StoredPcieErrors):
        value = PcieErrors(value.totals)
    if kind != "counters" and not _plausible(value, stored):
        raise UsageError(f"{place} holds a value that no driver would give. {ADVICE}")
    return value


def _plausible(value: object, stored: object) -> bool:
    try:
        json.dumps(stored, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        return False
    return not isinstance(value, DriverUp) or value.interval > 0


def _line(fields: dict[str, object]) -> str:
    return json.dumps({"schema": SCHEMA} | fields, separators=(",", ":")) + "\n"


def _by_name(counts: Mapping[CounterKey, int]) -> _Counters:
    counters: _Counters = {}
    for (link, name), count in counts.items():
        counters.setdefault(name, {})[link] = count
    return counters


def by_key(counters: Mapping[Any, Mapping[int, int]]) -> dict[CounterKey, int]:
    return {(link, name): n for name, links in counters.items() for link, n in links.items()}
