"""One run of the monitor: joins the readings to the outputs, and answers signals."""

import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.common.files import check_replaceable
from nvlinkmon.common.progress import ProgressLines
from nvlinkmon.common.signals import on_signals
from nvlinkmon.config import Settings
from nvlinkmon.daemon.batches import Batches
from nvlinkmon.daemon.feed import open_feed
from nvlinkmon.daemon.monitor import Listeners, Monitor
from nvlinkmon.daemon.reload import Reloader
from nvlinkmon.daemon.systemd import Notifier
from nvlinkmon.hardware.baseline import baseline_gpus
from nvlinkmon.health.criteria import Criteria
from nvlinkmon.health.events import Event
from nvlinkmon.health.naming import headline
from nvlinkmon.memory.location import state_folder
from nvlinkmon.outputs.log import Diagnostics, Log
from nvlinkmon.outputs.textfile import Textfile
from nvlinkmon.outputs.totals import Totals
from nvlinkmon.outputs.writer import Writer
from nvlinkmon.sampler import Control, SamplingPlan
from nvlinkmon.sources.readings import Reading, Sink, Users
from nvlinkmon.tracker import Tracker
from nvlinkmon.tracker.snapshot import RateReport

if TYPE_CHECKING:
    from nvlinkmon.daemon.keeper import Keeper

# After each driver call, the sampler may wait this long for the GIL while a scrape is rendered.
# With Python's default of 5 ms, that would add 40 ms to a sample of 8 GPUs.
_SWITCH_SECONDS = 0.0001


