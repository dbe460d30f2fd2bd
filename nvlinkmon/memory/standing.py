"""What the memory adds to a verdict on the present. It touches no driver, clock or file."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from nvlinkmon.common.durations import format_duration
from nvlinkmon.common.text import timestamp
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.health import catalogue
from nvlinkmon.health.causes import fold
from nvlinkmon.health.naming import part_name, with_jobs_of
from nvlinkmon.health.sightings import Sighting, combine, covers
from nvlinkmon.health.verdict import Finding, NotJudged, Verdict
from nvlinkmon.memory.load_test import ENOUGH_BURN_SECONDS
from nvlinkmon.memory.model import Failure, Memory, key_of

_OF_HISTORY = (catalogue.LINK_FLAPPING.code, catalogue.XID_STORM.code)


def with_standing(
    verdict: Verdict, memory: Memory, selected: Collection[Gpu] | None = None
) -> Verdict:
    """Add the failures that stand, on the `selected` GPUs or else on the whole machine."""
    standing = [
        replace(failure, finding=memory.renumbered(failure.finding))
        for failure in memory.standing
        if _concerns(failure.finding, selected)
    ]
    returned = [item for item in standing if item.finding.code == catalogue.FAILURE_RETURNED.code]
    earlier = (Sighting(item.finding, item.wall) for item in standing if item not in returned)
    present = [_with_first_jobs(finding, memory) for finding in verdict.findings]
    # A failure that returned stands beside its cause, which must not absorb it.
    findings = (*(item.finding for item in returned), *combine(present, earlier))
    mentions = (*verdict.mentions, *_how_they_end(standing))
    verdict = replace(verdict, findings=findings, mentions=mentions)
    if memory.damaged is None:
        return verdict
    return in_doubt(
        verdict,
        f"the memory was damaged at {timestamp(memory.damaged)}. Run `sudo nvlink-bw check` on "
        "the idle machine, or `sudo nvlinkmon clear`",
    )


def with_history(
    verdict: Verdict, memory: Memory, selected: Collection[Gpu] | None = None
) -> Verdict:
    """Add the flapping and the storms that the service sees, and a short watch cannot."""
    seen = memory.service.verdict.findings if memory.service else ()
    more = [
        finding
        for finding in seen
        if finding.code in _OF_HISTORY
        and _concerns(finding, selected)
        and not any(covers(own, finding) for own in verdict.findings)
    ]
    return replace(verdict, findings=fold((*verdict.findings, *more))) if more else verdict


def in_doubt(verdict: Verdict, reason: str, what: str = "earlier failures") -> Verdict:
    """Make the verdict `unknown`, unless something has failed."""
    gaps = (NotJudged(what, reason), *verdict.not_judged)
    return replace(verdict, not_judged=gaps, conclusive=False)


def _concerns(finding: Finding, selected: Collection[Gpu] | None) -> bool:
    ends = [end for end in finding.ends if end.gpu is not None]
    if selected is None or not ends:
        return True
    slots = {gpu.pci_bus_id for gpu in selected} | {gpu.index for gpu in selected}
    return any((end.pci_bus_id or end.gpu) in slots for end in ends)


def _with_first_jobs(finding: Finding, memory: Memory) -> Finding:
    """After a restart, a failure still names the jobs that it began under."""
    known = memory.failures.get(key_of(finding))
    return with_jobs_of(finding, known.finding) if known and not known.ended else finding


def _how_they_end(standing: Iterable[Failure]) -> list[str]:
    sentences = []
    for failure in standing:
        which, test = "A failure", "check"
        if failure.burn:
            which = f"The failure of {part_name(failure.finding)}"
            test = f"burn {format_duration(min(failure.burn.seconds, ENOUGH_BURN_SECONDS))}"
        sentences.append(
            f"{which} stands until its part passes `sudo nvlink-bw {test}`, or until "
            "`sudo nvlinkmon clear`."
        )
    return list(dict.fromkeys(sentences))
