"""What a report holds, for the profiles of jobs."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from operator import attrgetter

from bwtest.compare.provenance import format_fact
from bwtest.page.assembly import notes, page_of, short_labels
from bwtest.page.blocks import Block, Cell, Page, Table, Text
from bwtest.page.lanes import timelines
from bwtest.page.link_maps import link_maps
from bwtest.page.tables import facts_table
from nvlinkmon.common.groups import grouped
from nvlinkmon.common.text import UNKNOWN, abbreviate, share
from nvlinkmon.health.steps import advice_lines
from nvlinkmon.profile.document import GpuProfile, ProfileDocument
from nvlinkmon.profile.tables import heading, phase_table, traffic_table

_MADE_UP = "These figures are made up by --demo, and say nothing about any hardware."
_FACTS = ("host", "time", "exit_status", "source", "version", "driver", "tester", "note")


def page_of_profiles(by_path: Mapping[str, ProfileDocument]) -> Page:
    files = dict(zip(short_labels([*by_path]), by_path.values(), strict=True))

    def each(blocks: Callable[[str, ProfileDocument], Iterable[Block]]) -> Iterator[Block]:
        for label, profile in files.items():
            yield from blocks(f"{label}: " if len(files) > 1 else "", profile)

    facts = {
        label: {fact.replace("_", " "): getattr(profile, fact) for fact in _FACTS}
        for label, profile in files.items()
    }
    sections: dict[str, Iterable[Block]] = {
        "Hints, not a verdict": each(_hints),
        "Timeline": timelines(files),
        "Traffic": each(_traffic),
        "Phases": each(_phases),
        "Links": each(link_maps),
        "Provenance": [facts_table(facts), *each(_conditions)],
    }
    hosts = [*dict.fromkeys(profile.host for profile in files.values() if profile.host)]
    title = f"nvlinkmon profile: {abbreviate(hosts)}" if hosts else "nvlinkmon profile"
    page = page_of(title, _lead(files), sections)
    return replace(page, figures_are="from the GPUs' counters, which count every process")


def _lead(files: Mapping[str, ProfileDocument]) -> Iterator[Text]:
    yield from notes((label, each.source == "demo" and _MADE_UP) for label, each in files.items())
    yield from notes((label, each.note) for label, each in files.items())
    for label, profile in files.items():
        yield Text(
            f"{label}: {heading(profile)} It began at {profile.time or 'an unknown time'}, "
            f"on {profile.host or 'a host that the file does not name'}."
        )
        if (command := shlex.join(profile.command)) not in heading(profile):
            yield Text(command, literal=True)


def _hints(prefix: str, profile: ProfileDocument) -> Iterator[Block]:
    """Hints of one kind share a banner and their steps."""
    for first, *rest in grouped(profile.findings, attrgetter("code", "action")).values():
        yield Text(f"{prefix}{first.message} [{first.code}]", "warn")
        if rest:
            rows = [[Cell(finding.message)] for finding in rest]
            yield Table("", [f"{len(rest)} more like it"], rows)
        yield from (Text(step.strip()) for step in advice_lines("Next: ", first.action))
    if not profile.findings:
        yield Text(f"{prefix}There are no hints. That is no test of the hardware.")
    yield from (Text(f"{prefix}Note: {mention}") for mention in profile.mentions)


def _traffic(prefix: str, profile: ProfileDocument) -> Iterator[Table]:
    title = f"{prefix}Each GPU; rates are sent/received"
    return _table(title, traffic_table(profile), first_number=2)


def _phases(prefix: str, profile: ProfileDocument) -> Iterator[Table]:
    return _table(f"{prefix}All GPUs together", phase_table(profile), first_number=1)


def _table(title: str, texts: list[list[str]], first_number: int) -> Iterator[Table]:
    headings, *rows = texts
    if rows:
        cells = [[*map(Cell, row)] for row in rows]
        numeric = range(first_number, len(headings))
        yield Table(title, headings, cells, numeric)


def _conditions(prefix: str, profile: ProfileDocument) -> Iterator[Table]:
    headings = ["GPU", "name", "UUID", "links up", "peak °C", "mean W", "throttled"]
    if rows := [[*map(Cell, _condition(gpu))] for gpu in profile.gpus]:
        yield Table(f"{prefix}GPUs", [*headings, "other processes"], rows, (3, 4, 5))


def _condition(gpu: GpuProfile) -> list[str]:
    causes = f" ({', '.join(gpu.throttled_by)})" if gpu.throttled_by else ""
    others = gpu.other_processes
    return [
        *map(format_fact, (gpu.index, gpu.name, gpu.uuid, gpu.links_up, gpu.max_celsius)),
        UNKNOWN if gpu.mean_watts is None else f"{gpu.mean_watts:.0f}",
        share(gpu.throttled_share, 1) + causes,
        UNKNOWN if others is None else abbreviate([*map(str, others)]) or "none",
    ]
