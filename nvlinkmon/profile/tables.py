"""A profile's sentences and tables, for a terminal, a notebook or a report."""

import html
import shlex
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from operator import attrgetter

from nvlinkmon.common.columns import table_lines
from nvlinkmon.common.groups import grouped
from nvlinkmon.common.remarks import Remarks
from nvlinkmon.common.text import UNKNOWN, byte_count, name_gpus, printable
from nvlinkmon.health.steps import advice_lines
from nvlinkmon.health.verdict import Finding
from nvlinkmon.profile.document import GpuProfile, PhaseBytes, ProfileDocument

_WIDTH = 80
_MOST_PHASES = 12
_MOST_ALIKE = 2
_PREFIXES = {"NVLink": "", "PCIe": "pcie_"}
"""The paths, each with the prefix of its fields."""


def heading(profile: ProfileDocument) -> str:
    mark = "" if profile.source == "nvml" else f"[{profile.source}] "
    subject = f"`{shlex.join(profile.command)}`" if profile.command else "The profile"
    if len(subject) > 34:
        subject = f"{subject[:30]}...`"
    ending = "" if profile.exit_status is None else f" and exited with {profile.exit_status}"
    verb = "ran for" if profile.command else "covers"
    return f"{mark}{subject} {verb} {duration(profile.seconds)}{ending}."


def resolution(profile: ProfileDocument) -> str:
    """Each figure is that of the GPU that was read least often."""
    fields = {
        "NVLink": "resolution_seconds",
        "each link": "link_resolution_seconds",
        "PCIe": "pcie_resolution_seconds",
    }
    parts = [
        f"{name} {duration(seconds)}"
        for name, field in fields.items()
        if (seconds := max((getattr(gpu, field) or 0 for gpu in profile.gpus), default=0))
    ]
    return f"Resolution: {', '.join(parts) or UNKNOWN}."


def traffic_table(profile: ProfileDocument) -> list[list[str]]:
    """A header, and a row for each GPU and path. Each pair of rates is sent/received."""
    header = ["GPU", "path", "sent", "received", "mean GB/s", "peak GB/s", "busy", "bursts"]
    return [
        [*header, "a burst"],
        *(
            [str(gpu.index), path, *_traffic_cells(gpu, prefix)]
            for path, prefix in _PREFIXES.items()
            for gpu in profile.gpus
            if prefix or gpu.links_up != 0 or gpu.tx_bytes
        ),
    ]


def phase_table(profile: ProfileDocument) -> list[list[str]]:
    """A header, and a row for each phase. The bytes are those of all GPUs together."""
    fields = ("tx_bytes", "rx_bytes", "pcie_tx_bytes", "pcie_rx_bytes")
    unlinked = {gpu.index for gpu in profile.gpus if gpu.links_up == 0}
    return [
        ["phase", "count", "time", "NVLink sent", "received", "PCIe sent", "received"],
        *(
            [phase.name, str(phase.count), duration(phase.seconds)]
            + [byte_count(_total(phase.gpus, field, unlinked)) for field in fields]
            for phase in profile.phases
        ),
    ]


def as_text(profile: ProfileDocument) -> str:
    lines = [heading(profile), *Remarks(profile.tester, profile.note).lines()]
    lines += table_lines(traffic_table(profile), left={1})
    lines.append(f"GB/s: sent/received. {resolution(profile)}")
    if profile.phases:
        rows = [[printable(name), *rest] for name, *rest in phase_table(profile)]
        lines += ["", *table_lines(rows[: _MOST_PHASES + 1], left={0})]
        if len(profile.phases) > _MOST_PHASES:
            lines.append(f"{len(profile.phases) - _MOST_PHASES} more phases are not shown.")
    if not profile.findings:
        known = any((gpu.tx_bytes, gpu.pcie_tx_bytes) != (None, None) for gpu in profile.gpus)
        lines.append("Nothing stands out." if known else "No traffic could be measured.")
    for alike in grouped(profile.findings, attrgetter("code", "action")).values():
        lines += _hint_lines(alike)
    lines += _wrapped((f"note: {mention}" for mention in profile.mentions), 6)
    return "".join(f"{printable(line)}\n" for line in lines)


def as_html(profile: ProfileDocument) -> str:
    """A fragment for a notebook, which brings its own styles."""
    tables = [traffic_table(profile), *([phase_table(profile)] if profile.phases else [])]
    remarks = [
        f"GB/s: sent/received. {resolution(profile)}",
        *(f"Hint: {finding.message} Next: {finding.action}" for finding in profile.findings),
        *profile.mentions,
    ]
    return (
        _elements("p", [heading(profile)])
        + "".join(
            f"<table><thead><tr>{_elements('th', header)}</tr></thead><tbody>"
            + "".join(f"<tr>{_elements('td', row)}</tr>" for row in rows)
            + "</tbody></table>"
            for header, *rows in tables
        )
        + _elements("p", remarks)
    )


def _hint_lines(alike: Sequence[Finding]) -> Iterator[str]:
    """Hints of one kind share their steps, and only the first few are spelt out."""
    shown = alike if len(alike) <= _MOST_ALIKE + 1 else alike[:_MOST_ALIKE]
    yield from _wrapped((f"hint: {finding.message}" for finding in shown), 6)
    if rest := alike[len(shown) :]:
        gpus = {end.gpu for finding in rest for end in finding.ends if end.gpu is not None}
        where = f", on {name_gpus(gpus)}" if gpus else ""
        yield f"      {len(rest)} more are like that{where}. --save has them all."
    yield from _wrapped(advice_lines("      next: ", alike[0].action), 12)


def _elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{html.escape(printable(text))}</{tag}>" for text in texts)


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.1f} s" if not 600 <= seconds < 1e9 else str(timedelta(seconds=int(seconds)))


def _traffic_cells(gpu: GpuProfile, prefix: str) -> list[str]:
    def figure(name: str) -> float | None:
        value: float | None = getattr(gpu, prefix + name)
        return value

    def rates(kind: str) -> str:
        pair = [figure(f"{kind}_{direction}_bytes_per_second") for direction in ("tx", "rx")]
        return UNKNOWN if pair == [None, None] else "/".join(map(_short_rate, pair))

    busy, bursts = figure("busy_share"), figure("bursts")
    return [
        byte_count(figure("tx_bytes")),
        byte_count(figure("rx_bytes")),
        rates("mean"),
        rates("peak"),
        UNKNOWN if busy is None else f"{busy:.0%}",
        UNKNOWN if bursts is None else str(bursts),
        "-" if bursts == 0 else byte_count(figure("bytes_per_burst")),
    ]


def _short_rate(bytes_per_second: float | None) -> str:
    if bytes_per_second is None:
        return UNKNOWN
    rate = bytes_per_second / 1e9
    return f"{rate:.{(rate < 9.995) + (rate < 99.95)}f}"


def _total(gpus: Iterable[PhaseBytes], field: str, unlinked: set[int]) -> float | None:
    """A sum that lacks a GPU would mislead, so it is unknown."""
    is_pcie = field.startswith("pcie")
    amounts = [getattr(gpu, field) for gpu in gpus if is_pcie or gpu.index not in unlinked]
    return sum(amounts) if amounts and None not in amounts else None


def _wrapped(lines: Iterable[str], indent: int) -> Iterator[str]:
    for line in lines:
        yield from textwrap.wrap(
            printable(line),
            _WIDTH,
            subsequent_indent=" " * indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
