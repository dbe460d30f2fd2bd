"""Drives `nvlinkmon top` in a real terminal."""

import os
import pty
import re
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from tests.e2e.ops import after_samples, record, refusal
from tests.e2e.terminal import Terminal, load_evenly

COLOUR = re.compile(r"\x1b\[(?:[0-9]+;)*[349][0-8][;m]")


@pytest.fixture
def terminal():
    if not shutil.which("tmux"):
        pytest.skip("tmux is not installed")
    opened = []
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short

        def start(m, *args, size=(80, 24), env=()):
            opened.append(Terminal(m, folder, args, size, env))
            return opened[-1]

        yield start
        for session in opened:
            session.tmux("kill-server")


def test_eight_gpus_fit_and_faults_show_as_they_happen(machine, terminal):
    m = machine("h100_switch")
    load_evenly(m.gpus, 5e9)
    top = terminal(m)
    screen = top.shows(
        r"^  7 18/18 tx ●{18} +[0-9.]+ +[0-9.]+ +20% +3\.17 +3\.[0-9]+ +34°C no errors",
        r" 72W no process",
        "health: pass",
    )
    assert len(re.findall(r"^ +[0-7] 18/18 tx", screen, re.MULTILINE)) == 8
    assert screen.splitlines()[23].startswith("q quit")
    assert COLOUR.search(top.tmux("capture-pane", "-p", "-e"))

    m.gpus[0].processes = {os.getpid(): 2**30}
    m.gpus[1].links[7].state = "inactive"
    m.gpus[2].links[3].errors.crc += 5
    m.gpus[3].links[2].state = "sleep"
    m.gpus[4].temperature, m.gpus[4].clock_reasons = 91, 0x20
    m.gpus[6].links[0].tx.rate = 24e9
    top.shows(
        rf" {os.getpid()} py",
        r"^  1 17/18 tx ●{7}X●{10} ",
        r"^  2 18/18 tx ●●●!●.* crc \+5",
        r"^  3 18/18 tx ●●z●",
        r"^  4 .* 91°C throttled",
        r"^  6 18/18 tx >●",
        r"^FAIL GPU 1 link 7",
    )
    m.gpus[4].hang = True
    assert "91°C" not in top.shows(r"^  4 +n/a LOST")
    top.quits_on("q")


def test_a_fallback_and_a_weak_link_show_in_ascii_without_colour(machine, terminal):
    m = machine("h100_switch", traffic=None)
    load_evenly(m.gpus[:4], 0.2e9)
    m.gpus[3].links[7].tx.rate *= 0.6
    for gpu in m.gpus[4:]:
        gpu.pcie.tx.rate = 20e9
    top = terminal(m, env=["NO_COLOR=1", "PYTHONIOENCODING=ascii"])
    screen = top.shows(
        r"^  3 18/18 tx ={7}6={10} ",
        r"^  7 18/18 tx \.{18} +0\.00 +0\.00 +0% 20\.00 .* fallback\?",
        "^HINT GPUs 4-7: NVLink is idle, and PCIe carries",
        "^HINT GPU 3 link 7 sends 60% of",
    )
    assert screen.isascii()
    assert not COLOUR.search(top.tmux("capture-pane", "-p", "-e"))


def test_peaks_come_from_samples_between_the_redraws(machine, terminal):
    m = machine("h100_switch", gpu_count=1, traffic=None)
    top = terminal(m, "-i", "1h")
    top.shows("34°C")
    load_evenly(m.gpus, 10e9)
    after_samples(m.gpus[0], 4)
    m.stop_traffic()
    after_samples(m.gpus[0], 2)
    m.gpus[0].links[0].errors.crc += 5  # An event redraws the screen.
    top.shows(r"^  0 18/18 tx .* n/a +1[78][0-9]\.[0-9]+ ")


def test_a_released_driver_leaves_no_old_figure(machine, terminal):
    top = terminal(machine("h100_switch", gpu_count=1))
    top.shows("34°C", "72W")
    shell = top.tmux("display", "-p", "#{pane_pid}").strip()
    pid = int(Path(f"/proc/{shell}/task/{shell}/children").read_text())
    os.kill(pid, signal.SIGUSR1)
    assert "34°C" not in top.shows("^NVML is released")
    os.kill(pid, signal.SIGUSR2)
    top.shows("34°C")


def test_more_gpus_than_rows_scroll_and_no_color_is_honoured(machine, terminal):
    m = machine("h100_switch", driver_installed=False)
    top = terminal(m, "--demo", size=(80, 12), env=["NO_COLOR=1"])
    top.shows(r"\[demo\]", "1-3 of 8 GPUs", r"^  0 18/18 tx ●")
    assert not COLOUR.search(top.tmux("capture-pane", "-p", "-e"))
    top.tmux("send-keys", "Down", "F2", "C-z")
    top.shows("2-4 of 8 GPUs")
    top.tmux("send-keys", "NPage", "NPage", "j")
    top.shows("6-8 of 8 GPUs", r"^  7 18/18")
    top.tmux("resize-window", "-x", 200, "-y", 30)
    top.shows(r"^  0 18/18 tx( +[0-9.]{4}){18} ", r"^  7 18/18")
    # tmux would spill wide lines into its history when it restores the smaller screen.
    top.tmux("resize-window", "-x", 80, "-y", 12)
    top.shows("1-3 of 8 GPUs")
    top.quits_on("C-c")


def test_a_replay_shows_the_recorded_figures_and_stays(machine, terminal, tmp_path):
    m = machine("h100_switch", gpu_count=1)
    load_evenly(m.gpus, 5e9)
    path = record(m, tmp_path / "r")
    lines = m.run("nvlinkmon", "--replay", path).stdout
    top = terminal(m, "--replay", path)
    rate = re.search(r"tx +([0-9.]+)", lines)[1]
    top.shows(r"\[replay\]  ended", rf"tx ●+ +{rate} .* n/a no errors")
    top.quits_on("q")


@pytest.mark.parametrize("stdin", ["-", "/dev/stdin"])
def test_a_recording_cannot_come_from_the_keyboard(machine, stdin):
    result = machine("captured_h100").run("nvlinkmon", "top", "--replay", stdin, input="")
    assert "reads its keys from stdin" in refusal(result)


def test_an_error_comes_out_on_a_restored_screen(machine, terminal):
    terminal(machine("h100_switch", driver_installed=False)).shows("^error: ", "restored 3")


def test_it_ends_quietly_when_its_terminal_goes(machine):
    ours, theirs = pty.openpty()
    options = {"stdin": theirs, "stdout": theirs, "env": {"TERM": "xterm"}}
    top = machine("captured_h100").start("nvlinkmon", "top", "--demo", **options)
    os.close(theirs)
    while b"quit" not in os.read(ours, 2**16):
        pass
    os.close(ours)
    assert (top.wait(60), top.stderr.read()) == (0, "")


def test_without_a_terminal_it_says_what_to_run_instead(machine):
    assert "`nvlinkmon -v`" in refusal(machine("captured_h100").run("nvlinkmon", "top"))
