"""Short names for a finding's part and jobs, for drain reasons and alerts."""

from collections.abc import Iterable
from dataclasses import replace

from nvlinkmon.common.text import abbreviate, name_gpus, printable, ranges
from nvlinkmon.hardware.model import Workload
from nvlinkmon.health.verdict import Finding, Scope, Verdict

HEADLINE_WIDTH = 80
"""The most that node-problem-detector keeps of a plugin's output by default."""
_MOST_JOBS = 4


def part_name(finding: Finding) -> str:
    """Such as `GPU 3 link 7`, `GPUs 3-4` or `switch 00000000:05:00.0`."""
    on_gpus = [end for end in finding.ends if end.gpu is not None]
    bus_ids = [end.pci_bus_id for end in finding.ends if end.gpu is None and end.pci_bus_id]
    if finding.scope is Scope.SWITCH:
        return f"switch {bus_ids[0]}" if bus_ids else "a switch"
    if finding.scope is Scope.HOST or not (on_gpus or bus_ids):
        return "host"
    if not on_gpus:
        return f"GPU {bus_ids[0]}"
    numbered = [(end.gpu, end.link) for end in on_gpus if end.link is not None]
    if finding.scope is Scope.LINK and numbered:
        gpu = min(index or 0 for index, _ in numbered)  # Either end gives a cable the same name.
        links = {link for index, link in numbered if index == gpu}
        return f"GPU {gpu} link{'s' * (len(links) > 1)} {ranges(links)}"
    return name_gpus({end.gpu or 0 for end in on_gpus})


def headline(verdict: Verdict) -> str:
    """The verdict in one short line. The part comes first, as `sinfo -R` shows 20 characters."""
    if verdict.outcome == "pass":
        line = f"pass: {verdict.covered[0]}"
    elif verdict.outcome == "unknown":
        line = f"unknown: {verdict.not_judged[0].reason if verdict.not_judged else 'no readings'}"
    else:
        worst, *rest = verdict.worst_first()
        line = f"{part_name(worst)}: {worst.severity.value.upper()} {worst.code}"
        line += f" (and {len(rest)} more)" if rest else ""
    line = printable(line)
    return line if len(line) <= HEADLINE_WIDTH else f"{line[: HEADLINE_WIDTH - 3]}..."


def workloads_in(finding: Finding) -> tuple[Workload, ...]:
    return tuple(Workload(**workload) for workload in finding.evidence.get("workloads", ()))


def jobs_of(finding: Finding) -> str:
    """Such as `Slurm job 123`. It is empty if no job is known to have used the part."""
    return _name_jobs(workloads_in(finding))


def with_jobs(finding: Finding, workloads: Iterable[Workload]) -> Finding:
    message, evidence = mention_jobs(finding.message, workloads)
    return replace(finding, message=message, evidence={**finding.evidence, **evidence})


def with_jobs_of(finding: Finding, other: Finding) -> Finding:
    """Give the finding the other's jobs in place of its own."""
    evidence = {key: value for key, value in finding.evidence.items() if key != "workloads"}
    message = finding.message.replace(_sentence(workloads_in(finding)), "")
    return with_jobs(replace(finding, message=message, evidence=evidence), workloads_in(other))


def mention_jobs(message: str, workloads: Iterable[Workload]) -> tuple[str, dict[str, object]]:
    """Return the message with a sentence on the jobs, and the same for programs."""
    jobs = list(dict.fromkeys(workloads))
    if not jobs:
        return message, {}
    details: dict[str, object] = {"workloads": [job._asdict() for job in jobs]}
    return f"{message.rstrip('.')}.{_sentence(jobs)}", details


def _sentence(workloads: Iterable[Workload]) -> str:
    return f" It was in use by {_name_jobs(workloads)}."


def _name_jobs(workloads: Iterable[Workload]) -> str:
    names = [
        f"Slurm job {job.slurm_job}" if job.slurm_job else f"pod {job.pod_uid}" for job in workloads
    ]
    return abbreviate(names, _MOST_JOBS)
