"""Writes a profile as counter tracks in Chrome's trace format, which Perfetto opens."""

import json
import math
import pickle
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.files import check_replaceable, is_stream, replace_file, writing
from nvlinkmon.profile.curve import Curve
from nvlinkmon.profile.phases import Pass
from nvlinkmon.profile.torch_trace import OUR_PID, TorchTrace

MOST_EVENTS = 3_000_000
"""That is a file of about 300 MB. A browser has to hold all of it."""
_MARGIN_SECONDS = 1.0


class Trace:
    """Keeps the curves in a nameless file beside `path`, until `write` knows on which clock."""

    def __init__(self, path: Path, source: str) -> None:
        self.origin = 0.0
        self.path = path
        self._name = "nvlinkmon (demo, made-up figures)" if source == "demo" else "nvlinkmon"
        self._changed_at = _changed_at(path)
        self._error: OSError | None = None
        self._start, self._end = math.inf, -math.inf
        self._cut_after: float | None = None
        check_replaceable(path)
        folder = None if is_stream(path) else path.resolve().parent
        with writing(path):
            self._spool = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def add_curve(self, gpu: int, path: str, curve: Curve) -> None:
        self._start, self._end = min(self._start, curve.times[0]), max(self._end, curve.times[-1])
        self._keep((f"GPU {gpu} {path} GB/s", curve))

    def add_pass(self, one: Pass) -> None:
        self._keep(one)

    def close(self) -> None:
        with suppress(OSError):  # The disk is full, and the spool is of no more use.
            self._spool.close()

    def clear(self) -> None:
        self._start, self._end = math.inf, -math.inf
        with writing(self.path):
            self._spool.seek(0)
            self._spool.truncate()

    def path_was_written(self) -> bool:
        """Return whether somebody else, such as the job, has written the file meanwhile."""
        return _changed_at(self.path) not in (None, self._changed_at)

    def check_overlap(self, merge: TorchTrace | None) -> None:
        if merge and not (
            merge.start <= self.origin + self._end and self.origin + self._start <= merge.end
        ):
            raise UsageError(
                "the trace to merge is from another time than the profile.",
                "Give --merge a trace that this job wrote.",
            )

    def write(self, merge: TorchTrace | None = None) -> list[str]:
        """Return sentences on what the file lacks."""
        with writing(self.path):
            if self._error:
                raise self._error
            self._spool.seek(0)
            chunks = map(str.encode, self._text(merge))
            replace_file(self.path, _zipped(chunks) if self.path.suffix == ".gz" else chunks)
        if self._cut_after is None:
            return []
        return [
            f"the trace ends after {self._cut_after:.0f} s, at its limit of {MOST_EVENTS:,} "
            "events. Choose fewer GPUs or a longer interval."
        ]

    def _keep(self, item: object) -> None:
        """A full disk costs the trace, and not the summary."""
        if not self._error:
            try:
                pickle.dump(item, self._spool)
            except OSError as error:
                self._error = error

    def _text(self, merge: TorchTrace | None) -> Iterator[str]:
        # A whole second, as PyTorch's is, so that it loses nothing as a float.
        base = merge.base if merge else math.floor(self.origin + min(self._start, 1e9))
        keys = merge.keys if merge else {"baseTimeNanoseconds": int(base) * 10**9}
        yield json.dumps(keys | {"traceEvents": []}).removesuffix("]}") + "\n"
        for event in merge.events if merge else ():
            yield json.dumps(event) + ",\n"
        yield json.dumps(_metadata("process_name", 0, self._name))
        start, end = -math.inf, math.inf
        if merge:
            start = merge.start - self.origin - _MARGIN_SECONDS
            end = merge.end - self.origin + _MARGIN_SECONDS
        events = _Events(self.origin - base)
        for item in _items(self._spool):
            if events.count >= MOST_EVENTS:
                self._cut_after = events.reached - max(start, self._start)
                break
            if isinstance(item, Pass):
                yield events.phase(item) if item.end >= start and item.start <= end else ""
                continue
            track, curve = item
            if curve.times[-1] >= start and curve.times[0] <= end:
                yield events.counter(track, curve, start, end)
        yield events.ends() + "\n]}\n"


class _Events:
    """Spells events, each with the comma that comes before it."""

    def __init__(self, shift: float) -> None:
        self.count = 0
        self.reached = 0.0
        self._shift = shift
        self._last: dict[str, tuple[float, str]] = {}
        """By track: where its last curve ends, and its values there."""
        self._threads: dict[str, int] = {}

    def counter(self, track: str, curve: Curve, start: float, end: float) -> str:
        """A value holds until the next, so one that repeats is left out."""
        lines: list[str] = []
        _, last = self._last.get(track, (0.0, ""))
        for time, tx, rx in curve.rates():
            values = f'"sent":{tx / 1e9:.2f},"received":{rx / 1e9:.2f}'
            if values != last and time <= end:
                if time < start:
                    lines.clear()
                lines.append(self._sample(track, max(time, start), last := values))
        self.reached = min(curve.times[-1], end)
        self._last[track] = self.reached, last
        self.count += len(lines)
        return "".join(lines)

    def ends(self) -> str:
        """Repeat each track's last value where its readings end."""
        return "".join(self._sample(track, *last) for track, last in self._last.items())

    def phase(self, one: Pass) -> str:
        """Each name has a row of its own, because slices on one row must nest."""
        events = []
        if one.name not in self._threads:
            self._threads[one.name] = OUR_PID + 1 + len(self._threads)
            events.append(_metadata("thread_name", self._threads[one.name], one.name))
        start, length = round((one.start + self._shift) * 1e6), round((one.end - one.start) * 1e6)
        place = {"pid": OUR_PID, "tid": self._threads[one.name], "ts": start, "dur": length}
        events.append({"ph": "X", "cat": "phase", "name": one.name} | place)
        self.count += 1
        return "".join(f",\n{json.dumps(event)}" for event in events)

    def _sample(self, track: str, time: float, values: str) -> str:
        ts = round((time + self._shift) * 1e6)
        return f',\n{{"ph":"C","name":"{track}","pid":{OUR_PID},"ts":{ts},"args":{{{values}}}}}'


def _metadata(kind: str, thread: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": kind, "pid": OUR_PID, "tid": thread, "args": {"name": name}}


def _items(spool: IO[bytes]) -> Iterator[Any]:
    with suppress(EOFError):
        while True:
            yield pickle.load(spool)


def _changed_at(path: Path) -> int | None:
    with suppress(OSError):
        if path.is_file() and not is_stream(path):
            return path.stat().st_mtime_ns
    return None


def _zipped(chunks: Iterator[bytes]) -> Iterator[bytes]:
    compressor = zlib.compressobj(wbits=31)
    yield from map(compressor.compress, chunks)
    yield compressor.flush()
