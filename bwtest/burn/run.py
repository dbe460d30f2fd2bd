"""A whole burn: survey, plan, supervise, judge and report."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from bwtest.burn import report
from bwtest.burn.live import live_progress
from bwtest.burn.model import BurnSettings
from bwtest.burn.plan import plan_burn
from bwtest.burn.record import BurnRecord
from bwtest.burn.remember import remembered
from bwtest.burn.supervisor import Supervisor
from bwtest.burn.verdict import BurnStatus, BurnVerdict, judge_burn, refused_burn
from nvlinkmon.common.delivery import Delivery, Renderer
from nvlinkmon.common.errors import NvlinkmonError, UnavailableError
from nvlinkmon.common.formats import Format
from nvlinkmon.common.log import log
from nvlinkmon.common.remarks import NO_REMARKS, Remarks
from nvlinkmon.common.signals import Interruption
from nvlinkmon.hardware.selection import Selector
from nvlinkmon.hardware.xids import LoggedError, fold_errors
from nvlinkmon.health.criteria import Criteria
from nvlinkmon.memory.recall import Recall
from nvlinkmon.sources.kernel_log import KernelLog


def list_gpus(selectors: Sequence[Selector], delivery: Delivery) -> int:
    """Return the exit status."""
    interruption = Interruption()
    interruption.listen()
    with closing(Supervisor(BurnSettings(), interruption.happened)) as supervisor:
        if survey := supervisor.survey():
            inventory = survey.inventory.select(selectors)
            if error := inventory.error_to_report:
                raise error
            listing = partial(report.listing, inventory.entries.values())
            return delivery.write({Format.TEXT: listing}, interruption.exit_code)
    return interruption.exit_code


def run_burn(
    selectors: Sequence[Selector],
    settings: BurnSettings,
    criteria: Criteria,
    recall: Recall,
    delivery: Delivery,
    remarks: Remarks = NO_REMARKS,
    save: Path | None = None,
    kernel_log: Path | None = None,
) -> int:
    """Return the exit status. The file `save` is written even if there is no text to show."""
    interruption = Interruption()
    interruption.listen()
    driver, started = None, time.time()
    logged: list[LoggedError] = []

    def read_log() -> None:
        if errors := opened and opened.errors():
            logged[:] = fold_errors([*logged, *errors])

    try:
        with ExitStack() as stack:
            if opened := KernelLog.open(kernel_log):
                stack.enter_context(closing(opened))
            stack.callback(read_log)
            supervisor = stack.enter_context(closing(Supervisor(settings, interruption.happened)))
            survey = supervisor.survey()
            if not survey:
                log("interrupted before any GPU was burnt.")
                return interruption.exit_code
            driver = survey.inventory.driver
            records = plan_burn(survey, selectors, settings)
            log(report.opening(survey, records, settings))
            _supervise(supervisor, records, settings, read_log)
    except UnavailableError as refusal:
        interrupted = interruption.happened()
        error: NvlinkmonError | None = refusal
        verdict = refused_burn(refusal, logged)
        has_text = bool(verdict.findings or verdict.mentions)
    else:
        interrupted = interruption.happened()
        verdict = judge_burn(
            records,
            survey.inventory,
            settings,
            criteria,
            interrupted=interrupted,
            logged=[*logged, *supervisor.xids],
            stalled_seconds=supervisor.stalled_seconds,
        )
        verdict = remembered(verdict, recall, settings, survey.inventory.gpus, started)
        error = survey.inventory.select(selectors).error_to_report
        burnt_or_skipped = any(record.start or record.skipped for record in records)
        has_text = bool(verdict.findings) or (burnt_or_skipped and not error)
    document = report.as_document(verdict, settings, driver, remarks, interrupted=interrupted)
    renderers: dict[Format, Renderer] = {
        Format.TEXT: partial(report.as_text, verdict, settings, remarks),
        Format.JSON: document.as_json,
    }
    status = interruption.exit_code if interrupted else verdict.exit_code
    if has_text or interrupted or delivery.format is not Format.TEXT:
        status = delivery.write(renderers, status)
    elif save:
        Delivery(Format.JSON, save).write(renderers)
    if verdict.outcome == "unknown" and not interrupted:
        raise error or _not_judged(verdict)
    return status


def _supervise(
    supervisor: Supervisor,
    records: Sequence[BurnRecord],
    settings: BurnSettings,
    read_log: Callable[[], None],
) -> None:
    """The kernel log is read all along, or a long burn would miss some of its errors."""
    burning = [record for record in records if record.device]

    def render() -> str:
        lines = (report.progress_line(record, settings, supervisor.now) for record in burning)
        return "\n".join(lines)

    with live_progress(render, settings.seconds) as tick:

        def on_tick() -> None:
            read_log()
            tick()

        supervisor.burn(records, on_tick)


def _not_judged(verdict: BurnVerdict) -> UnavailableError:
    unjudged = [gpu for gpu in verdict.gpus if gpu.reason]
    first = min(unjudged, key=lambda gpu: gpu.status is BurnStatus.SKIPPED)
    return UnavailableError(f"GPU {first.record.gpu.index} was not judged: {first.reason}.")
