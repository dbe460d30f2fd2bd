"""Plays a recording in place of the sampler."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from nvlinkmon.common.documents import check_kind, parse_json
from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.log import log
from nvlinkmon.common.progress import Progress, stderr_progress
from nvlinkmon.hardware.selection import GpuSelection, Selector
from nvlinkmon.recording.codec import ADVICE, decode
from nvlinkmon.recording.file import MAX_LINE_BYTES, RecordingFile
from nvlinkmon.recording.gaps import with_gaps
from nvlinkmon.recording.shortcuts import decode_usual
from nvlinkmon.sampler.control import PAUSE_SECONDS, Control, Stopped
from nvlinkmon.sources.readings import DriverUp, Gap, Reading, Sample, Sink

MOST_GAPS = 10
"""How many gaps are described. Any further ones share one reason."""

_MORE_GAPS = Gap(f"the recording has more gaps than these {MOST_GAPS}")
_MOST_JUNK_LINES = 1000
"""After so many damaged lines and no reading, the file only began like a recording."""
_SHORT_SECONDS = 1.0


class _Damage(NamedTuple):
    """Lines in a row that are no readings."""

    first: int
    last: int
    error: UsageError
    """What is wrong with the first."""
    cut: bool = False
    """Whether it is one line that lacks its end."""

    def up_to(self, number: int) -> "_Damage":
        return _Damage(self.first, number, self.error)

    @property
    def reason(self) -> str:
        if self.first == self.last:
            return f"line {self.first} is damaged, or from a newer nvlinkmon"
        return f"lines {self.first}-{self.last} are damaged, or from a newer nvlinkmon"


class Player:
    def __init__(
        self,
        path: Path,
        gpus: Sequence[Selector],
        control: Control,
        *,
        paced: bool = False,
        progress: Progress | None = None,
    ) -> None:
        """The path `-` is stdin. Unless it is paced, it shows progress, by default on stderr."""
        self._file = RecordingFile(path, control, self._show_progress)
        self._selectors = gpus
        self._selection = GpuSelection(gpus)
        self._control = control
        self._paced = paced
        self._progress: Progress | None = None
        self._lines = self._file.lines()
        self._first_damage: _Damage | None = None
        self.name = "replay"
        with suppress(Stopped):
            if self._read_source() == "demo":  # Made-up figures stay marked as such.
                self.name = "demo"
        if not paced:
            self._progress = progress or stderr_progress("Reading", _SHORT_SECONDS, control.clock)

    def run(self, sink: Sink) -> None:
        try:
            with suppress(Stopped):
                self._play(sink)
        finally:
            self._hide_progress()

    def _play(self, sink: Sink) -> None:
        samples = gaps = 0
        readings, control = with_gaps(self._readings()), self._control
        for reading in self._at_their_pace(readings) if self._paced else readings:
            value = reading.value
            if type(value) is Sample:
                samples += 1
            elif type(value) is DriverUp:
                reading = reading._replace(value=self._selected(value))
            elif type(value) is Gap and (gaps := gaps + 1) > MOST_GAPS:
                reading = reading._replace(value=_MORE_GAPS)
            if control.stopping:
                return
            sink(reading)
        if samples < 2 and not control.stopping:
            self._check_unpacked()
            if self._first_damage:
                raise self._first_damage.error
            raise UsageError(f"{self._file.name} holds fewer than two samples. {ADVICE}")
        if self._file.fault:
            self._say(f"warning: {self._file.name}: {self._file.fault}. The rest is lost.")

    def _at_their_pace(self, readings: Iterator[Reading]) -> Iterator[Reading]:
        now = self._control.clock.now
        interval = 0.0
        offset: float | None = None  # from the recording's clock to ours
        for reading in readings:
            if isinstance(reading.value, DriverUp):
                offset, interval = None, reading.value.interval
            elif offset is None and isinstance(reading.value, Sample):
                offset = now() - reading.time  # a rotated file starts with old lines
            while offset is not None and (wait := reading.time + offset - now()) > 0:
                if wait > interval + 60:  # the recorder was suspended
                    offset -= wait
                self._control.pause(min(wait, PAUSE_SECONDS))
            yield reading

    def _selected(self, driver: DriverUp) -> DriverUp:
        chosen = self._selection.among(driver.gpus)
        return replace(
            driver,
            gpus=tuple(chosen),
            others=(*driver.others, *(gpu for gpu in driver.gpus if gpu not in chosen)),
        )

    def _readings(self) -> Iterator[Reading]:
        """Yield a `Gap` in place of each stretch of damaged lines."""
        last: Reading | None = None
        damage = self._first_damage
        for number, line in self._lines:
            try:
                if not (reading := decode_usual(line)):
                    document = self._parse(number, line)
                    place = self._place(number)
                    reading = None if _is_header(document) else decode(document, place)
            except UsageError as error:
                damage = (
                    damage.up_to(number)
                    if damage
                    else _Damage(number, number, error, _is_cut(line))
                )
                self._first_damage = self._first_damage or damage
                if not last and number - damage.first >= _MOST_JUNK_LINES:
                    raise damage.error from None
                continue
            if not reading:
                self._begin_run(document, number)
                damage = self._unless_cut(damage)
                continue
            if damage:
                yield reading._replace(gpu=None, value=Gap(damage.reason))
            yield reading
            last, damage = reading, None
        if last and (damage := self._unless_cut(damage)):
            yield last._replace(gpu=None, value=Gap(damage.reason))
        if last and self._file.fault:
            yield last._replace(gpu=None, value=Gap(self._file.fault))

    def _unless_cut(self, damage: _Damage | None) -> _Damage | None:
        """At the end of a run, half a line only means that the recorder was killed."""
        if damage and damage.cut:
            self._say(
                f"note: {self._file.name} is cut off in line {damage.first}, where a run ends."
            )
            return None
        return damage

    def _begin_run(self, header: Any, number: int) -> None:
        check_kind(header, "recording", self._place(number), ADVICE)
        if header.get("source") == "demo" != self.name:
            raise UsageError(
                f"{self._place(number)}: demo readings follow real ones. Split the file."
            )
        self._selection = GpuSelection(self._selectors)

    def _read_source(self) -> object:
        """Check that the file is a recording, and return where its readings came from."""
        number, line = next(self._lines, (1, b"null"))
        header = None
        try:
            header = self._parse(number, line)
            check_kind(header, "recording", self._file.name, ADVICE)
        except UsageError as error:
            # Only the header may be damaged. The line after it names the source too.
            damaged = len(line) < MAX_LINE_BYTES and not _is_header(header)
            if damaged and (second := next(self._lines, None)):
                with suppress(UsageError):
                    value = decode(self._parse(*second), "").value
                    if isinstance(value, DriverUp):
                        self._first_damage = _Damage(number, number, error)
                        self._lines = chain([second], self._lines)
                        return value.source
            self._check_unpacked()
            raise
        return header.get("source")

    def _parse(self, number: int, line: bytes) -> Any:
        place = self._place(number)
        if len(line) == MAX_LINE_BYTES:
            raise UsageError(f"{place} is longer than a recording's 1 MiB. {ADVICE}")
        return parse_json(line, place, ADVICE)

    def _place(self, number: int) -> str:
        return f"{self._file.name}, line {number}"

    def _show_progress(self) -> None:
        if self._progress:
            done, size = self._file.position, self._file.size
            total = size and math.ceil(max(done, size) / 1e6)  # the file may still be growing
            self._progress.show(math.ceil(done / 1e6), total, "MB")

    def _hide_progress(self) -> None:
        if self._progress:
            self._progress.close()

    def _say(self, message: str) -> None:
        self._hide_progress()
        log(message)

    def _check_unpacked(self) -> None:
        if self._file.fault:
            raise UsageError(f"{self._file.name}: {self._file.fault}.", "Copy or pack it again.")


def _is_header(document: object) -> bool:
    return isinstance(document, dict) and document.get("kind") == "recording"


def _is_cut(line: bytes) -> bool:
    return line.startswith(b"{") and line.count(b"{") > line.count(b"}")
