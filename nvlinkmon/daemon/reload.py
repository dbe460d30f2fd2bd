"""Reads the settings again at SIGHUP."""

import os
import threading
from collections.abc import Callable
from dataclasses import fields, replace
from queue import SimpleQueue

from nvlinkmon.common.errors import NvlinkmonError
from nvlinkmon.config import Settings
from nvlinkmon.outputs.log import Diagnostics

RELOADED = (
    *("baseline", "thresholds", "workloads", "compact_metrics"),
    *("output", "format", "verbose", "quiet", "log_interval"),
)
"""The settings that change in a running monitor. The others need a restart."""


class Reloader:
    """Works in a thread of its own, because reading a file can stall."""

    def __init__(
        self,
        settings: Settings,
        load: Callable[[], Settings],
        apply: Callable[[Settings], None],
        diagnostics: Diagnostics,
    ) -> None:
        self._settings = settings
        self._load = load
        self._apply = apply
        self._diagnostics = diagnostics
        self._requests: SimpleQueue[None] = SimpleQueue()
        self._terminals = [descriptor for descriptor in range(3) if os.isatty(descriptor)]

    @property
    def terminal_closed(self) -> bool:
        """A terminal that closes sends SIGHUP too, and that must end the monitor."""
        return any(descriptor and not os.isatty(descriptor) for descriptor in self._terminals)

    def request(self) -> None:
        """It is safe in a signal handler."""
        self._requests.put(None)

    def start(self) -> None:
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while True:
            self._requests.get()
            try:
                self._reload()
            except NvlinkmonError as error:
                self._diagnostics.warn(f"the old settings stay: {error}")

    def _reload(self) -> None:
        loaded = self._load()
        settings = replace(self._settings, **{name: getattr(loaded, name) for name in RELOADED})
        self._apply(settings)
        self._settings = settings
        self._diagnostics.note("the settings are reloaded.")
        if waiting := [
            field.name.replace("_", "-")
            for field in fields(Settings)
            if getattr(loaded, field.name) != getattr(settings, field.name)
        ]:
            self._diagnostics.warn(f"a change of {', '.join(waiting)} needs a restart.")
