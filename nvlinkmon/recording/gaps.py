"""Finds the samples that a recording lacks, from the times of those that it has."""

from collections.abc import Iterator
from itertools import chain, islice, takewhile, tee

from nvlinkmon.common.text import timestamp
from nvlinkmon.sources.readings import UNJUDGED, DriverDown, DriverUp, Gap, Lost, Reading, Sample

_GAP_SECONDS = 5.0
"""A sample that is this late leaves a gap, even if the sampler knew that it was late. The limit is
ours: the sampler replaces a thread that hangs in less time."""

_LATEST = 1.75
"""The most intervals between two samples if no tick was skipped. See `Ticks`."""
_LOOK_AHEAD = 10_000
_EXPLAIN_A_PAUSE = frozenset({DriverUp, DriverDown, Lost, Gap})


def with_gaps(readings: Iterator[Reading]) -> Iterator[Reading]:
    """Pass the readings on, with a `Gap` in front of the first one after missing samples."""
    run: Reading | None = None
    interval = 0.0
    last: Reading | None = None  # the sample that the next must follow in time
    while reading := next(readings, None):
        value, reason = reading.value, None
        if type(value) in UNJUDGED:  # Other threads take some of these, so their order is loose.
            yield reading
            continue
        if isinstance(value, DriverUp):
            # Each file of a rotated recording repeats its run's first line.
            if reading != run:
                reason = _between_runs(last, reading, interval)
                run, interval, last = reading, value.interval, None
        elif type(value) in _EXPLAIN_A_PAUSE:
            last = None
        elif last and reading.time - last.time > _LATEST * interval:
            readings, ahead = tee(readings)
            reason, last = _why_late(last, chain([reading], ahead), interval), None
            del ahead  # or it would keep every later reading in memory
        elif last and isinstance(value, Sample) and reading.time <= last.time:
            reason = (
                f"the sample of {timestamp(reading.wall)} is out of order: lines are repeated, "
                "or two monitors wrote to the file"
            )
        if reason:
            yield Reading(reading.time, reading.wall, None, Gap(reason))
        if isinstance(value, Sample) and run:
            last = reading
        yield reading


def _between_runs(last: Reading | None, start: Reading, interval: float) -> str | None:
    if last and start.wall - last.wall > interval + _GAP_SECONDS:
        return _missing(last.wall, start.wall - last.wall)
    return None


def _why_late(last: Reading, ahead: Iterator[Reading], interval: float) -> str | None:
    """The sampler counts the ticks that it skipped, in the sample after the late one."""
    run = takewhile(
        lambda reading: type(reading.value) not in _EXPLAIN_A_PAUSE, islice(ahead, _LOOK_AHEAD)
    )
    samples = ((reading, reading.value) for reading in run if isinstance(reading.value, Sample))
    late, following = next(samples, None), next(samples, None)
    if not late:
        return None
    allowed = interval + _GAP_SECONDS
    if following:
        # After a late sample, the next tick may be up to a quarter of an interval further off.
        ticks = following[1].missed + _LATEST + 0.25 * bool(late[1].missed)
        allowed = min(allowed, ticks * interval)
    seconds = late[0].time - last.time
    return _missing(last.wall, seconds) if seconds > allowed else None


def _missing(start: float, seconds: float) -> str:
    return f"samples are missing for {seconds:.1f} s after {timestamp(start)}"
