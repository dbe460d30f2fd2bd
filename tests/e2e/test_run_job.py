"""The job comes first: under `nvlinkmon run` it meets what it would meet alone."""

import os
import pty
import resource
import select
import signal
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from tests.doubles import wait_until
from tests.e2e.profiled import ProfiledJob

RUN = ("nvlinkmon", "run", "--")
COUNTS_SIGNALS = """
import signal, sys
numbers = {int(word) for word in sys.argv[1:]}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("started", flush=True)
got = [int(signal.sigwait(numbers))]
while more := signal.sigtimedwait(numbers, 1):
    got.append(more.si_signo)
print("got", got)
"""


@pytest.fixture
def m(machine):
    return machine("h100_switch", gpu_count=2, traffic=None)


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def sampling_process(job):
    [pid] = (pid for pid in children(job.process.pid) if os.getsid(pid) == pid)
    return pid


def test_streams_arguments_and_status(m):
    script = 'cat; printf "%s|" "$@"; echo oops >&2; exit 42'
    data, words = bytes(range(256)), ("--help", "--", "a b", "\udcff")
    done = m.run("nvlinkmon", "run", "sh", "-c", script, "sh", *words, input=data, text=False)
    assert (done.returncode, done.stdout) == (42, data + b"--help|--|a b|\xff|")
    assert done.stderr.startswith(b"oops\n\nnvlinkmon: `sh -c")
    assert b"exited with 42" in done.stderr


def test_the_job_inherits_what_it_would_have(m):
    shows = "env | sort; ls /proc/$$/fd; exec grep -E 'Sig(Blk|Ign)' /proc/self/status"

    def seen(*wrapper):
        script = 'trap "" HUP INT; exec "$@" 7</dev/null <&-'
        env = {"LANG": "C", "LC_CTYPE": "", "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
        return m.run("sh", "-c", script, "sh", *wrapper, "sh", "-c", shows, env=env).stdout

    assert seen("python", "-m", *RUN) == seen() != ""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL, signal.SIGSEGV])
def test_a_job_that_a_signal_kills(m, tmp_path, number):
    # A shell that starts the tests in the background has them ignore SIGINT.
    heed_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    job = ("sh", "-c", f"ulimit -c 0; kill -{number} $$")
    done = m.run(*RUN, *job, cwd=tmp_path, preexec_fn=heed_sigint)
    assert (done.returncode, f"exited with {128 + number}" in done.stderr) == (-number, True)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_signal_reaches_the_job_once(m, tmp_path, send, number):
    command = (sys.executable, "-c", COUNTS_SIGNALS, int(number))
    job = ProfiledJob(m, tmp_path, command=command, start_new_session=True)
    send(job.process.pid, number)
    assert job.finish()
    assert job.out == f"got [{number:d}]\n"


def test_a_signal_to_every_process_costs_no_summary(m, tmp_path):
    command = (sys.executable, "-c", COUNTS_SIGNALS, int(signal.SIGUSR1))
    job = ProfiledJob(m, tmp_path, command=command)
    for pid in [*children(job.process.pid), job.process.pid]:
        os.kill(pid, signal.SIGUSR1)
    assert job.finish()
    assert job.out == f"got [{signal.SIGUSR1:d}]\n"


def test_a_shells_terminal_with_ctrl_z_and_ctrl_c(m, tmp_path):
    script = tmp_path / "job.py"
    script.write_text(f"print('typed', input('ready>').upper())\n{COUNTS_SIGNALS}")
    terminal, far_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), far_end)
    m.start("setsid", "-c", "bash", "--norc", "-i", env={"HISTFILE": ""}, **streams)
    screen = bytearray()

    def answer(keys, expected):
        os.write(terminal, keys.encode())

        def shown():
            while select.select([terminal], [], [], 0)[0]:
                screen.extend(os.read(terminal, 4096))
            return expected.encode() in screen

        wait_until(shown)

    try:
        answer(f"{sys.executable} -m nvlinkmon run -- {sys.executable} {script} 2\n", "ready>")
        answer("\x1a", "Stopped")
        screen.clear()
        answer("fg\n", "job.py")
        answer("hello\n", "started")
        assert b"typed HELLO" in screen
        answer("\x03", "Resolution")
        assert b"got [2]" in screen
        stops = "sh -c 'echo a$((1+1)); kill -STOP $$; echo b$((1+1))'"
        answer(f"{sys.executable} -m nvlinkmon run -- {stops}\n", "a2")
        time.sleep(1)
        screen.clear()
        answer("\x1a", "Stopped")
        answer("fg\n", "b2")
    finally:
        os.close(far_end)
        os.close(terminal)


