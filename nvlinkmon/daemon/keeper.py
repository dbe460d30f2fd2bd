"""Keeps the memory up to date, in a thread of its own so that no disk can hold up sampling."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from nvlinkmon.common.clock import boot_id
from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.daemon.monitor import Monitor
from nvlinkmon.health.criteria import Criteria
from nvlinkmon.health.events import Event
from nvlinkmon.health.thresholds import HISTORY_SECONDS
from nvlinkmon.memory import ledger
from nvlinkmon.memory.criteria import encode_criteria
from nvlinkmon.memory.heartbeat import Heartbeat
from nvlinkmon.memory.model import Clearance, Failure, Memory, Report
from nvlinkmon.memory.remembered import Remembered
from nvlinkmon.memory.standing import in_doubt
from nvlinkmon.memory.store import DISK_FULL, MOST_EVENTS, Store
from nvlinkmon.tracker.snapshot import Judgement

_LOOK_SECONDS = 1.0
_GATHER_SECONDS = 0.1
_REREAD_SECONDS = 60.0
_LAST_WRITE_SECONDS = 5.0
_DRIVER_CLOSES = ("driver_released", "driver_down")


class Keeper:
    """While the file cannot be written, it holds everything, and writes it later."""

    def __init__(
        self,
        folder: Path,
        warn: Callable[[str], None],
        log: Callable[[Event], None],
        *,
        brief: bool,
        serving: bool,
    ) -> None:
        """`log` gets the events that only the memory can give.

        A `brief` run takes only a few samples. Only a monitor that is `serving` metrics waits for
        another to give up the memory, so that none in a terminal takes over from the service.
        """
        self._brief, self._serving = brief, serving
        self._refused = False
        self.remembered = Remembered()
        self._store = Store(folder)
        self._warn = warn
        self._log = log
        self._boot_id = boot_id()
        self._criteria: Mapping[str, Any] | None = None
        self._news: deque[Event | Judgement] = deque(maxlen=MOST_EVENTS)
        self._unsaved: deque[Event] = deque(maxlen=MOST_EVENTS)
        self._clearances: set[Clearance] = set()
        self._heartbeat: Heartbeat | None = None
        self._version: object = None
        self._read_at = 0.0
        self._closed_at = 0.0
        self._warned: str | None = None
        self._wake = threading.Event()
        self._tried = threading.Event()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, daemon=True)

    def start(self, monitor: Monitor) -> None:
        """Wait a moment for the first reading of the file, so that a restart ends no alert."""
        self._monitor = monitor
        self._thread.start()
        self._tried.wait(_LAST_WRITE_SECONDS)

    def take(self, news: Event | Judgement) -> None:
        self._news.append(news)
        self._wake.set()

    def set_criteria(self, criteria: Criteria, baseline_file: Path | None) -> None:
        self._criteria = encode_criteria(criteria, baseline_file)

    def finish(self) -> None:
        self._stopping = True
        self._wake.set()
        self._thread.join(_LAST_WRITE_SECONDS)

    def _run(self) -> None:
        with suppress(UnavailableError):
            self._monitor.recall(self._store.events(time.time() - HISTORY_SECONDS)[0])
        while not self._stopping:
            self._wake.clear()
            if self._is_behind():
                self._update_safely()
            self._beat()
            self._tried.set()
            if self._wake.wait(_LOOK_SECONDS) and not self._stopping:
                time.sleep(_GATHER_SECONDS)
        self._update_safely()

    def _update_safely(self) -> None:
        """If this thread died, the metrics would go on showing its last verdict."""
        try:
            self._update()
        except Exception as error:
            self.remembered = replace(self.remembered, written=False)
            self._warn_once(f"a bug keeps the memory from being written: {error!r}. Report it.")

    def _is_behind(self) -> bool:
        memory = self.remembered.memory
        if not (memory and memory.service and self.remembered.written):
            return True
        stored = memory.service.verdict
        return (
            bool(self._news)
            or self._store.disk_is_full
            or memory.criteria != self._criteria
            or self._report(memory).verdict != stored
            or self._file_version() != self._version
            or time.monotonic() - self._read_at > _REREAD_SECONDS
        )

    def _update(self) -> None:
        memory, self._read_at = None, time.monotonic()
        try:
            self._claim()
            with self._store.changing(thoroughly=self._file_version() != self._version) as change:
                self._advance(memory := change.memory)
                change.events += self._unsaved
            self._unsaved.clear()
            if self._store.disk_is_full:
                raise UnavailableError(DISK_FULL)
        except UnavailableError as error:
            if not memory:
                self._advance(memory := self._readable())
            self.remembered, self._version = Remembered(memory), None
            self._warn_once(f"{error.cause}. Sampling goes on.")
        else:
            self.remembered, self._version = Remembered(memory, True), self._file_version()
            damaged = "the memory was damaged. See `nvlinkmon status`."
            self._warn_once(damaged if memory.damaged else None)

    def _claim(self) -> None:
        if self._heartbeat and not self._heartbeat.removed:
            return
        folder = str(self._store.folder)
        taken = UnavailableError(f"another monitor keeps the memory in {folder!r}.")
        if self._refused and not self._serving:
            raise taken
        try:
            self._heartbeat = Heartbeat(self._store.folder)
        except BlockingIOError:
            self._refused = True
            raise taken from None
        except OSError as error:
            raise UnavailableError(
                f"cannot keep a memory in {folder!r}: {error.strerror}."
            ) from None

    def _beat(self) -> None:
        if self._heartbeat:
            self._heartbeat.beat(current=self.remembered.written)

    def _readable(self) -> Memory:
        with suppress(UnavailableError):
            if memory := self._store.read():
                return memory
        return deepcopy(self.remembered.memory) or Memory()

    def _advance(self, memory: Memory) -> None:
        """Bring the memory, as the file has it, up to the present."""
        clearances = [item for item in memory.clearances if item not in self._clearances]
        self._clearances = set(memory.clearances)
        for clearance in clearances:
            self._monitor.clear(clearance)
        if self.remembered.memory:
            ledger.merge(memory, self.remembered.memory, clearances)
        for _ in range(len(self._news)):
            news = self._news.popleft()
            if isinstance(news, Judgement):
                self._add_judgement(memory, news, clearances)
            else:
                self._add_event(memory, news)
        self._add_judgement(memory, self._monitor.judgement, [])
        memory.criteria, memory.service = self._criteria, self._report(memory)

    def _add_event(self, memory: Memory, event: Event) -> None:
        self._unsaved.append(event)
        if event.code in _DRIVER_CLOSES:
            self._closed_at = self._closed_at or event.wall
        elif event.code == "driver_up":
            ledger.note_reset(memory, "a release or reload of the driver")
            # The failures stand. Without their old evidence, new evidence shows a return.
            self._monitor.forget_errors(Clearance(self._closed_at, None, repaired=False))
            self._closed_at = 0.0

    def _add_judgement(
        self, memory: Memory, judgement: Judgement, clearances: list[Clearance]
    ) -> None:
        """The judgement may be older than the `clearances`, and must not undo them."""
        verdict = judgement.verdict
        found = (
            Failure(finding, judgement.wall, self._boot_id)
            for finding in verdict.findings
            if not any(clearance.touches(finding) for clearance in clearances)
        )
        for event in ledger.add_failures(memory, found, training=judgement.training):
            self._unsaved.append(event)
            self._log(event)
        if verdict.conclusive:
            ledger.note_gone(memory, verdict.findings)

    def _report(self, memory: Memory) -> Report:
        judgement, problem = self._monitor.judgement, self._monitor.problem()
        verdict = judgement.verdict
        if problem:
            verdict = in_doubt(verdict, problem.rstrip("."), "the present")
        report = Report(
            time.time(),
            verdict,
            judgement.gpus,
            judgement.driver,
            memory.last_clearance,
            self._stopping,
            self._brief,
        )
        stored = memory.service
        unchanged = stored and replace(report, wall=stored.wall) == stored and not self._stopping
        return stored if stored and unchanged else report

    def _file_version(self) -> object:
        with suppress(OSError):
            file = self._store.path.stat()
            return file.st_ino, file.st_size, file.st_mtime_ns
        return False

    def _warn_once(self, text: str | None) -> None:
        if text and text != self._warned:
            self._warn(text)
        self._warned = text
