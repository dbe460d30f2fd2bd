"""Messages on stderr: those that people always see, and those that `--debug` adds."""

import io
import logging
import os
import sys
from contextlib import suppress

from nvlinkmon.common.text import printable, timestamp

DEBUG_PREFIX = "debug: "

_logger = logging.getLogger("nvlinkmon")

debug = _logger.debug
"""Logs a refused driver call or a decision. It takes `%` arguments, as `logging` does."""


def log(message: str) -> None:
    """Write a line. A dead stderr changes neither the run nor its exit code."""
    _write(f"{message}\n")


class Terminal(io.StringIO):
    """Stderr, for a progress display. Like `log`, it outlives the terminal."""

    encoding = sys.stderr.encoding if sys.stderr else "utf-8"  # Rich draws in ASCII where it must

    def write(self, text: str) -> int:
        _write(text)
        return len(text)

    def isatty(self) -> bool:
        return os.isatty(sys.stderr.fileno())


def _write(text: str) -> None:
    with suppress(OSError), open(sys.stderr.fileno(), "wb", closefd=False) as stderr:
        stderr.write(text.encode(errors="backslashreplace"))


def enable_debug() -> None:
    if not debugging():
        _logger.setLevel(logging.DEBUG)
        _logger.addHandler(_DebugHandler())


def debugging() -> bool:
    return _logger.level == logging.DEBUG


class _DebugHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        log(f"{DEBUG_PREFIX}{timestamp(record.created)} [{os.getpid()}] {text}")
