"""The timelines of some profiles: a lane for each GPU, and a row of bands for each phase."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from bwtest.compare.profiles import count_steps
from bwtest.page.blocks import Bands, Block, Lane, Lanes, Text, Track
from bwtest.page.geometry import round_up
from nvlinkmon.common.durations import MICROSECOND
from nvlinkmon.common.text import name_gpus
from nvlinkmon.health.thresholds import LOADED_BYTES_PER_SECOND
from nvlinkmon.profile.document import GpuTimeline, ProfileDocument, Rates, Timeline
from nvlinkmon.profile.tables import duration, resolution

_LANES_ON_A_DRAWING = 8
_MOST_ROWS_OF_BANDS = 12
_ROUND_TOPS = (1, 1.5, 2, 3, 4, 5, 6, 8)
_MOST_PCIE_ZOOM = 10
"""PCIe is slower and has its own scale. With a larger zoom, a trickle would look like a load."""
_LEAST_SHARE_OF_AN_AXIS = 0.25
"""A profile that would fill less of the longest one's time axis gets an axis of its own."""


def timelines(profiles: Mapping[str, ProfileDocument]) -> Iterator[Block]:
    """All GPUs of all files share the scales."""
    drawn = [(profile, profile.timeline) for profile in profiles.values() if profile.timeline]
    tops = _tops([gpu for _, timeline in drawn for gpu in timeline.gpus])
    longest = max((_seconds(*pair) for pair in drawn), default=0)
    for label, profile in profiles.items():
        prefix = f"{label}: " if len(profiles) > 1 else ""
        timeline = profile.timeline
        if timeline is None or not count_steps(timeline):
            yield Text(f"{prefix}This profile has no timeline. {resolution(profile)}")
            continue
        seconds = _seconds(profile, timeline)
        axis = longest if seconds >= _LEAST_SHARE_OF_AN_AXIS * longest else seconds
        bands, caption = _bands(timeline), " ".join(_caption(profile, timeline))
        # A GPU that the timeline lacks is unknown, and keeps its lane.
        gpus = {gpu.index: GpuTimeline(gpu.index) for gpu in profile.gpus}
        gpus |= {gpu.index: gpu for gpu in timeline.gpus}
        indices = sorted(gpus)
        for first in range(0, len(indices), _LANES_ON_A_DRAWING):
            some = indices[first : first + _LANES_ON_A_DRAWING]
            lanes = [_lane(gpus[index], *tops) for index in some]
            title = prefix + name_gpus(some)
            yield Lanes(title, caption, timeline.step_seconds, seconds, axis, lanes, bands)


def _seconds(profile: ProfileDocument, timeline: Timeline) -> float:
    """Where the timeline ends. Its last step is cut short at the end of the profile."""
    steps = count_steps(timeline)
    within = (steps - 1) * timeline.step_seconds < profile.seconds
    return max(profile.seconds if within else steps * timeline.step_seconds, MICROSECOND)


def _tops(gpus: Sequence[GpuTimeline]) -> tuple[float, float]:
    """The tops of NVLink's and PCIe's scales. NVLink's is never the smaller, so idle looks idle."""
    pcie = max((rate or 0 for gpu in gpus for rate in (*gpu.pcie_tx, *gpu.pcie_rx)), default=0)
    nvlink = max((rate or 0 for gpu in gpus for rate in (*gpu.tx, *gpu.rx)), default=0)
    top = round_up(max(nvlink, pcie, LOADED_BYTES_PER_SECOND) / 1e9, _ROUND_TOPS)
    return top, round_up(max(pcie / 1e9, top / _MOST_PCIE_ZOOM), _ROUND_TOPS)


def _lane(gpu: GpuTimeline, nvlink_top: float, pcie_top: float) -> Lane:
    tracks = [
        Track("NVLink", nvlink_top, _gigabytes(gpu.tx), _gigabytes(gpu.rx)),
        Track("PCIe", pcie_top, _gigabytes(gpu.pcie_tx), _gigabytes(gpu.pcie_rx)),
    ]
    return Lane(f"GPU {gpu.index}", tracks)


def _gigabytes(rates: Rates) -> Rates:
    return tuple(None if rate is None else rate / 1e9 for rate in rates)


def _bands(timeline: Timeline) -> list[Bands]:
    """A row for each name keeps nested phases apart, and labels those that are very short."""
    spans = defaultdict(list)
    for span in sorted(timeline.phases, key=lambda span: (span.start, -span.end)):
        spans[span.name].append((span.start, span.end))
    rows = [Bands(*row) for row in spans.items()]
    if len(rows) > _MOST_ROWS_OF_BANDS:
        rest = rows[_MOST_ROWS_OF_BANDS - 1 :]
        merged = Bands(f"{len(rest)} more phases", [span for row in rest for span in row.spans])
        rows[-len(rest) :] = [merged]
    return rows


def _caption(profile: ProfileDocument, timeline: Timeline) -> Iterator[str]:
    yield f"Each step is the mean over {duration(timeline.step_seconds)}."
    yield resolution(profile)
    passes = sum(phase.count for phase in profile.phases)
    if passes > len(timeline.phases):
        yield (
            f"Only the first {len(timeline.phases)} of {passes} passes through phases are drawn. "
            "The table of phases counts them all."
        )
