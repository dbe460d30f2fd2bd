"""The hooks for Slurm, NHC and node-problem-detector, with stand-ins for those programs."""

import json
import shlex
import sys

import pytest
import yaml

from nvlinkmon import __version__
from tests.doubles import wait_until
from tests.e2e.shipped import DEPLOY, run

PROLOG, HEALTH = DEPLOY / "slurm/prolog.sh", DEPLOY / "slurm/health.sh"
NHC_CHECK = DEPLOY / "nhc/nvlink_status.nhc"
DETECTOR = DEPLOY / "node-problem-detector"
PLUGIN = DETECTOR / "plugin.sh"

FAILURE = "GPU 2 link 7: FAIL link_down"
UPDATE = ["update", "NodeName=gpu-12"]
STRICT = {"STRICT_PROLOG": "yes", "STRICT_HEALTH": "yes"}
NO_VERDICT = [1, 2, 3, 4, 127, 143]  # without a finding, 1 is a broken Python


class Node:
    """Runs the hooks with stand-ins that keep their arguments."""

    def __init__(self, machine, folder):
        self._machine, self._folder = machine, folder
        self._env = {"PATH": f"{folder}:/usr/bin:/bin", "SLURMD_NODENAME": "gpu-12"}
        self._env |= {"PYTHONPATH": str(DEPLOY.parent), "NVLINKMON_STATE_DIR": str(folder)}
        for name in ("logger", "die", "log", "syslog"):
            self.install(name, self._keep(name))
        self.install("nvlink-bw", f'exec {shlex.quote(sys.executable)} -m bwtest "$@" -b 1')
        self.install("nvlinkmon", f'exec {shlex.quote(sys.executable)} -m nvlinkmon "$@"')
        self.slurm_says("IDLE")

    def install(self, name, script):
        (self._folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self._folder / name).chmod(0o755)

    def status_says(self, status, text):
        self.install("nvlinkmon", f"echo {shlex.quote(text)}; exit {status}")

    def slurm_says(self, state, reason=None):
        record = f"NodeName=gpu-12\n   State={state} ThreadsPerCore=1\n"
        record += f"   Reason={reason} [root@2026-01-01T00:00:00]\n" if reason else ""
        show = f'[ "$1" = show ] && echo {shlex.quote(record)} && exit'
        self.install("scontrol", f"{show}\n{self._keep('scontrol')}")

    def calls(self, name):
        path = self._folder / f"{name}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def run(self, *command, **env):
        return self._machine.run("env", *command, env=self._env | env)

    def start_service(self):
        self._machine.start("nvlinkmon", "-q", "-i", "0.1", "--state-dir", self._folder)

    def prolog(self, gpus, **env):
        env |= {"SLURM_JOB_GPUS": gpus, "CUDA_VISIBLE_DEVICES": gpus} if gpus else {}
        return self.run(PROLOG, SLURM_JOB_ID="7", **env).returncode

    def nhc(self, *options):
        script = 'source "$0" && check_nvlink_status "$@"'
        return self.run("bash", "-c", script, NHC_CHECK, *options).returncode

    def _keep(self, name):
        return f"printf '%s\\n' \"$@\" >> {shlex.quote(str(self._folder / name))}.calls"


@pytest.fixture
def board(machine):
    return machine("h100_switch", gpu_count=4, traffic=None, cuda={"latency_seconds": 0})


@pytest.fixture
def node(board, tmp_path):
    return Node(board, tmp_path)


def test_the_hooks_pass_shellcheck():
    assert run("shellcheck", PROLOG, HEALTH, NHC_CHECK, PLUGIN) == ""


def test_the_prolog_drains_with_the_part_first(board, node):
    board.gpus[2].links[7].state = "inactive"
    assert node.prolog("2,3") == 1
    assert node.calls("scontrol") == [*UPDATE, "State=DRAIN", f"Reason={FAILURE} [nvlink-bw check]"]


def test_the_prolog_keeps_the_reason_of_another_drain(board, node):
    board.gpus[2].links[7].state = "inactive"
    node.slurm_says("MIXED+DRAIN", "new fans")
    assert node.prolog("2,3") == 1
    assert node.calls("scontrol") == []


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
    assert node.prolog("0", **STRICT) == 0
    assert any(line.startswith("WARN recovery_advised") for line in node.calls("logger"))
    assert node.calls("scontrol") == []


@pytest.mark.parametrize("status", NO_VERDICT)
def test_without_a_verdict_only_a_strict_prolog_drains(node, status):
    node.install("nvlink-bw", f"echo ImportError >&2; exit {status}")
    assert node.prolog("0,1") == 0
    assert f"job 7: not checked (exit {status}): ImportError" in node.calls("logger")
    assert node.calls("scontrol") == []
    assert node.prolog("0,1", **STRICT) == 1
    assert node.calls("scontrol")[-1] == f"Reason=unknown: exit {status} [nvlink-bw check]"


