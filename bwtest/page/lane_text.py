"""A timeline in characters, for Markdown."""

import math
from collections.abc import Iterator, Sequence

from bwtest.page.blocks import Lanes
from bwtest.page.lane_geometry import time_ticks
from nvlinkmon.common.text import UNKNOWN, printable
from nvlinkmon.profile.tables import duration

_MOST_COLUMNS = 64
_MOST_TICKS = 6
_LABEL = 24
_BARS = "▁▂▃▄▅▆▇█"
_IDLE, _GAP, _BAND = "_", "?", "="
_IDLE_SHARE = 0.01


def legend(block: Lanes) -> str:
    tops = " and ".join(f"{track.top:g} GB/s of {track.label}" for track in block.lanes[0].tracks)
    return (
        f"A column is the mean over {duration(_steps_a_column(block) * block.step_seconds)}. "
        f"{_BARS[-1]} is {tops}, one way. {_IDLE} is under {_IDLE_SHARE:.0%} of that. "
        f"{_GAP} holds an unknown step."
    )


def lines(block: Lanes) -> Iterator[str]:
    steps = _steps_a_column(block)
    length = steps * block.step_seconds
    columns = range(_whole(block.seconds / length))
    axis = ""
    for seconds, text in time_ticks(block.seconds, _MOST_TICKS):
        if (column := int(seconds / length + 1e-9)) >= len(axis):
            axis = f"{axis:<{column}}|{text} "
    yield _line("", axis)
    for label, spans in block.bands:
        covered = set()
        for start, end in spans:
            first = min(int(start / length + 1e-9), columns[-1])
            covered |= {first, *columns[first : _whole(end / length)]}
        band = "".join(_BAND if column in covered else " " for column in columns)
        # The name comes last, as wide letters before the band would move it.
        yield _line("phase", f"{band}  {printable(label)}")
    every = _whole(block.seconds / block.step_seconds)
    for lane in block.lanes:
        yield ""
        for track in lane.tracks:
            for way, rates in (("sent", track.sent), ("received", track.received)):
                starts = [column * steps for column in columns]
                bars = (_bar(rates, at, min(at + steps, every), track.top) for at in starts)
                row = "".join(bars) if rates else UNKNOWN
                yield _line(f"{lane.label} {track.label} {way}", row)


def _steps_a_column(block: Lanes) -> int:
    return _whole(block.axis_seconds / block.step_seconds / _MOST_COLUMNS)


def _whole(count: float) -> int:
    """Round up to 1 or more, but not for the error of a division."""
    return max(1, math.ceil(count - 1e-9))


def _bar(rates: Sequence[float | None], first: int, end: int, top: float) -> str:
    known = [rate for rate in rates[first:end] if rate is not None]
    if not known or len(known) < end - first:
        return _GAP
    share = sum(known) / len(known) / top
    if share < _IDLE_SHARE:
        return _IDLE
    return _BARS[min(_whole(share * len(_BARS)), len(_BARS)) - 1]


def _line(label: str, row: str) -> str:
    return f"{label:<{_LABEL}} {row}".rstrip()
