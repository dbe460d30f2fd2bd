"""How values are spelt for people and for spreadsheets."""

import csv
import io
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timezone
from itertools import groupby

UNKNOWN = "n/a"


def gigabytes(bytes_per_second: float | None) -> str:
    """Spell a rate in GB/s (10⁹ bytes), without the unit."""
    return UNKNOWN if bytes_per_second is None else f"{bytes_per_second / 1e9:.2f}"


def byte_count(size: float | None) -> str:
    """Spell bytes with three digits, in the decimal units of GB/s, such as `4.80 TB`."""
    if size is None:
        return UNKNOWN
    for unit in ("B", "kB", "MB", "GB", "TB", "PB", "EB"):
        if size < 999.5 or unit == "EB":
            break
        size /= 1000
    decimals = 0 if unit == "B" else (size < 9.995) + (size < 99.95)
    return f"{size:.{decimals}f} {unit}"


def share(part: float | None, whole: float | None) -> str:
    return UNKNOWN if part is None or not whole else f"{part / whole:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def ranges(numbers: Iterable[int]) -> str:
    """Spell numbers as ranges, such as `0-3,6`. `--gpus` takes the same form."""
    runs = groupby(enumerate(sorted(set(numbers))), key=lambda pair: pair[1] - pair[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def name_gpus(indices: Collection[int]) -> str:
    return f"GPU{'' if len(indices) == 1 else 's'} {ranges(indices)}"


def abbreviate(names: Sequence[str], most: int = 8) -> str:
    """Such as `node1, node2 and 30 more`."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def timestamp(unix_seconds: float) -> str:
    """ISO 8601 in UTC, to the millisecond."""
    moment = datetime.fromtimestamp(unix_seconds, timezone.utc)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot start a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def csv_lines(rows: Iterable[Iterable[object]]) -> str:
    """Write rows as CSV. None is an empty cell, and no text can pass for a spreadsheet formula."""
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerows([_cell(value) for value in row] for row in rows)
    return out.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text
    return value
