"""What a report holds, for some runs or for a fleet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from bwtest.compare.fleet import Fleet
from bwtest.compare.fleet.model import Group, short_name
from bwtest.compare.provenance import format_fact
from bwtest.compare.run import Run
from bwtest.page.assembly import notes, page_of, short_labels
from bwtest.page.blocks import Block, Cell, Dot, Page, Swarm, Table, Text
from bwtest.page.figures import heat_maps, size_charts
from bwtest.page.tables import burn_tables, provenance_tables, result_tables
from nvlinkmon.common.text import UNKNOWN, abbreviate, counted
from nvlinkmon.health.verdict import Finding, NotJudged

_MOST_SWARMS = 12


def page_of_runs(runs: Sequence[Run]) -> Page:
    files = dict(zip(short_labels([run.name for run in runs]), runs, strict=True))
    judgements = [run.judgement for run in runs if run.judgement]
    skipped = [
        NotJudged(f"{label}: {pair.test}, {pair.src} to {pair.dst}", pair.reason)
        for label, run in files.items()
        for pair in run.skipped
    ]
    not_judged = [gap for judged in judgements for gap in judged.not_judged]
    sections: dict[str, Iterable[Block]] = {
        "Findings": _findings(finding for judged in judgements for finding in judged.findings),
        "Burn": burn_tables(files),
        "Every pair": heat_maps(files),
        "Against size": size_charts(files),
        "Results": result_tables(files),
        "Not measured": _gaps([*skipped, *not_judged]),
        "Provenance": provenance_tables(files),
    }
    hosts = abbreviate([*dict.fromkeys(run.host for run in runs)])
    return page_of(f"nvlink-bw results: {hosts}", _lead(files), sections)


def page_of_fleet(fleet: Fleet, runs: Sequence[Run] = ()) -> Page:
    outcome = fleet.verdict.outcome
    summary = (
        f"Verdict: {outcome}. {len(fleet.compared)} of {counted(len(fleet.hosts), 'machine')} "
        f"compared, {len(fleet.drain)} to drain, {len(fleet.suspects)} suspect."
    )
    lead = [
        *(Text(line, "note") for line in fleet.remarks.lines()),
        *notes((run.host, run.provenance.get("note")) for run in runs),
        Text(summary, outcome.replace("unknown", "warn")),
    ]
    hosts = {"Hosts to drain": fleet.hostlist, "Suspects": ",".join(fleet.suspects)}
    sections: dict[str, Iterable[Block]] = {
        **{title: [Text(names, literal=True)] for title, names in hosts.items() if names},
        "Machines": _swarms(fleet),
        "Findings": _findings(fleet.verdict.findings),
        "Not judged": _gaps(fleet.verdict.not_judged),
        "Measures": _measures(fleet.groups),
        "Provenance": _origins(runs),
    }
    return page_of("nvlink-bw fleet comparison", lead, sections)


def _lead(files: Mapping[str, Run]) -> Iterator[Text]:
    yield from notes((label, run.provenance.get("note")) for label, run in files.items())
    for label, run in files.items():
        results = run.measurements.values()
        driver = run.provenance.get("driver") or UNKNOWN
        contents = counted(len(results), "result")
        if run.judgement and run.verdict_only:
            contents = f"a {run.judgement.title}"
        yield Text(
            f"{label}: {contents} from {run.shown_host}, {run.machine_kind}, "
            f"driver {driver}, at {run.shown_time}."
        )
        if run.judgement:
            verdict = run.judgement.verdict
            yield Text(f"{label}: verdict {verdict}.", verdict.replace("unknown", "warn"))
        if failed := [result for result in results if result.failure]:
            first = f"{failed[0].key}: {failed[0].failure}"
            yield Text(f"{label}: {counted(len(failed), 'result')} failed, first {first}", "fail")
        if not run.complete:
            yield Text(f"{label}: the run did not finish.", "warn")
        yield from (Text(f"{label}: {remark}") for remark in run.path_remarks)
        if any(result.busy for result in results):
            yield Text(f"{label}: a GPU was busy, so a low figure is inconclusive.", "warn")


def _findings(findings: Iterable[Finding]) -> Iterator[Table]:
    rows = [
        [
            Cell(finding.severity.value.upper(), finding.severity.value),
            *map(Cell, (finding.code, finding.message, finding.action)),
        ]
        for finding in findings
    ]
    if rows:
        yield Table("", ["severity", "code", "what was seen", "next"], rows)


def _gaps(gaps: Iterable[NotJudged]) -> Iterator[Table]:
    if rows := [[Cell(gap.what), Cell(gap.reason)] for gap in gaps]:
        yield Table("", ["what", "why"], rows)


def _swarms(fleet: Fleet) -> Iterator[Swarm]:
    """For a long sweep, draw only the measures that have findings, and then the last ones."""
    tones = dict.fromkeys(fleet.suspects, "warn") | dict.fromkeys(fleet.drain, "fail")
    with_findings = [finding.evidence.get("measure") for finding in fleet.verdict.findings]
    groups = fleet.groups
    ranked = sorted(range(len(groups)), key=lambda number: groups[number].measure in with_findings)
    for group in (groups[number] for number in sorted(ranked[-_MOST_SWARMS:])):
        dots = [
            Dot(host, short_name(host), level, group.lowest.get(host, level), tones.get(host, ""))
            for host, level in group.levels.items()
        ]
        caption = (
            f"{group.machine_kind}; 100% is {group.unit.with_symbol(group.median)}. A dot is a "
            "machine's typical speed, and its line ends at its slowest pair."
        )
        yield Swarm(group.measure, caption, dots)


def _measures(groups: Sequence[Group]) -> Iterator[Table]:
    rows = []
    for group in groups:
        spread = UNKNOWN if group.spread is None else f"{group.spread:.1%}"
        figures = (str(len(group.levels)), group.unit.with_symbol(group.median), spread)
        rows.append([*map(Cell, (group.machine_kind, group.measure, *figures))])
    if rows:
        yield Table("", ["kind", "measure", "machines", "median", "spread"], rows, (2, 3, 4))


def _origins(runs: Sequence[Run]) -> Iterator[Table]:
    facts = ["time", "version", "driver"]
    if any(run.provenance.get("tester") for run in runs):
        facts.append("tester")
    rows = [
        [
            *map(Cell, (run.shown_host, run.machine_kind)),
            *(Cell(format_fact(run.provenance.get(fact))) for fact in facts),
            Cell(run.name),
        ]
        for run in runs
    ]
    if rows:
        yield Table(counted(len(rows), "file"), ["host", "kind", *facts, "file"], rows, folded=True)
