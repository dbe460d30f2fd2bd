"""Reads a machine for a while, or a recording to its end, for a subcommand."""

import signal
import socket
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nvlinkmon.common.signals import STOP_SIGNALS, on_signals
from nvlinkmon.config import Settings
from nvlinkmon.daemon.feed import open_feed
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.health.criteria import Criteria
from nvlinkmon.memory.location import state_folder
from nvlinkmon.memory.recall import Recall
from nvlinkmon.sampler import Control, SamplingPlan
from nvlinkmon.sampler.driver import SilentDriverError
from nvlinkmon.sources.readings import DriverDown, Reading, Sample, Sink
from nvlinkmon.tools.review import Review

_INTERVAL = 1.0
# SIGUSR1 asks every nvlinkmon to let go of the driver.
_ENDING_SIGNALS = (*STOP_SIGNALS, signal.SIGUSR1)


class Watch:
    """Feeds readings to a `Review` until the time is up, the recording ends or a signal comes."""

    def __init__(
        self, settings: Settings, *, judge_silence: bool = False, remember: bool = False
    ) -> None:
        """With `judge_silence`, a driver that never answers gives a review instead of an error.

        With `remember`, the service's criteria and standing failures count.
        """
        self._judge_silence = judge_silence
        self._settings = settings
        self._control = Control()
        plan = SamplingPlan(
            _INTERVAL,
            settings.gpus,
            slow_seconds=_INTERVAL,
            users=remember,
            kernel_log=settings.log_to_read,
        )
        self.feed = open_feed(settings, plan, self._control)
        is_machine = self.feed.name == "nvml"
        self._folder = state_folder(settings.state_dir) if remember and is_machine else None
        self.interrupted = 0
        """The exit code, once a signal has cut the watch short."""

    @property
    def host(self) -> str | None:
        """This machine's name. A recording and the demo have none."""
        return socket.gethostname() if self.feed.name == "nvml" else None

    def run(self, seconds: float, baseline: Sequence[Gpu] = (), copy: Sink | None = None) -> Review:
        """Watch for `seconds`, where 0 takes one sample. `copy` also gets each reading."""
        recall = Recall(self._folder)
        criteria = recall.criteria(Criteria(baseline, self._settings.thresholds))
        review = Review(criteria.baseline, criteria.limits)
        lock = threading.Lock()
        ended = False

        def take(reading: Reading) -> None:
            with lock:
                if ended:  # A call that hung has returned too late.
                    return
                review.take(reading)
                if copy:
                    copy(reading)
                if not self._settings.replay and _is_last(reading, review.seconds, seconds):
                    self._control.stop()

        handlers = {number: signal.getsignal(number) for number in _ENDING_SIGNALS}
        on_signals({number: partial(self._interrupt, number) for number in _ENDING_SIGNALS})
        try:
            self.feed.run(take)
        except SilentDriverError as error:
            if not self._judge_silence:
                raise
            take(Reading(time.monotonic(), time.time(), None, DriverDown(str(error))))
        finally:
            if self.interrupted:  # A terminal that closes sends two: the shell's and the kernel's.
                handlers[signal.SIGHUP] = signal.SIG_IGN
            for number, handler in handlers.items():
                signal.signal(number, handler)
        with lock:
            ended = True
        review.finish()
        selected = [state.gpu for state in review.snapshot.gpus] if self._settings.gpus else None
        review.verdict = recall.refreshed().added_to(review.verdict, selected)
        if self.interrupted:
            review.verdict = replace(review.verdict, conclusive=False)
        return review

    def _interrupt(self, number: int) -> None:
        self.interrupted = 128 + number
        self._control.stop()


def _is_last(reading: Reading, watched: float, wanted: float) -> bool:
    if isinstance(reading.value, Sample):
        return watched >= wanted - _INTERVAL / 4
    return isinstance(reading.value, DriverDown)
