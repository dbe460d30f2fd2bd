"""The memory as a command sees it that runs beside the service: `health`, `check` or `status`."""

import time
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.common.text import timestamp
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.health.criteria import Criteria
from nvlinkmon.health.sightings import Sighting, combine
from nvlinkmon.health.thresholds import HISTORY_SECONDS
from nvlinkmon.health.verdict import Verdict
from nvlinkmon.memory.criteria import with_the_services
from nvlinkmon.memory.heartbeat import STALE_SECONDS, heartbeat_age
from nvlinkmon.memory.ledger import stands
from nvlinkmon.memory.location import no_memory
from nvlinkmon.memory.model import Memory, Report
from nvlinkmon.memory.standing import in_doubt, with_history, with_standing
from nvlinkmon.memory.store import DISK_FULL, Store

CHECK_SECONDS = 7200.0
"""How long a check's verdict counts. The shipped timer runs one every hour."""
_CATCH_UP_SECONDS = 5.0
_NOT_UPDATING = "the service is not updating its memory. See `journalctl -u nvlinkmon`"


class Recall:
    """One reading of the memory. A memory that cannot be read gives no error, and no pass."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.memory: Memory | None = None
        self._error: str | None = None
        self._mentions: list[str] = []
        # The heartbeat comes first. The service commits its verdict before it beats.
        self._age = heartbeat_age(folder) if folder else None
        try:
            self.memory = Store(folder).read() if folder else None
        except UnavailableError as error:
            self._error = error.cause
        if self.memory and folder and Store(folder).disk_is_full:
            self._error = DISK_FULL

    def criteria(self, own: Criteria) -> Criteria:
        """Take from the service what a command has not set itself. `added_to` then says so."""
        criteria, self._mentions = with_the_services(own, self.memory)
        return criteria

    def refreshed(self) -> "Recall":
        """Read the memory again, once a running service has allowed for every clearance."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while (recall := Recall(self.folder))._behind() and time.monotonic() < deadline:
            time.sleep(0.1)
        recall._mentions = self._mentions
        return recall

    def added_to(self, verdict: Verdict, selected: Collection[Gpu] | None = None) -> Verdict:
        """Add what the memory knows of the `selected` GPUs, or else of the whole machine."""
        if self._error or (self._age or 0) > STALE_SECONDS:
            verdict = in_doubt(verdict, self._error or _NOT_UPDATING)
        if not self.memory:
            return verdict
        verdict = replace(verdict, mentions=(*self._mentions, *verdict.mentions))
        service = self.memory.service
        recent = service and (self._age is not None or _age_of(service) < HISTORY_SECONDS)
        if recent and self._allows_for_clearances(service):
            verdict = with_history(verdict, self.memory, selected)
        return with_standing(verdict, self.memory, selected)

    def status(self) -> Verdict:
        """The standing verdict: the service's, with the last check's and the earlier failures."""
        memory = self.memory
        if not memory:
            return in_doubt(Verdict(), self._error or no_memory(self.folder), "the machine")
        check = memory.check
        if check and (_age_of(check) > CHECK_SECONDS or not self._allows_for_clearances(check)):
            check = None
        service = memory.service
        if service and not (service.brief and check and check.wall > service.wall):
            verdict = self._of_the_service(service)
        elif check:
            verdict = replace(check.verdict, findings=())
        else:
            verdict = in_doubt(Verdict(), "no service or recent check has written", "the present")
        if check:  # Its failures are among the standing ones, unless they have ended.
            rest = (finding for finding in check.verdict.findings if not stands(finding))
            findings = combine(verdict.findings, (Sighting(item, check.wall) for item in rest))
            mention = f"The last check, at {timestamp(check.wall)}: {check.verdict.outcome}."
            verdict = replace(verdict, findings=findings, mentions=(*verdict.mentions, mention))
        return with_standing(in_doubt(verdict, self._error) if self._error else verdict, memory)

    def _of_the_service(self, report: Report) -> Verdict:
        if not self._allows_for_clearances(report):
            reason = "the service has not judged the machine since a failure was ended"
        elif self._age is None:
            if report.stopped and _age_of(report) <= STALE_SECONDS:  # It may only be restarting.
                return report.verdict
            reason = "the service is not running"
        elif self._age > STALE_SECONDS:
            reason = _NOT_UPDATING
        else:
            return report.verdict
        return in_doubt(Verdict(), reason, "the present")

    def _allows_for_clearances(self, report: Report | None) -> bool:
        return bool(report and self.memory and report.clearance == self.memory.last_clearance)

    def _behind(self) -> bool:
        service = self.memory.service if self.memory else None
        return self._age is not None and not self._allows_for_clearances(service)


def _age_of(report: Report) -> float:
    return abs(time.time() - report.wall)
