"""Where things go in a timeline. Lengths are SVG user units."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from bwtest.page.blocks import Bands, Lanes, Track
from bwtest.page.geometry import LETTER, Tick, round_up, scale

WIDTH = 1152
LEFT, RIGHT = 150, WIDTH - 30

_AXIS_HEIGHT = 22
_BAND_HEIGHT = 17
_LANE_GAP = 12
_HALF_HEIGHTS = (22, 13)
"""The height of one direction, in the first and in the second track of a lane."""
_HALF_OF_AN_EMPTY_TRACK = 7
_TRACK_GAP = 4
_MOST_TICKS = 12
_MOST_EDGES = 40
"""With more starts and ends of phases than this, their lines would hide the traffic."""
_THINNEST = 0.5
_TIME_UNITS = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3}

_Scale = Callable[[float], float]


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    def holds(self, text: str) -> bool:
        return self.width >= LETTER * len(text) + 4 and self.height >= 12


class BandRow(NamedTuple):
    bands: Bands
    y: float
    boxes: list[Box]


class TrackPlot(NamedTuple):
    track: Track
    y: float
    """Where zero is."""
    half: float
    sent: list[str]
    """The SVG path of each stretch of known steps."""
    received: list[str]
    gaps: list[Box]


class LanePlot(NamedTuple):
    label: str
    top: float
    tracks: list[TrackPlot]


class LanesPlot(NamedTuple):
    top: float
    bottom: float
    height: float
    ticks: list[Tick]
    edges: list[float]
    """Where phases start and end."""
    rows: list[BandRow]
    lanes: list[LanePlot]


def plot(block: Lanes) -> LanesPlot:
    along = scale(0, block.axis_seconds, LEFT, RIGHT)

    def x(seconds: float) -> float:
        return along(min(seconds, block.seconds))

    y: float = _AXIS_HEIGHT
    rows = []
    for bands in block.bands:
        spans = dict.fromkeys((x(start), x(end)) for start, end in bands.spans)
        boxes = [_box(*span, y, _BAND_HEIGHT - 3) for span in spans]
        rows.append(BandRow(bands, y + (_BAND_HEIGHT - 3) / 2, boxes))
        y += _BAND_HEIGHT
    lanes = []
    for lane in block.lanes:
        top, tracks = y, []
        y += _LANE_GAP / 2
        for track, full in zip(lane.tracks, _HALF_HEIGHTS, strict=True):
            half = full if track.known else _HALF_OF_AN_EMPTY_TRACK
            tracks.append(_track(block, track, x, y + half, half))
            y += 2 * half + _TRACK_GAP
        y += _LANE_GAP / 2 - _TRACK_GAP
        lanes.append(LanePlot(lane.label, top, tracks))
    edges = sorted({x(edge) for bands in block.bands for span in bands.spans for edge in span})
    ticks = [Tick(along(seconds), text) for seconds, text in time_ticks(block.axis_seconds)]
    shown_edges = edges if len(edges) <= _MOST_EDGES else []
    return LanesPlot(_AXIS_HEIGHT - 4, y, y + _AXIS_HEIGHT, ticks, shown_edges, rows, lanes)


def time_ticks(seconds: float, most: int = _MOST_TICKS) -> list[Tick]:
    """Round times from 0 to `seconds`, which is above 0. `Tick.at` is in seconds."""
    unit = next((unit for unit, length in _TIME_UNITS.items() if seconds >= 3 * length), "ms")
    length = _TIME_UNITS[unit]
    step = round_up(seconds / length / most)
    count = int(seconds / length / step + 1e-9)
    return [Tick(n * step * length, f"{n * step:g} {unit}") for n in range(count + 1)]


def _track(block: Lanes, track: Track, x: _Scale, zero: float, half: float) -> TrackPlot:
    if not track.known:
        return TrackPlot(
            track, zero, half, [], [], [_box(LEFT, x(block.seconds), zero - half, 2 * half)]
        )
    areas: dict[int, list[str]] = {-1: [], 1: []}
    unknown: dict[tuple[float, float], list[int]] = {}
    for side, rates in ((-1, track.sent), (1, track.received)):
        y = scale(0, track.top, zero, zero + side * half)
        known_until: float = LEFT
        for first, stretch in _known_stretches(rates):
            edges = [x((first + n) * block.step_seconds) for n in range(len(stretch) + 1)]
            areas[side].append(_area(edges, [*map(y, stretch)], zero))
            unknown.setdefault((known_until, edges[0]), []).append(side)
            known_until = edges[-1]
        unknown.setdefault((known_until, x(block.seconds)), []).append(side)
    gaps = [
        _box(start, end, zero - half if -1 in sides else zero, half * len(set(sides)))
        for (start, end), sides in unknown.items()
        if end > start
    ]
    return TrackPlot(track, zero, half, areas[-1], areas[1], gaps)


def _known_stretches(rates: Sequence[float | None]) -> Iterator[tuple[int, list[float]]]:
    """Yield the number of each stretch's first step, and its rates."""
    for known, group in groupby(enumerate(rates), key=lambda step: step[1] is not None):
        if known:
            steps = [*group]
            yield steps[0][0], [rate or 0 for _, rate in steps]


def _area(edges: Sequence[float], levels: Sequence[float], zero: float) -> str:
    """Draw steps and not slopes, as each figure is a mean over its step."""
    path = f"M{edges[0]:g} {zero:g}"
    for level, steps in groupby(zip(levels, edges[1:], strict=True), key=lambda step: step[0]):
        *_, (_, end) = steps
        path += f"V{level:g}H{end:g}"
    return f"{path}V{zero:g}Z"


def _box(start: float, end: float, y: float, height: float) -> Box:
    return Box(start, y, max(round(end - start, 1), _THINNEST), height)
