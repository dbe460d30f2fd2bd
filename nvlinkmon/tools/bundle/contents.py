"""Collects the parts of a bundle. A part that cannot be collected is noted as missing."""

import json
import os
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nvlinkmon import __version__
from nvlinkmon.common.documents import with_kind
from nvlinkmon.common.errors import NvlinkmonError, UnavailableError
from nvlinkmon.common.text import printable, timestamp
from nvlinkmon.config import Settings
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.memory.location import state_folder
from nvlinkmon.memory.recall import Recall
from nvlinkmon.memory.store import Store
from nvlinkmon.outputs.lines import JsonLines, TextLines
from nvlinkmon.recording.codec import encode, header
from nvlinkmon.sources.kernel_log import KMSG
from nvlinkmon.tools import doctor, health, status, topo
from nvlinkmon.tools.bundle.archive import pack
from nvlinkmon.tools.bundle.counters import counters_json
from nvlinkmon.tools.bundle.given import Given
from nvlinkmon.tools.bundle.kernel import driver_lines
from nvlinkmon.tools.bundle.outside import Excerpt, log_excerpt, outputs_of
from nvlinkmon.tools.bundle.parts import parts
from nvlinkmon.tools.bundle.redact import Redactor
from nvlinkmon.tools.watch import Watch

_CONTENTS = {
    "health": "the verdict on the recording and the memory, with each finding",
    "status": "the standing verdict in the service's memory",
    "events": "the events in the service's memory, oldest first",
    "parts": "the server's model, and each GPU's serial, part number, module id and VBIOS",
    "topology": "each GPU with its serial number, and each link's state and far end",
    "counters": "the driver's totals of traffic and errors",
    "recording": "raw readings, which `nvlinkmon health --replay recording.jsonl` plays",
    "doctor": "the versions of the driver, CUDA and the packages",
    "kernel": "the NVIDIA driver's lines in the kernel log, with every Xid and SXid",
    "nvidia-smi": "the output of nvidia-smi",
    "fabricmanager": "the fabric manager's log, and its unit's journal",
    "nvlsm": "the log of the NVLink subnet manager",
}
# The first four are the queries on GPUs and links that NVIDIA's nvidia-bug-report.sh makes.
_COMMANDS = {
    "nvidia-smi.query.txt": "nvidia-smi -q",
    "nvidia-smi.nvlink-status.txt": "nvidia-smi nvlink --status",
    "nvidia-smi.nvlink-errors.txt": "nvidia-smi nvlink --errorcounters",
    "nvidia-smi.nvlink-remote.txt": "nvidia-smi nvlink --remotelinkinfo",
    "nvidia-smi.topo.txt": "nvidia-smi topo -m",
    "fabricmanager.journal.txt": "journalctl -q --no-hostname -n 5000 -u nvidia-fabricmanager",
}
_READINGS = "health, topology, counters and recording"


def _can_follow(log: Path) -> bool:
    """A pipe can be read only once, and that is for `kernel.log`."""
    return os.access(log, os.R_OK) and log.is_file()