class Service:
    def __init__(
        self, settings: Settings, reload: Callable[[], Settings], save: Path | None = None
    ) -> None:
        """`reload` reads the settings again. The file `save` gets the lines too, as JSON."""
        self._settings = settings
        self._save = save
        self._count = 1 if settings.once else settings.count
        self._listen = None if settings.once else settings.listen
        self._notifier = Notifier(self._status)
        self._control = Control(self._notifier.beat)
        self._diagnostics = Diagnostics()
        self._reloader = Reloader(settings, reload, self._reconfigure, self._diagnostics)
        self._keeper: Keeper | None = None
        self._writers: list[Writer] = []
        self._failures: list[str] = []
        self._totals = Totals()
        self._interrupted = self._ended = False
        plan = SamplingPlan(
            settings.interval,
            settings.gpus,
            wait_for_driver=self._listen is not None,
            users=settings.workloads or not settings.once,
            kernel_log=None if settings.demo else settings.kernel_log,
        )
        self._feed = open_feed(
            settings,
            plan,
            self._control,
            paced=self._listen is not None,
            progress=ProgressLines(self._note_progress),
        )

    def run(self) -> None:
        sys.setswitchinterval(_SWITCH_SECONDS)
        on_signals({signal.SIGUSR1: self._control.release, signal.SIGUSR2: self._control.retake})
        on_signals({signal.SIGHUP: self._hang_up})
        self._serve()
        if self._failures and not self._interrupted:
            raise UnavailableError(
                "the output is incomplete.", "Make room for it, or write it elsewhere."
            )

    def _serve(self) -> None:
        with ExitStack() as stack:
            stack.callback(self._finish_lines)
            sink = self._assemble()
            # These handlers come after the files are open. Opening a named pipe waits for a
            # reader, and only the signals' default action can end that wait.
            on_signals(dict.fromkeys((signal.SIGTERM, signal.SIGINT), self._interrupt))
            if self._keeper:
                self._keeper.start(self._monitor)
                stack.callback(self._keeper.finish)
            self._reloader.start()
            self._publish(stack)
            stack.callback(self._notifier.stopping)
            stack.callback(self._monitor.close)
            stack.callback(self._batches.flush)
            self._feed.run(sink)

    def _assemble(self) -> Sink:
        settings, diagnostics = self._settings, self._diagnostics
        criteria = self._criteria(settings)
        tracker = Tracker(criteria.baseline, criteria.limits)
        self._log = Log(settings, self._feed.name, diagnostics, self._interrupt, self._save)
        self._writers += self._log.writers
        listeners = Listeners(self._event, self._report(), diagnostics.note, self._control.stop)
        if folder := self._state_folder():
            from nvlinkmon.daemon.keeper import Keeper

            self._keeper = Keeper(
                folder,
                diagnostics.warn,
                self._log.event,
                brief=bool(self._count),
                serving=bool(self._listen or settings.textfile),
            )
            self._keeper.set_criteria(criteria, settings.baseline)
            listeners = replace(listeners, judged=self._keeper.take)
        if settings.record:
            from nvlinkmon.recording.recorder import Recorder

            recorder = Recorder(settings.record, self._feed.name, diagnostics.warn)
            self._writers.append(recorder.writer)
            listeners = replace(listeners, reading=recorder.take)
        log_interval = None if settings.once else settings.log_interval
        self._monitor = Monitor(tracker, listeners, log_interval, self._count)
        self._batches = Batches(self._monitor.take, settings.interval)

        def at_the_readers_pace(reading: Reading) -> None:
            while any(writer.busy for writer in self._log.writers):
                self._control.pause(0.01)
            self._monitor.take(reading)

        return at_the_readers_pace if settings.replay else self._batches.take

    def _note_progress(self, line: str) -> None:
        """A replay's progress is never a bar, and stays out from between the lines of rates."""
        rates_on_stdout = not (self._settings.output or self._settings.quiet)
        if not (rates_on_stdout and os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())):
            self._diagnostics.writer.write(f"{line}\n")

    def _criteria(self, settings: Settings) -> Criteria:
        return Criteria(baseline_gpus(settings.baseline, self._feed.name), settings.thresholds)

    def _state_folder(self) -> Path | None:
        """Without --state-dir, only the service's own user keeps the memory."""
        given = self._settings.state_dir
        folder = state_folder(given)
        if folder and self._feed.name != "nvml":
            if given:
                self._diagnostics.note(f"a {self._feed.name} keeps no memory, as it is no machine.")
            return None
        return folder if folder and (given or folder.stat().st_uid == os.geteuid()) else None

    def _event(self, event: Event) -> None:
        if self._keeper:
            self._keeper.take(event)
        self._log.event(event)

    def _report(self) -> Callable[[RateReport], None] | None:
        return None if self._settings.quiet and not self._save else self._log.report

    def _hang_up(self) -> None:
        if self._reloader.terminal_closed:
            self._interrupt()
        else:
            self._reloader.request()

    def _reconfigure(self, settings: Settings) -> None:
        criteria = self._criteria(settings)
        self._writers += self._log.reconfigure(settings)
        self._settings = settings
        log_interval = None if settings.once else settings.log_interval
        self._monitor.reconfigure(criteria, self._report(), log_interval)
        if self._keeper:
            self._keeper.set_criteria(criteria, settings.baseline)

    def _publish(self, stack: ExitStack) -> None:
        settings = self._settings
        if self._listen:
            from nvlinkmon.outputs.server import Server
            from nvlinkmon.outputs.tls import Certificates

            certificates = None
            if settings.tls_cert and settings.tls_key:
                certificates = Certificates(
                    settings.tls_cert,
                    settings.tls_key,
                    settings.tls_client_ca,
                    self._diagnostics.warn,
                )
            server = Server(self._listen, self._render, self._problem, certificates)
            stack.enter_context(closing(server))
            self._diagnostics.note(f"serving {server.url}")
        if settings.textfile:
            check_replaceable(settings.textfile)
            textfile = Textfile(
                settings.textfile, self._render, self._diagnostics.warn, once=settings.once
            )
            stack.callback(self._finish_textfile, textfile)

    def _render(self) -> bytes:
        from nvlinkmon.outputs.metrics import Exposition

        self._batches.flush()
        snapshot = self._monitor.snapshot()
        if self._ended:  # node_exporter must not serve a stopped monitor's figures for ever
            snapshot = replace(snapshot, up=False, gpus=(), driver_open=False)
        if not (self._settings.workloads or self._settings.replay):
            gpus = (replace(state, users=Users(None)) for state in snapshot.gpus)
            snapshot = replace(snapshot, gpus=tuple(gpus))
        remembered = self._keeper.remembered if self._keeper else None
        lost = sum(writer.lost for writer in self._writers)
        once, compact = self._settings.once, self._settings.compact_metrics
        return Exposition(
            snapshot, self._feed.name, lost, once, compact, remembered, self._totals
        ).render()

    def _status(self) -> str:
        """The line that `systemctl status` shows."""
        verdict, activity = self._monitor.judgement.verdict, self._problem() or "sampling"
        if self._keeper:
            verdict = self._keeper.remembered.added_to(verdict)
        troubled = verdict.findings or (self._keeper and not self._keeper.remembered.up)
        return f"{headline(verdict)}; {activity}" if troubled else activity

    def _problem(self) -> str | None:
        return self._monitor.problem()

    def _interrupt(self) -> None:
        self._interrupted = True
        self._control.stop()

    def _finish_textfile(self, textfile: Textfile) -> None:
        played_to_the_end = self._settings.replay and not self._interrupted
        self._ended = not (self._monitor.finished or played_to_the_end)
        if failure := textfile.finish():
            self._failures.append(str(failure))

    def _finish_lines(self) -> None:
        for writer in self._writers:
            writer.finish(lambda: self._interrupted)
            if writer.loss:
                self._failures.append(writer.loss)
        for failure in self._failures:
            self._diagnostics.warn(failure)
        self._diagnostics.writer.finish(lambda: self._interrupted)
