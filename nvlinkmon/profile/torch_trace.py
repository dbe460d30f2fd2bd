"""Reads a trace of PyTorch's profiler, and finds its clock."""

import gzip
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from nvlinkmon.common.documents import parse_json
from nvlinkmon.common.errors import UsageError

LARGEST_TRACE = 2**30
OUR_PID = 2**22 + 1
"""The process that holds our tracks. No process on Linux has this id."""
_ADVICE = "Give --merge the file that PyTorch's `export_chrome_trace` wrote."


class TorchTrace(NamedTuple):
    """A trace of PyTorch's profiler. An event happened `ts` microseconds after `base`."""

    keys: dict[str, Any]
    events: list[Any]
    base: float
    """Unix seconds, as are `start` and `end`."""
    start: float
    end: float

    @classmethod
    def read(cls, path: Path) -> "TorchTrace":
        place = repr(str(path))
        try:
            with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
                data = file.read(LARGEST_TRACE + 1)
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise UsageError(f"cannot read the trace {place}: {cause}.", _ADVICE) from None
        if len(data) > LARGEST_TRACE:
            raise UsageError(f"{place} is larger than 1 GiB.", "Profile fewer steps.")
        keys = parse_json(data, place, _ADVICE)
        try:
            # The tracks of an earlier merge would show twice.
            events = [event for event in keys.pop("traceEvents") if event.get("pid") != OUR_PID]
            # Older releases have no base, and count from 1970.
            base = int(keys.get("baseTimeNanoseconds", 0)) / 1e9
            timed = [event for event in events if "ts" in event]
            start = min(float(event["ts"]) for event in timed)
            end = max(float(event["ts"]) + float(event.get("dur", 0)) for event in timed)
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise UsageError(f"{place} is not a trace with timed events.", _ADVICE) from None
        return cls(keys, events, base, base + start / 1e6, base + end / 1e6)