@pytest.mark.parametrize(("mode", "status"), [(None, 127), (0o644, 126), (0o755, 5)])
def test_a_command_is_found_and_run_as_a_shell_would(m, tmp_path, mode, status):
    script = tmp_path / "script"
    if mode:
        script.write_text("exit 5\n")
        script.chmod(mode)
    done = m.run(*RUN, script)
    assert (done.returncode, "cannot run" in done.stderr) == (status, status != 5)


@pytest.mark.parametrize(
    ("overrides", "options", "words"),
    [
        ({"driver_installed": False}, (), "libnvidia-ml.so.1 was not found"),
        ({}, ("-g", "9"), "there is no GPU 9"),
        ({"nvml": {"hang_init": True}}, (), "no GPU answered"),
    ],
)
def test_the_job_runs_without_a_profile(machine, tmp_path, overrides, options, words):
    job = ProfiledJob(machine("h100_switch", gpu_count=2, **overrides), tmp_path, *options)
    assert job.finish() is None
    assert words in job.err.partition("there is no summary")[2]


def test_the_job_outlives_the_sampling_process(m, tmp_path):
    job = ProfiledJob(m, tmp_path)
    os.kill(sampling_process(job), signal.SIGKILL)
    assert job.finish() is None
    assert "there is no summary: the sampling process was killed by SIGKILL" in job.err


def test_ctrl_c_ends_the_wait_for_a_stuck_sampling_process(m, tmp_path):
    job = ProfiledJob(m, tmp_path)
    os.kill(sampling_process(job), signal.SIGSTOP)
    job.process.stdin.write("\n")
    job.process.stdin.flush()
    wait_until(lambda: len(children(job.process.pid)) == 1)
    time.sleep(0.5)
    job.process.send_signal(signal.SIGINT)
    assert job.process.wait() == 0
    assert "there is no summary: it was interrupted" in job.process.stderr.read()


def test_the_job_outlives_us(m, tmp_path):
    job = ProfiledJob(m, tmp_path, command=("sh", "-c", "echo started; read line; echo done"))
    job.process.kill()
    assert job.process.communicate("\n")[0] == "done\n"


def test_a_driver_that_stalls_midway_holds_up_nothing(m, tmp_path):
    job = ProfiledJob(m, tmp_path)
    time.sleep(0.5)
    m.nvml.stalled = True
    time.sleep(1)
    assert job.finish()["exit_status"] == 0
    assert "readings cover" in job.err


def test_a_full_disk_costs_only_the_files(m, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    files = ("--trace", tmp_path / "t.json", "--record", tmp_path / "r.jsonl")
    env = {"PYTHONDONTWRITEBYTECODE": "1"}
    job = ProfiledJob(m, tmp_path, *files, preexec_fn=small_disk, env=env)
    assert job.finish() is None
    assert "Resolution" in job.err
    for name in ("t.json", "r.jsonl", "profile.json"):
        assert any(name in line and "too large" in line for line in job.err.splitlines()), name
    assert [path.name for path in tmp_path.iterdir()] == ["r.jsonl"]


def test_files_that_cannot_be_made_are_named_before_the_job(m):
    files = ("--save", "/absent/p", "--trace", "/absent/t", "--record", "/absent/r")
    done = m.run("nvlinkmon", "run", *files, "sh", "-c", "echo job >&2; exit 9")
    before, _, after = done.stderr.partition("job\n")
    assert (done.returncode, before.count("cannot write"), "Resolution" in after) == (9, 3, True)
