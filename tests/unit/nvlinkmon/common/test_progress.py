import os
import pty
import sys
from contextlib import closing

import pytest

from nvlinkmon.common.clock import Clock
from nvlinkmon.common.progress import stderr_progress


class SetClock(Clock):
    seconds = 0

    def now(self):
        return self.seconds


def work(seconds, total):
    clock = SetClock()
    with closing(stderr_progress("Reading", 2, clock)) as progress:
        for clock.seconds in range(1, seconds + 1):
            progress.show(clock.seconds, total, "MB")


@pytest.mark.parametrize(
    ("total", "lines"),
    [
        (12, "progress: 5 of 12 MB (42%)\nprogress: 10 of 12 MB (83%)\n"),
        (None, "progress: 5 MB\nprogress: 10 MB\n"),
    ],
)
def test_lines_are_rare_and_a_short_run_has_none(capfd, total, lines):
    work(4, total)
    work(12, total)
    assert capfd.readouterr() == ("", lines)


@pytest.mark.parametrize(("total", "words"), [(4, b"75%"), (None, b"Reading: 3 MB")])
def test_a_terminal_gets_a_bar_after_the_delay(monkeypatch, total, words):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "w") as stderr:
        monkeypatch.setattr(sys, "stderr", stderr)
        work(1, total)
        os.write(terminal, b"short")
        work(3, total)
        os.write(terminal, b"end")
        text = b""
        while not text.endswith(b"end"):
            text += shown.read(4096)
    assert text.startswith(b"short")
    assert words in text
    assert b"\x1b[?25h" in text  # the cursor is back