class Bundle:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._source = "demo" if settings.demo else "nvml"
        self._files: dict[str, str] = {}
        self.time = time.time()
        self.name = time.strftime("nvlinkmon-bundle-%Y%m%dT%H%M%SZ", time.gmtime(self.time))
        self.missing: dict[str, str] = {}
        """The reason why each missing part is missing."""
        self._watch: Watch | None = None

    def collect(
        self, seconds: float, timeout: float, baseline: Sequence[Gpu], fabric_log: Path
    ) -> None:
        settings, hung = self._settings, False
        with self._part("doctor"):
            facts = doctor.gather(settings.kernel_log, timeout, demo=settings.demo)
            hung = "count" not in facts.nvml.facts and "finished" not in facts.nvml.facts
            checks = doctor.examine(facts)
            self._files["doctor.txt"] = doctor.as_text(checks, self._source)
            self._files["doctor.json"] = doctor.as_json(checks, self._source, facts)
            if not settings.demo:
                self._add("parts.json", parts(facts))
        with self._part(_READINGS):
            if hung:  # the driver would hang or crash this process too
                raise UnavailableError("the driver hangs or crashes. See doctor.txt.")
            self._read(seconds, baseline)
        with self._part("kernel"):
            if settings.demo and settings.kernel_log == KMSG:
                raise UnavailableError("the demo has no kernel log.")
            self._files["kernel.log"] = driver_lines(settings.kernel_log)
        if not settings.demo:
            with self._part("status and events"):
                self._recall()
            with self._part("other programs' output"):
                self._copy_logs(fabric_log, timeout)
                self._run_commands(timeout)

    @property
    def interrupted(self) -> int:
        """The exit code, if a signal has cut the watch short."""
        return self._watch.interrupted if self._watch else 0

    def archive(self, given: Sequence[Given], hide: Sequence[str] | None) -> bytes:
        """`hide` lists further host names to redact. None turns redaction off."""
        host = socket.gethostname()
        texts_by_name = {"README.txt": self._readme(host, redacted=hide is not None)} | self._files
        texts_by_name["manifest.json"] = self._manifest(host, redacted=hide is not None)
        if hide is not None:
            texts = [*texts_by_name.values(), *(file.text for file in given)]
            redactor = Redactor([host, *hide], texts)
            texts_by_name = {name: redactor.text(text) for name, text in texts_by_name.items()}
            given = [file.redacted(redactor) for file in given]
        files = {name: text.encode() for name, text in texts_by_name.items()}
        return pack(self.name, files | _with_unique_names(given), self.time)

    def _read(self, seconds: float, baseline: Sequence[Gpu]) -> None:
        source, lines = self._source, [header(self._source)]
        settings = self._settings
        if settings.kernel_log != KMSG and not _can_follow(settings.kernel_log):
            settings = replace(settings, kernel_log=Path(os.devnull))
        self._watch = watch = Watch(settings, remember=True)
        review = watch.run(seconds, baseline, lambda reading: lines.append(encode(reading)))
        self._files |= {
            "health.txt": health.as_text(review, source),
            "health.json": health.as_json(review, source, watch.host),
            "topology.txt": topo.as_text(review.snapshot, source, watch.host),
            "topology.json": topo.as_json(review.snapshot, source, watch.host),
            "counters.json": counters_json(review.snapshot, source),
            "recording.jsonl": "".join(lines),
        }

    def _recall(self) -> None:
        store = Store.existing(state_folder(self._settings.state_dir))
        recall = Recall(store.folder)
        verdict = recall.status()
        self._files["status.txt"] = status.as_text(verdict)
        self._files["status.json"] = status.as_json(verdict, recall.memory)
        events, whole = store.events()
        self._files["events.txt"] = "".join(map(TextLines("nvml").event, events))
        self._files["events.jsonl"] = "".join(map(JsonLines("nvml").event, events))
        if not whole:
            self.missing["some events"] = "the memory is damaged."

    def _copy_logs(self, fabric_log: Path, timeout: float) -> None:
        self._add("fabricmanager.log", log_excerpt(fabric_log, timeout))
        subnet_log = fabric_log.parent / "nvlsm.log"
        if os.path.lexists(subnet_log):  # Only baseboards from the B200 on have that manager.
            self._add("nvlsm.log", log_excerpt(subnet_log, timeout))

    def _run_commands(self, timeout: float) -> None:
        """They come after the watch, whose readings they would delay."""
        if self.interrupted:
            raise UnavailableError("a signal came before nvidia-smi and journalctl were run.")
        commands = {name: line.split() for name, line in _COMMANDS.items()}
        for name, excerpt in outputs_of(commands, timeout).items():
            self._add(name, excerpt)

    def _add(self, name: str, excerpt: Excerpt) -> None:
        if excerpt.text:
            self._files[name] = excerpt.text
        if excerpt.gap:
            self.missing[f"a part of {name}" if excerpt.text else name] = excerpt.gap

    @contextmanager
    def _part(self, name: str) -> Iterator[None]:
        try:
            yield
        except NvlinkmonError as error:
            self.missing[name] = str(error)
        except Exception as error:  # even a bug must not cost the other parts
            self.missing[name] = f"{type(error).__name__}: {error}"

    def _readme(self, host: str, *, redacted: bool) -> str:
        lines = [f"Made by nvlinkmon {__version__} on {host} at {timestamp(self.time)}."]
        if self._settings.demo:
            lines.append("[demo] The machine and all its figures are made up.")
        if redacted:
            lines.append("Serials, UUIDs, GUIDs and host names are replaced, alike in every file.")
        lines.append("")
        for part, meaning in _CONTENTS.items():
            if names := [name for name in self._files if name.startswith(f"{part}.")]:
                lines.append(f"{', '.join(names)}: {meaning}")
        lines += (f"MISSING {part}: {reason}" for part, reason in self.missing.items())
        return "".join(f"{printable(line)}\n" for line in lines)

    def _manifest(self, host: str, *, redacted: bool) -> str:
        document = {
            "version": __version__,
            "time": timestamp(self.time),
            "host": host,
            "source": self._source,
            "redacted": redacted,
            "missing": [{"what": part, "reason": why} for part, why in self.missing.items()],
        }
        return json.dumps(with_kind("bundle", document), indent=2) + "\n"


def _with_unique_names(given: Sequence[Given]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for file in given:
        name, number = f"files/{file.name}", 1
        while name in files:
            number += 1
            name = f"files/{number}-{file.name}"
        files[name] = file.data
    return files
