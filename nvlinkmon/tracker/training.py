"""Tells when missing links may still be training, after a boot, a reset or a driver upgrade."""

from nvlinkmon.health import catalogue
from nvlinkmon.health.thresholds import FABRIC_START_SECONDS, just_started
from nvlinkmon.health.verdict import Verdict
from nvlinkmon.tracker.snapshot import GpuState, Snapshot


class Training:
    """One is made each time the driver is opened."""

    def __init__(self, opened_at: float) -> None:
        self._deadline = opened_at + FABRIC_START_SECONDS
        self._going_on: bool | None = None

    def goes_on(self, time: float, snapshot: Snapshot, verdict: Verdict) -> bool:
        """It must show in the first verdict, and ends when every link has come up."""
        if snapshot.settled:
            if self._going_on is None:
                self._going_on = any(map(_is_starting, snapshot.gpus))
            missing = any(finding.code in catalogue.MISSING_LINKS for finding in verdict.findings)
            self._going_on &= missing and time < self._deadline
        return self._going_on is not False


def _is_starting(state: GpuState) -> bool:
    fabric, wiring = state.condition.fabric, state.wiring
    return (
        just_started(state.condition.uptime_seconds)
        or bool(fabric and fabric.state != "completed")
        or bool(wiring.expected and wiring.links_up == 0)
    )
