"""The monitor's settings. A flag overrides an NVLINKMON_* variable, which overrides the config."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nvlinkmon.common.choices import parse_choice
from nvlinkmon.common.durations import parse_duration
from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.formats import TABLE_FORMATS, Format
from nvlinkmon.common.log import debug
from nvlinkmon.common.options import parse_value
from nvlinkmon.config import values
from nvlinkmon.config.settings import Settings
from nvlinkmon.config.values import Address, Parser
from nvlinkmon.health.thresholds import Thresholds

if TYPE_CHECKING:
    from nvlinkmon.config.file import Entry

__all__ = ["Address", "Format", "Settings", "config_path", "load_settings", "read_config"]

_PREFIX = "NVLINKMON_"
_FILES = ("output", "textfile", "baseline", "record", "replay", "kernel-log", "state-dir")
_SWITCHES = ("once", "continuous", "verbose", "quiet", "demo", "workloads", "compact-metrics")
_PARSERS: dict[str, Parser] = {
    **dict.fromkeys(("interval", "log-interval"), parse_duration),
    **dict.fromkeys(_SWITCHES, values.truth),
    **dict.fromkeys((*_FILES, "tls-cert", "tls-key", "tls-client-ca"), values.path),
    "count": values.count,
    "gpus": values.gpus,
    "format": partial(parse_choice, offered=TABLE_FORMATS),
    "listen": values.address,
}
_THRESHOLDS: dict[str, Parser] = {
    field.name.replace("_", "-"): values.count if field.type is int else values.positive
    for field in fields(Thresholds)
}


def load_settings(flags: Mapping[str, object] = {}, config: Path | None = None) -> Settings:
    """`flags` has what was typed, by the options' long names. None is an option left out."""
    config = config_path(config)
    typed = {_key(name): str(value) for name, value in flags.items() if value is not None}
    layers = (
        _from_file(config) if config else {},
        _from_environment(os.environ),
        _layer({key: parse_value(_PARSERS[key], f"--{key}", text) for key, text in typed.items()}),
    )
    for origin, layer in zip((f"config {config}", "variables", "flags"), layers, strict=True):
        if layer:
            debug("settings from the %s: %s", origin, layer)
    settings = Settings(**{name: value for layer in layers for name, value in layer.items()})
    debug("settings in force: %s", settings)
    return settings


def config_path(typed: Path | None) -> Path | None:
    """Return the file that `--config` names, or else the one that NVLINKMON_CONFIG names."""
    name = os.environ.get(f"{_PREFIX}CONFIG")
    return typed or (Path(name) if name else None)


def read_config(path: Path) -> Settings:
    """Read the file alone, with no flags and no variables."""
    layer = _from_file(path)
    try:
        return Settings(**layer)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None


def _from_environment(environment: Mapping[str, str]) -> dict[str, Any]:
    parsed = {}
    for name, text in environment.items():
        key = _key(name.removeprefix(_PREFIX))
        if not name.startswith(_PREFIX) or not text.strip() or key == "config":
            continue
        if key in _PARSERS:
            parsed[key] = parse_value(_PARSERS[key], name, text)
        # Only near misses are refused: Kubernetes sets NVLINKMON_PORT for a service of that name.
        elif close := get_close_matches(key, _PARSERS, n=1, cutoff=0.8):
            meant = _PREFIX + close[0].upper().replace("-", "_")
            raise UsageError(f"{name} is not a setting. Did you mean {meant}?")
    return _layer(parsed)


def _from_file(path: Path) -> dict[str, Any]:
    from nvlinkmon.config.file import read_entries  # YAML takes 20 ms to import

    entries = read_entries(path)
    sections = [entry for entry in entries if _key(entry.key) == "thresholds"]
    limits: list[Entry] = []
    for section in sections:
        for entry in section.value or ():
            if isinstance(entry, str):
                raise UsageError(
                    f"{section.place}: thresholds takes indented `key: value` lines. "
                    f"The keys are: {', '.join(_THRESHOLDS)}."
                )
            limits.append(entry)
    layer = _layer(_parse_entries((entry for entry in entries if entry not in sections), _PARSERS))
    return layer | {"thresholds": Thresholds(**_layer(_parse_entries(limits, _THRESHOLDS)))}


def _parse_entries(entries: Iterable["Entry"], parsers: Mapping[str, Parser]) -> dict[str, Any]:
    parsed, seen = {}, set()
    for place, name, value in entries:
        key = _key(name)
        if key not in parsers:
            raise UsageError(f"{place}: {name[:60]!r} is not a key here. {_suggest(key, parsers)}")
        if key in seen:
            raise UsageError(f"{place}: {key} is given twice. Keep one.")
        seen.add(key)
        if isinstance(value, list):
            texts = [item for item in value if isinstance(item, str)]
            if key != "gpus" or texts != value:
                raise UsageError(
                    f"{place}: {key} takes a single value. Check the indentation, and quote a "
                    "value with brackets."
                )
            value = ",".join(texts)
        if value is not None:
            parsed[key] = parse_value(parsers[key], f"{place}: {key}", value)
    return parsed


def _suggest(key: str, parsers: Mapping[str, Parser]) -> str:
    if key in _THRESHOLDS:
        return "Indent it under `thresholds:`."
    if key in _PARSERS:
        return "It belongs at the top level: remove its indentation."
    close = get_close_matches(key[:60], [*parsers, "thresholds"], n=1)
    return f"Did you mean {close[0]}?" if close else f"The keys are: {', '.join(sorted(parsers))}."


def _layer(parsed: Mapping[str, Any]) -> dict[str, Any]:
    """Key the values by `Settings`' field names, and reconcile once, continuous and count."""
    layer = {key.replace("-", "_"): value for key, value in parsed.items()}
    if "continuous" in layer:
        once = not layer.pop("continuous")
        if layer.setdefault("once", once) != once:
            raise UsageError("once and continuous contradict each other. Give one of them.")
    if layer.get("once") and layer.get("count", 1) != 1:
        raise UsageError("once asks for one report, and count asks for more. Give one of them.")
    if "count" in layer:
        layer.setdefault("once", False)
    return layer


def _key(name: str) -> str:
    return name.lower().replace("_", "-").removeprefix("--")
