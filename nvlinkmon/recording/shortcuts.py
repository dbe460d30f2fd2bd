"""Decodes the lines that are exactly as `encode` writes them, several times as fast as `decode`.

A shortcut gives what `decode` would, or nothing. Any other line takes the long way, which also
says what is wrong with it.
"""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter

from nvlinkmon.common.documents import SCHEMA
from nvlinkmon.common.errors import UsageError
from nvlinkmon.hardware.model import (
    CounterKey,
    LinkStatus,
    PcieTraffic,
    Thermals,
    Traffic,
)
from nvlinkmon.recording import codec
from nvlinkmon.recording.file import MAX_LINE_BYTES
from nvlinkmon.sources.readings import Reading, Sample, Sums

_SECONDS = rb"((?:0|[1-9]\d{0,10})\.\d+)"  # so few digits cannot exceed the limit
_LINE = re.compile(
    rb'{"schema":%d,"kind":"([a-z_]+)","time":%b,"wall":%b,"gpu":(?:null|(0|[1-9]\d{0,5})),'
    rb'"value":({".*)}\n' % (SCHEMA, _SECONDS, _SECONDS),
    re.DOTALL,
)
_STATUS = re.compile(rb'{"time":%b(,"states":.*)' % _SECONDS, re.DOTALL)
_LONGEST_KEPT = 2**14
_MOST_KEPT = 512
"""This many values cover those that 80 GPUs repeat."""

_new = tuple.__new__
"""It makes a `NamedTuple` in half the time that its class takes."""


def decode_usual(line: bytes) -> Reading | None:
    if len(line) >= MAX_LINE_BYTES or not (found := _LINE.fullmatch(line)):
        return None
    kind, time, wall, gpu, text = found.groups()
    shortcut = _SHORTCUTS.get(kind)
    try:
        value = shortcut(text) if shortcut else _repeated(kind, text)
    except (ValueError, RecursionError, UsageError):
        return None
    return _new(Reading, (float(time), float(wall), gpu and int(gpu), value))


def _parser(stored: type) -> Callable[[bytes], Any]:
    """It parses and checks in one step. It refuses unknown keys, as it could not check those."""
    config = ConfigDict(extra="forbid", strict=True)
    exact: Any = dataclass(type(stored.__name__, (stored,), {"__pydantic_config__": config}))
    return TypeAdapter(exact).validator.validate_json


@dataclass
class _NamedTraffic(codec.StoredTraffic):
    """The links stay text, which spares converting the same numbers in every line."""

    counters: dict[Literal["tx", "rx"], dict[str, codec.Count]]  # type: ignore[assignment]


@dataclass
class _NamedSample(codec.StoredSample):
    traffic: dict[int, _NamedTraffic]  # type: ignore[assignment]


_parse_sample = _parser(_NamedSample)
_parse_sums = _parser(codec.StoredSums)
_parse_status = _parser(codec.StoredStatus)
_parse_pcie = _parser(codec.StoredPcie)
_parse_thermals = _parser(codec.StoredThermals)


def _sample(text: bytes) -> Sample:
    sample, traffic = _parse_sample(text), {}
    for index, gpu in sample.traffic.items():
        keys: tuple[CounterKey, ...] = ()
        values: list[int] = []
        for direction, counts in gpu.counters.items():
            keys += _keys(direction, *counts)
            values += counts.values()
        traffic[index] = _new(Traffic, (gpu.time, keys, values, gpu.unit, gpu.payload))
    return _new(Sample, (traffic, sample.seconds, sample.missed))


@lru_cache(_MOST_KEPT)
def _keys(direction: str, *links: str) -> tuple[CounterKey, ...]:
    numbers = tuple(map(int, links))
    if tuple(map(str, numbers)) != links or len(links) > _MOST_KEPT:
        raise ValueError("unusual links")
    return tuple((number, direction) for number in numbers)


def _sums(text: bytes) -> Sums:
    stored = _parse_sums(text)
    return _new(Sums, (stored.gpus, stored.pcie))


def _pcie(text: bytes) -> PcieTraffic:
    span = _parse_pcie(text)
    return _new(PcieTraffic, (span.seconds, span.tx, span.rx))


def _thermals(text: bytes) -> Thermals:
    return Thermals(**vars(_parse_thermals(text)))


def _status(text: bytes) -> LinkStatus:
    """Only its time changes from one second to the next."""
    found = _STATUS.fullmatch(text)
    if not found:
        raise ValueError("unusual keys")
    time, rest = found.groups()
    states, errors = _status_without_time(rest)
    return _new(LinkStatus, (float(time), states, errors))


@lru_cache(_MOST_KEPT)
def _status_without_time(rest: bytes) -> Any:
    if b'"time"' in rest or b"\\" in rest:
        raise ValueError("it may have a second time")
    status = _parse_status(b'{"time":0' + _short(rest))
    return status.states, codec.by_key(status.errors)


@lru_cache(_MOST_KEPT)
def _repeated(kind: bytes, text: bytes) -> object:
    """Most other readings are the same as the last time. No reader changes a value."""
    return codec.decode_value(kind.decode(), json.loads(_short(text)), "")


def _short(text: bytes) -> bytes:
    if len(text) > _LONGEST_KEPT:
        raise ValueError("too long to keep")
    return text


_SHORTCUTS: dict[bytes, Callable[[bytes], object]] = {
    b"counters": _sample,
    b"sums": _sums,
    b"pcie_traffic": _pcie,
    b"thermals": _thermals,
    b"status": _status,
}
