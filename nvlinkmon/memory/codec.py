"""The memory's rows as JSON, and back.

pydantic is not used here, because importing it would double the CPU time of `nvlinkmon status`.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from nvlinkmon.common.documents import to_plain
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.health.document import JudgedGpu
from nvlinkmon.health.events import Event, Level
from nvlinkmon.health.verdict import End, Finding, NotJudged, Scope, Severity, Verdict
from nvlinkmon.memory.model import BurnLoad, Clearance, Failure, Memory, Report

MALFORMED = (ValueError, TypeError, KeyError, AttributeError)
"""What decoding a damaged row can raise."""
_FAILURE = "failure "
_LONGEST_MESSAGE = 1000
_Plain = dict[str, Any]


def encode_memory(memory: Memory) -> dict[str, str]:
    """Give each failure a row of its own, so that damage to one costs no other."""
    parts = {_FAILURE + key: failure for key, failure in memory.failures.items()}
    named = {name: value for name in _PARTS if (value := getattr(memory, name))}
    return {name: json.dumps(to_plain(value)) for name, value in (parts | named).items()}


def decode_into(memory: Memory, name: str, body: str) -> None:
    plain = json.loads(body)
    if name.startswith(_FAILURE):
        memory.failures[name.removeprefix(_FAILURE)] = _failure(plain)
    else:
        setattr(memory, name, _PARTS[name](plain))


def encode_event(event: Event) -> str:
    gpu = event.gpu
    plain = to_plain(vars(event) | {"gpu": None, "message": event.message[:_LONGEST_MESSAGE]})
    if gpu:
        plain["gpu"] = {"index": gpu.index, "uuid": gpu.uuid, "pci_bus_id": gpu.pci_bus_id}
    return json.dumps(plain)


def decode_event(body: str) -> Event:
    plain = json.loads(body)
    gpu = plain["gpu"] and Gpu(**plain["gpu"])
    return Event(**plain | {"level": Level(plain["level"]), "gpu": gpu})


def _finding(plain: _Plain) -> Finding:
    typed: _Plain = {
        "severity": Severity(plain["severity"]),
        "scope": Scope(plain["scope"]),
        "ends": tuple(End(**end) for end in plain["ends"]),
    }
    return Finding(**plain | typed)


def _failure(plain: _Plain) -> Failure:
    burn = plain["burn"] and BurnLoad(**plain["burn"])
    failure = Failure(**plain)
    finding, gpus = _finding(plain["finding"]), tuple(failure.tested_with)
    return replace(failure, finding=finding, burn=burn, tested_with=gpus)


def _report(plain: _Plain) -> Report:
    stored = plain["verdict"]
    verdict = Verdict(
        tuple(map(_finding, stored["findings"])),
        tuple(NotJudged(**gap) for gap in stored["not_judged"]),
        stored["links_judged"],
        tuple(stored["covered"]),
        stored["conclusive"],
        mentions=tuple(stored["mentions"]),
    )
    gpus = tuple(JudgedGpu(**gpu) for gpu in plain["gpus"])
    return replace(Report(**plain), verdict=verdict, gpus=gpus)


def _clearances(plain: list[_Plain]) -> list[Clearance]:
    return [
        Clearance(
            item["wall"],
            None if item["devices"] is None else tuple(item["devices"]),
            item["repaired"],
        )
        for item in plain
    ]


_PARTS: dict[str, Callable[[Any], object]] = {
    "clearances": _clearances,
    "service": _report,
    "check": _report,
    "check_counts": Counter,
    "criteria": lambda plain: {
        key: plain[key] for key in ("baseline_file", "baseline", "thresholds")
    },
    "damaged": float,
}
