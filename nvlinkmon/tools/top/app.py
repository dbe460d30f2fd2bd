"""Runs the live view. A second thread samples, while the main thread draws and reads keys."""

import errno
import os
import signal
import sys
from contextlib import closing
from queue import SimpleQueue

from rich.console import Console
from rich.live import Live

from nvlinkmon.common.signals import on_signals
from nvlinkmon.config import Settings
from nvlinkmon.daemon.feed import open_feed
from nvlinkmon.daemon.monitor import Listeners, Monitor
from nvlinkmon.hardware.baseline import baseline_gpus
from nvlinkmon.sampler import Control, SamplingPlan
from nvlinkmon.sampler.control import Call
from nvlinkmon.sampler.schedule import in_step
from nvlinkmon.tools.top.keyboard import Key, Keyboard
from nvlinkmon.tools.top.screen import Screen
from nvlinkmon.tools.top.view import Update, View
from nvlinkmon.tracker import Tracker

_POLL_SECONDS = 0.1
_SAMPLE_SECONDS = 0.25
"""Peaks need samples between two redraws. Faster ones would keep the driver busy where its fields
are dear, and would overstate peaks where its counters are late."""
_SLOW_SECONDS = 2.0
_STOP_SECONDS = 30.0
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


class Top:
    def __init__(self, settings: Settings, interval: float) -> None:
        self._control = Control()
        plan = SamplingPlan(
            min(interval, in_step(_SAMPLE_SECONDS, interval)),
            settings.gpus,
            slow_seconds=_SLOW_SECONDS,
            users=True,
            thermals=True,
            kernel_log=settings.log_to_read,
        )
        self._feed = open_feed(settings, plan, self._control, paced=True)
        self._updates: SimpleQueue[Update] = SimpleQueue()
        tracker = Tracker(baseline_gpus(settings.baseline, self._feed.name), settings.thresholds)
        put = self._updates.put
        self._monitor = Monitor(tracker, Listeners(event=put, report=put, reading=put), interval)
        self._view = View(self._feed.name)

    def run(self) -> None:
        """Run until a key or a signal ends it. A feed's error is raised on a restored screen."""
        control = self._control
        on_signals(
            dict.fromkeys(_STOP_SIGNALS, control.stop)
            | {signal.SIGUSR1: control.release, signal.SIGUSR2: control.retake}
        )
        feeding = Call(self._run_feed, control)
        try:
            self._show(feeding)
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            # The terminal has gone, as when ssh drops, and Python would flush to it once more.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        finally:
            control.stop()
            feeding.join(_STOP_SECONDS)
        if feeding.done:
            feeding.answer()

    def _run_feed(self) -> None:
        with closing(self._monitor):
            self._feed.run(self._monitor.take)

    def _show(self, feeding: Call[None]) -> None:
        console, view, drawn = Console(highlight=False), self._view, None
        screen = Screen(view)
        with (
            Keyboard() as keyboard,
            Live(console=console, screen=True, auto_refresh=False) as live,
        ):
            while not self._control.stopping:
                if feeding.done:
                    feeding.answer()
                    view.ended = True
                problem = self._monitor.problem()
                state = (console.size, problem, view.ended)
                if self._catch_up() or state != drawn:
                    view.set_state(self._monitor.snapshot(), problem)
                    live.update(screen, refresh=True)
                    drawn = state
                for key in keyboard.read(_POLL_SECONDS):
                    if key is Key.QUIT:
                        return
                    screen.scroll(key)
                    drawn = None

    def _catch_up(self) -> bool:
        """Return whether the screen needs a redraw."""
        redraw = False
        for _ in range(self._updates.qsize()):
            redraw |= self._view.add(self._updates.get())
        return redraw
