"""Checks a stored profile beyond its types, so that it can be drawn."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from nvlinkmon.common.errors import UsageError
from nvlinkmon.profile.document import ProfileDocument, Timeline
from nvlinkmon.profile.phases import MOST_SPANS
from nvlinkmon.profile.timeline import MOST_STEPS

_MOST_GPUS = 256
_MOST_LINKS = 72
_ADVICE = "Give a whole file from `nvlinkmon run --save` or `nvlinkmon summary -f json`."


def is_profile(document: Any) -> bool:
    return isinstance(document, dict) and document.get("kind") == ProfileDocument.KIND


def parse_profile(document: Any, name: str) -> ProfileDocument:
    profile = ProfileDocument.read(document, repr(name), _ADVICE)
    if flaw := next(_flaws(profile), None):
        raise UsageError(f"{name!r} {flaw}.", _ADVICE)
    return profile


def _flaws(profile: ProfileDocument) -> Iterator[str]:
    timeline = profile.timeline or Timeline(step_seconds=1)
    sizes = {
        "GPUs": (max(len(profile.gpus), len(timeline.gpus)), _MOST_GPUS),
        "links": (len({link.link for gpu in profile.gpus for link in gpu.links}), _MOST_LINKS),
        "steps": (count_steps(timeline), MOST_STEPS),
        "passes through phases": (len(timeline.phases), MOST_SPANS),
    }
    for what, (size, most) in sizes.items():
        if size > most:
            yield f"has {size} {what}, and a report draws at most {most}"
    lists = [
        [f"GPU {gpu.index}" for gpu in profile.gpus],
        [f"the timeline of GPU {gpu.index}" for gpu in timeline.gpus],
        [f"link {link.link} of GPU {gpu.index}" for gpu in profile.gpus for link in gpu.links],
    ]
    for parts in lists:
        yield from (f"has {part} twice" for part, count in Counter(parts).items() if count > 1)
    for span in timeline.phases:
        if span.end < span.start:
            yield f"has a phase, {span.name[:40]!r}, that ends before it starts"


def count_steps(timeline: Timeline) -> int:
    """The length of the longest series."""
    series = (
        rates for gpu in timeline.gpus for rates in (gpu.tx, gpu.rx, gpu.pcie_tx, gpu.pcie_rx)
    )
    return max(map(len, series), default=0)
