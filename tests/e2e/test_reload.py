"""SIGHUP, and what the journal and systemd are told."""

import os
import pty
import signal
import socket
from contextlib import closing

import pytest

from tests.doubles import wait_until
from tests.e2e.daemon import LISTEN, Daemon


@pytest.fixture
def server(machine):
    return machine("h100_switch", gpu_count=4)


def reload(daemon, text):
    count = "".join(daemon.err).count(text)
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait(lambda: "".join(daemon.err).count(text) > count)


def test_sighup_applies_what_it_can_and_keeps_the_counts(server, machine, tmp_path):
    config, baseline, log = (tmp_path / name for name in ("config.yaml", "good.json", "new.log"))
    machine("h100_switch", gpu_count=5).run("nvlinkmon", "baseline", "-o", baseline)
    config.write_text("quiet: true\n")
    daemon = Daemon(server, *LISTEN, "--config", config)
    samples = daemon.sampling().value("nvlinkmon_samples_total")

    config.write_text(f"baseline: {baseline}\noutput: {log}\ninterval: 5\n")
    reload(daemon, "a change of interval needs a restart")
    metrics = daemon.scrape_until(lambda metrics: metrics.all("nvlink_finding", code="gpu_missing"))
    assert metrics.value("nvlinkmon_samples_total") >= samples
    wait_until(lambda: '"kind": "sample"' in log.read_text())

    for wrong in ("intervall: 1\n", "baseline: /absent\n", "output: /absent/log\n"):
        config.write_text(wrong)
        reload(daemon, "the old settings stay")
    assert daemon.sampling().all("nvlink_finding", code="gpu_missing")
    assert daemon.stop() == 0


def test_a_terminal_that_closes_ends_the_monitor(server):
    ours, theirs = pty.openpty()
    monitor = server.start("nvlinkmon", stdout=theirs)
    os.close(theirs)
    assert b"gpu=0" in os.read(ours, 100)
    os.close(ours)
    monitor.send_signal(signal.SIGHUP)
    assert monitor.wait(30) == 0


def test_the_journal_and_the_units_status_name_a_link_that_is_down(server, tmp_path):
    address = f"nvlinkmon-test-{os.getpid()}"
    with closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as systemd:
        systemd.bind(f"\0{address}")
        systemd.settimeout(30)
        daemon = Daemon(server, "-o", tmp_path / "log", env={"NOTIFY_SOCKET": f"@{address}"})
        wait_until(lambda: systemd.recv(999).endswith(b"STATUS=sampling"))
        server.gpus[1].links[7].state = "inactive"
        wait_until(lambda: b"STATUS=GPU 1 link 7: FAIL link_down; sampling" in systemd.recv(999))
    assert "warning: GPU 1 link 7 (to switch" in "".join(daemon.err)


def test_processes_that_proc_hides_get_a_note(server):
    server.gpus[0].processes = {2**22 + 1: 2**30}  # No process has so high an id.
    assert "their jobs cannot be named" in server.run("nvlinkmon", "--once", "--workloads").stderr
