"""Long tests whose terminal closes, as when ssh drops."""

import json
import os
import pty
import signal

import pytest

from tests.doubles import wait_until
from tests.e2e import burn, bw
from tests.e2e.burn import server

__all__ = ["server"]

SIZES = ",".join(f"{size}KiB" for size in range(1, 40))


@pytest.fixture
def hang_up(server, tmp_path):
    """Starts a command on a terminal, and closes that. Gives the status and the saved result."""

    def run(*command, under_way, nohup=False):
        m = server()
        m.pair(0, 1).delay_us = 20_000
        screen, terminal = pty.openpty()

        def as_a_shell_would():
            os.close(os.open(os.ttyname(terminal), os.O_RDWR))  # makes it the controlling terminal
            signal.signal(signal.SIGHUP, signal.SIG_IGN if nohup else signal.SIG_DFL)

        process = m.start(
            *command,
            "--save",
            tmp_path / "saved",
            env={"TERM": "xterm"},
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
            preexec_fn=as_a_shell_would,
        )
        wait_until(lambda: under_way(m), timeout=90)
        os.close(terminal)
        assert process.poll() is None
        os.close(screen)
        return process.wait(90), json.loads((tmp_path / "saved").read_text())

    return run


def copying(m):
    return m.pair(0, 1).copies > 8


@pytest.mark.parametrize(
    ("command", "under_way", "saved"),
    [
        ((*burn.QUICK, "2h"), copying, {"verdict": "unknown", "interrupted": True}),
        (("nvlink-bw", "check"), copying, {"verdict": "unknown"}),
        (("nvlink-bw", *bw.QUICK, "-b", SIZES), copying, {"complete": False}),
        (
            ("nvlinkmon", "health", "-t", "10m"),
            lambda m: m.gpus[1].traffic_batches > 1,
            {"verdict": "unknown"},
        ),
    ],
    ids=["burn", "check", "pair", "health"],
)
def test_it_ends_as_on_sigterm_and_saves_its_result(hang_up, command, under_way, saved):
    status, document = hang_up(*command, under_way=under_way)
    assert (status, {key: document[key] for key in saved}) == (129, saved)


@pytest.mark.parametrize(
    ("command", "key", "value"),
    [
        ((*burn.QUICK, "3"), "interrupted", False),
        (("nvlink-bw", *bw.QUICK, "-b", SIZES), "complete", True),
    ],
    ids=["burn", "pair"],
)
def test_under_nohup_it_runs_to_its_end(hang_up, command, key, value):
    status, document = hang_up(*command, "-o", os.devnull, under_way=copying, nohup=True)
    assert (status, document[key]) == (0, value)