def test_every_hook_follows_the_service(board, node):
    plugin = node.run(PLUGIN)
    assert (plugin.returncode, plugin.stdout[:9]) == (2, "unknown: ")

    node.start_service()
    wait_until(lambda: node.run(PLUGIN).returncode == 0)
    assert node.nhc("--strict") == node.run(HEALTH, **STRICT).returncode == 0
    assert node.calls("scontrol") == node.calls("logger") == node.calls("die") == []

    board.gpus[2].links[7].state = "inactive"
    wait_until(lambda: node.run(PLUGIN).returncode == 1)
    assert node.run(PLUGIN).stdout == f"{FAILURE}\n"
    assert (node.nhc(), node.calls("die")) == (1, ["1", FAILURE])
    assert node.run(HEALTH).returncode == 0
    reason = f"Reason={FAILURE} [nvlinkmon status]"
    assert node.calls("scontrol") == [*UPDATE, "State=DRAIN", reason]


@pytest.mark.parametrize("status", NO_VERDICT)
def test_without_a_verdict_every_hook_speaks_and_only_a_strict_one_drains(node, status):
    node.status_says(status, "ImportError")
    unknown = f"unknown: exit {status}"

    assert node.run(HEALTH).returncode == node.nhc() == 0
    assert node.calls("logger")[-1] == f"no verdict (exit {status}): ImportError"
    assert node.calls("syslog") == [f"nvlinkmon has no verdict (exit {status}): ImportError"]
    assert node.calls("scontrol") == node.calls("die") == []
    plugin = node.run(PLUGIN)
    assert (plugin.returncode, plugin.stdout, plugin.stderr) == (2, f"{unknown}\n", "ImportError\n")

    node.run(HEALTH, **STRICT)
    assert node.calls("scontrol")[-1] == f"Reason={unknown} [nvlinkmon status]"
    assert (node.nhc("--strict"), node.calls("die")) == (1, ["1", unknown])
    assert node.run(PLUGIN, "--strict").returncode == 1


@pytest.mark.parametrize(
    ("state", "reason", "after_failure", "after_unknown", "after_pass"),
    [
        ("IDLE", None, "DRAIN", "DRAIN", None),
        ("IDLE+POWER_DOWN", None, "DRAIN", "DRAIN", None),
        ("IDLE+DRAIN", "unknown: stale [nvlinkmon status]", "DRAIN", None, "UNDRAIN"),
        ("IDLE+DRAIN", f"{FAILURE} [nvlinkmon status]", None, None, None),
        ("IDLE+DRAIN", "unknown: no CUDA [nvlink-bw check]", None, None, None),
        ("MIXED+DRAIN", "unknown: ask the vendor", None, None, None),
        ("DOWN", "Node unexpectedly rebooted", None, None, None),
        ("ALLOCATED+FAIL", "new fans", None, None, None),
    ],
)
def test_the_health_check_changes_no_drain_but_its_own_for_want_of_a_verdict(
    node, state, reason, after_failure, after_unknown, after_pass
):
    node.slurm_says(state, reason)

    def after(status, text):
        before = len(node.calls("scontrol"))
        node.status_says(status, text)
        assert node.run(HEALTH, **STRICT).returncode == 0
        update = node.calls("scontrol")[before:]
        return update[2].removeprefix("State=") if update else None

    assert after(1, FAILURE) == after_failure
    assert after(3, "unknown: stale") == after_unknown
    assert after(0, "pass: 72 links") == after_pass


def test_the_health_check_says_when_slurm_does_not_answer(node):
    node.status_says(1, FAILURE)
    node.install("scontrol", "echo Unable to contact slurm controller >&2; exit 1")
    assert node.run(HEALTH).returncode == 0
    assert node.calls("logger")[-1].endswith("gpu-12: Unable to contact slurm controller")


def test_nhc_gets_no_quote_to_evaluate(node):
    node.status_says(3, "unknown: the service's memory is stale")
    assert node.nhc("--strict") == 1
    assert node.calls("die") == ["1", "unknown: the services memory is stale"]


def test_nhc_refuses_a_misspelt_option(node):
    node.status_says(0, "pass: 72 links")
    assert node.nhc("--stirct") == 1
    assert "--strict" in node.calls("die")[1]


def test_the_detectors_pod_has_the_plugin_the_command_and_the_memory():
    import kubernetes_validate  # here, so that `pytest -m gpu` does not need it

    documents = list(yaml.safe_load_all((DETECTOR / "daemonset.yaml").read_text()))
    for document in documents:
        kubernetes_validate.validate(document, "1.28", strict=True)
    pod = documents[0]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    config = json.loads((DETECTOR / "nvlink.json").read_text())
    (rule,), (condition,) = config["rules"], config["conditions"]

    assert container["image"] == f"nvlinkmon:{__version__}"
    assert container["command"][-1].endswith(f"={mounts['plugin']}/nvlink.json")
    assert rule["path"] == f"{mounts['plugin']}/{PLUGIN.name}"
    assert rule["condition"] == condition["type"]

    def host_paths(pod):
        return [volume["hostPath"]["path"] for volume in pod["volumes"] if "hostPath" in volume]

    monitor = yaml.safe_load((DEPLOY / "kubernetes/daemonset.yaml").read_text())
    assert host_paths(pod) == [mounts["state"]]
    assert mounts["state"] in host_paths(monitor["spec"]["template"]["spec"])
