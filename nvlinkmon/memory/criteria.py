"""The service's baseline and thresholds, which hold for every verdict on its machine."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from nvlinkmon.common.documents import validate
from nvlinkmon.hardware.baseline import Baseline
from nvlinkmon.health.criteria import Criteria
from nvlinkmon.health.thresholds import Thresholds
from nvlinkmon.memory.model import Memory
from nvlinkmon.sources.cgroups import in_job

_PLACE, _ADVICE = "the service's criteria in the memory", "Restart the service."


def encode_criteria(criteria: Criteria, baseline_file: Path | None) -> dict[str, Any]:
    """The baseline is kept whole, as its file may have changed or be hidden from a user."""
    return {
        "baseline_file": str(baseline_file.absolute()) if baseline_file else None,
        "baseline": Baseline(tuple(criteria.baseline)).as_dict(),
        "thresholds": asdict(criteria.limits),
    }


def with_the_services(own: Criteria, memory: Memory | None) -> tuple[Criteria, list[str]]:
    """Take from the service what the command has not set itself, and say so."""
    stored = memory.criteria if memory else None
    baseline, limits, mentions = own.baseline, own.limits, []
    if stored and stored["baseline_file"] and not baseline:
        name = f"The service's baseline, {stored['baseline_file']},"
        if in_job():
            mentions.append(f"{name} does not apply: a job may see only some of the GPUs.")
        else:
            baseline = Baseline.read(stored["baseline"], _PLACE, _ADVICE).gpus
            mentions.append(f"{name} applies.")
    defaults = asdict(Thresholds())
    if stored and stored["thresholds"] != defaults and asdict(limits) == defaults:
        limits = validate(Thresholds, stored["thresholds"], _PLACE, _ADVICE)
        changed = (
            f"{name.replace('_', '-')} {value:g}"
            for name, value in asdict(limits).items()
            if value != defaults[name]
        )
        mentions.append(f"The service's thresholds apply: {', '.join(changed)}.")
    return Criteria(baseline, limits, own.speed), mentions
