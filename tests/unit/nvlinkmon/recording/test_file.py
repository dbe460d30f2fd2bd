"""Recordings in gzip and on stdin, and the progress of reading them."""

import gzip
import os
import pty
import sys
from itertools import count

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nvlinkmon.common.clock import Clock
from nvlinkmon.common.errors import UsageError
from nvlinkmon.recording.file import STDIN
from nvlinkmon.recording.player import Player
from nvlinkmon.sampler import Control
from nvlinkmon.sources.readings import Gap
from tests.unit.nvlinkmon.recording.test_gaps import run

PLAIN = "".join(run(range(2000))).encode()
PACKED = gzip.compress(PLAIN, mtime=0)


def played(path):
    readings = []
    Player(path, (), Control()).run(readings.append)
    return readings


@pytest.fixture
def play(tmp_path):
    def from_file(data):
        (tmp_path / "r").write_bytes(data)
        return played(tmp_path / "r")

    return from_file


@pytest.fixture
def pipe(monkeypatch):
    """The other end of stdin."""
    ours, theirs = os.pipe()
    with os.fdopen(ours) as stdin, os.fdopen(theirs, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield writer


def test_gzip_is_known_by_its_content_and_may_have_several_parts(play, capfd):
    parts = gzip.compress(PLAIN[:5000]) + gzip.compress(PLAIN[5000:])
    assert play(PACKED) == play(parts) == play(PLAIN)
    assert capfd.readouterr().err == ""


def test_gzip_may_come_through_a_pipe_that_starts_with_one_byte(play, pipe):
    def write_the_rest():
        pipe.write(PACKED[1:])
        pipe.close()

    pipe.write(PACKED[:1])
    readings = []
    Player(STDIN, (), Control(heartbeat=write_the_rest)).run(readings.append)
    assert readings == play(PLAIN)


@pytest.mark.parametrize("lines", [0, 5])
def test_a_silent_pipe_does_not_hold_up_a_stop(pipe, lines):
    pipe.write(b"".join(PLAIN.splitlines(keepends=True)[:lines]))
    control, readings = Control(heartbeat=lambda: control.stop()), []
    Player(STDIN, (), control).run(readings.append)
    assert len(readings) == max(0, lines - 1)


def test_a_terminal_is_not_waited_for(monkeypatch):
    screen, terminal = pty.openpty()
    with os.fdopen(screen), os.fdopen(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        with pytest.raises(UsageError, match="Pipe one in"):
            played(STDIN)


def test_gzip_that_is_cut_off_keeps_its_start(play, capfd):
    *kept, last = play(PACKED[: len(PACKED) // 2])
    assert len(kept) > 800
    assert kept == play(PLAIN)[: len(kept)]
    assert last.value == Gap(f"the gzip data is cut off in line {len(kept) + 2}")
    assert last.value.reason in capfd.readouterr().err


@pytest.mark.parametrize("size", [1, 2, 20, 100])
def test_gzip_that_is_cut_off_before_its_samples_is_refused(play, size):
    with pytest.raises(UsageError, match=r"gzip data is (cut off|damaged)"):
        play(PACKED[:size])


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(len(PACKED) // 2, len(PACKED) - 1))
def test_a_wrong_byte_in_gzip_is_never_silent(play, capfd, place):
    damaged = bytearray(PACKED)
    damaged[place] ^= 0xFF
    readings = play(damaged)
    if "the gzip data is" in capfd.readouterr().err:
        assert isinstance(readings[-1].value, Gap)
    else:  # The byte only chose another copy of the same text.
        assert readings == play(PLAIN)


@pytest.mark.parametrize(
    ("paced", "words"), [(False, {"progress: 1 of 1 MB (100%)"}), (True, set())]
)
def test_a_long_replay_shows_progress_unless_it_is_paced(tmp_path, capfd, paced, words):
    class SlowClock(Clock):
        now = count(step=10).__next__

    (tmp_path / "r").write_bytes(PACKED)
    Player(tmp_path / "r", (), Control(clock=SlowClock()), paced=paced).run(lambda _: None)
    assert set(capfd.readouterr().err.splitlines()) == words
