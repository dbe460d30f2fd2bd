"""The check's textfile, its Slurm prolog and its systemd units."""

import re
import shlex
import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.shipped import DEPLOY, run

PROLOG = DEPLOY / "slurm/prolog.sh"


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


@pytest.fixture
def pair(machine):
    return machine("h100_switch", gpu_count=2, traffic=None)


def test_the_textfile_holds_the_verdict_the_findings_and_the_speeds(pair, tmp_path):
    pair.gpus[1].links[7].state = "inactive"
    path = tmp_path / "check.prom"
    assert pair.run("nvlink-bw", "check", "-b", "1", "--textfile", path).returncode == 1
    text = path.read_text()
    run("promtool", "check", "metrics", input=text)
    found = {}
    for sample in samples(text):
        found.setdefault(sample.name.removeprefix("nvlink_check_"), []).append(sample)
    assert [sample.labels["verdict"] for sample in found["verdict"] if sample.value] == ["fail"]
    assert [sample.labels for sample in found["finding"]] == [
        {
            "severity": "fail",
            "code": "link_down",
            "gpu": "1",
            "uuid": pair.gpus[1].uuid,
            "link": "7",
        }
    ]
    assert sorted(sample.labels["path"] for sample in found["bandwidth_bytes_per_second"]) == [
        *["host"] * 4,
        *["nvlink"] * 2,
    ]
    assert found["timestamp_seconds"][0].value == pytest.approx(path.stat().st_mtime, abs=60)

    monitor = tmp_path / "monitor.prom"
    assert pair.run("nvlinkmon", "--once", "-i", "0.2", "--textfile", monitor).returncode == 0
    names = {sample.name for sample in samples(monitor.read_text())}
    assert "nvlink_link_up" in names
    assert not any(name.startswith("nvlink_check_") for name in names)


class Node:
    """Runs the prolog with stand-ins that keep their arguments."""

    def __init__(self, machine, folder):
        self._machine, self._folder = machine, folder
        for name in ("scontrol", "logger"):
            self.install(name, f"printf '%s\\n' \"$@\" >> {shlex.quote(str(folder / name))}.calls")
        self.install("nvlink-bw", f'exec {shlex.quote(sys.executable)} -m bwtest "$@" -b 1')

    def install(self, name, script):
        (self._folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self._folder / name).chmod(0o755)

    def calls(self, name):
        path = self._folder / f"{name}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def prolog(self, gpus):
        env = {"SLURM_JOB_ID": "7", "SLURMD_NODENAME": "gpu-12", "PATH": str(self._folder)}
        env |= {"SLURM_JOB_GPUS": gpus, "CUDA_VISIBLE_DEVICES": gpus} if gpus else {}
        env["PYTHONPATH"] = str(DEPLOY.parent)
        return subprocess.run(PROLOG, env=self._machine.env | env, timeout=120).returncode


@pytest.fixture
def board(machine):
    return machine("h100_switch", gpu_count=4, traffic=None, cuda={"latency_seconds": 0})


@pytest.fixture
def node(board, tmp_path):
    return Node(board, tmp_path)


def test_the_prolog_passes_shellcheck():
    assert run("shellcheck", PROLOG) == ""


def test_the_prolog_drains_with_the_finding_as_the_reason(board, node):
    board.gpus[2].links[7].state = "inactive"
    assert node.prolog("2,3") == 1
    *arguments, reason = node.calls("scontrol")
    assert arguments == ["update", "NodeName=gpu-12", "State=DRAIN"]
    assert reason.startswith("Reason=nvlink-bw check: link_down: GPU 2 link 7 (to switch ")


def test_the_prolog_tests_only_the_gpus_of_the_job(board, node):
    board.gpus[2].links[7].state = "inactive"
    assert node.prolog("") == 0
    assert board.nvml.inits == 0
    assert node.prolog("0,1") == 0
    assert board.pair(0, 1).copies
    assert board.pair("host", 2).copies == 0
    assert node.calls("scontrol") == node.calls("logger") == []


def test_the_prolog_logs_a_warning_and_lets_the_job_start(board, node):
    board.gpus[0].recovery_action = 3  # to drain peer traffic, which only warns
    assert node.prolog("0") == 0
    assert any(line.startswith("WARN recovery_advised") for line in node.calls("logger"))
    assert node.calls("scontrol") == []


@pytest.mark.parametrize("status", [1, 2, 3, 4, 127, 143])
def test_the_prolog_drains_for_nothing_but_a_finding(node, status):
    node.install("nvlink-bw", f"echo ImportError >&2; exit {status}")
    assert node.prolog("0,1") == 0
    assert f"job 7: not checked (exit {status}): ImportError" in node.calls("logger")
    assert node.calls("scontrol") == []


def test_systemd_accepts_the_units(tmp_path):
    units = [tmp_path / f"nvlink-check.{kind}" for kind in ("service", "timer")]
    for unit in units:
        text = (DEPLOY / "systemd" / unit.name).read_text()
        unit.write_text(text.replace("/opt/nvlinkmon/bin/nvlink-bw", sys.executable))
    # A misspelt setting is only a warning, with exit status 0.
    assert "nvlink-check" not in run("systemd-analyze", "verify", *units)


def test_the_units_command_runs_with_the_shipped_config(pair, tmp_path):
    unit = (DEPLOY / "systemd/nvlink-check.service").read_text()
    command = re.search(r"^ExecStart=\S+/(.*)$", unit, re.MULTILINE)[1]
    states = re.search(r"^StateDirectory=(.*)$", unit, re.MULTILINE)[1].split()
    places = {f"/var/lib/{state}": tmp_path for state in states} | {"/etc/nvlinkmon": DEPLOY}
    words = [re.sub("|".join(places), lambda m: str(places[m[0]]), w) for w in command.split()]
    assert pair.run(*words).returncode == 0
    assert 'verdict="pass"} 1' in (tmp_path / "nvlink_check.prom").read_text()
