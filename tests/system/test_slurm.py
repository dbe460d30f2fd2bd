"""The files of deploy/slurm under real Slurm, beside the installed service."""

import time

import pytest

from tests.doubles import wait_until
from tests.system.slurm import Slurm

FAILURE = "GPU 3 link 7: FAIL link_down"
OFTEN = {"HealthCheckInterval": 2}
PROLOG_ALONE = {"HealthCheckProgram": None, "HealthCheckInterval": None}
SETTINGS = "/etc/default/nvlink-slurm"


@pytest.fixture
def node(boot):
    node = boot(gpu_count=4, traffic=None)
    node.install_service()
    wait_until(lambda: node.run("nvlinkmon", "status").returncode == 0)
    return node


def let_health_checks_pass(count=3):
    time.sleep(count * OFTEN["HealthCheckInterval"])


def not_checked(node):
    metrics = node.sh("curl --silent --fail http://127.0.0.1:9846/metrics")
    prefix = 'nvlink_checks_total{outcome="not_checked"} '
    return sum(float(line.removeprefix(prefix)) for line in metrics.split("\n") if prefix in line)


def test_an_idle_node_drains_with_the_part_first(node):
    slurm = Slurm(node)
    node.machine.gpus[3].links[7].state = "inactive"
    dropped = time.monotonic()
    wait_until(lambda: slurm.state() == "drained", 180)
    print(f"The node was drained {time.monotonic() - dropped:.0f} s after the link dropped.")
    assert slurm.reason() == f"{FAILURE} [nvlinkmon status]"
    assert node.sh("sinfo -R --noheader").startswith("GPU 3 link 7: FAIL")


def test_only_a_person_ends_a_drain_for_a_failure(node):
    node.write(SETTINGS, "STRICT_HEALTH=yes\n")
    slurm = Slurm(node, **OFTEN)
    node.sh("scontrol update NodeName=node0 State=DRAIN Reason='new fans'")
    link = node.machine.gpus[3].links[7]
    link.state = "inactive"
    wait_until(lambda: node.run("nvlinkmon", "status").returncode == 1, 60)
    let_health_checks_pass()
    assert slurm.reason() == "new fans"

    node.sh("scontrol update NodeName=node0 State=RESUME")
    wait_until(lambda: slurm.reason().startswith(FAILURE), 60)

    link.state = "active"
    wait_until(lambda: node.run("nvlink-bw", "check").returncode == 0, 60)
    wait_until(lambda: node.run("nvlinkmon", "status").returncode == 0)
    let_health_checks_pass()
    assert slurm.state() == "drained"

    node.sh("scontrol update NodeName=node0 State=RESUME")
    assert slurm.as_user("srun --gpus=4 hostname").stdout == "node0\n"


def test_a_stopped_service_is_logged_and_drains_only_in_strict_mode(node):
    slurm = Slurm(node, **OFTEN)
    node.sh("systemctl stop nvlinkmon")
    wait_until(lambda: node.journal("-t", "nvlink-health").count("no verdict (exit 3)") > 1, 90)
    assert slurm.state() == "idle"

    node.write(SETTINGS, "STRICT_HEALTH=yes\n")
    wait_until(lambda: slurm.state() == "drained")
    assert slurm.reason().startswith("unknown: ")

    node.sh("systemctl start nvlinkmon")
    wait_until(lambda: slurm.state() == "idle", 60)


@pytest.mark.parametrize(("changes", "output"), [({}, "node0\n"), ({"PrologFlags": None}, "")])
def test_a_slow_prolog_kills_no_job_with_the_shipped_flag(node, changes, output):
    slurm = Slurm(node, **changes)
    node.sh("rm /usr/local/bin/nvlink-bw")
    slow = '#!/bin/sh\nsleep 30\nexec /opt/nvlinkmon/bin/nvlink-bw "$@"\n'
    node.write("/usr/local/bin/nvlink-bw", slow, mode="755")
    job = slurm.as_user("srun --gpus=2 hostname")
    assert job.stdout == output, job.stderr
    wait_until(lambda: node.machine.pair(0, 1).copies, 60)


@pytest.mark.parametrize(("changes", "held"), [({}, False), ({"SchedulerParameters": None}, True)])
def test_a_failing_prolog_holds_no_job_with_the_shipped_parameter(node, changes, held):
    slurm = Slurm(node, **PROLOG_ALONE, **changes)
    node.machine.gpus[3].links[7].corrupts = True  # Only a test under load can see this.
    job = slurm.submit("--gpus=4 --wrap 'touch ran'")
    wait_until(lambda: slurm.state() == "drained", 120)
    wait_until(lambda: slurm.job(job)["JobState"] == "PENDING", 60)
    assert slurm.reason().startswith("GPU 3")
    assert slurm.reason().endswith("[nvlink-bw check]")
    assert (slurm.job(job)["Restarts"], slurm.job(job)["Priority"] == "0") == ("1", held)
    assert slurm.as_user("test -e ran").returncode == 1


@pytest.mark.parametrize("cause", ["driver", "config"])
def test_an_unchecked_job_is_counted_and_a_strict_prolog_refuses_it(node, cause):
    slurm = Slurm(node, **PROLOG_ALONE)
    if cause == "driver":
        node.machine.cuda.init_result = 803  # The library and the kernel module do not match.
    else:
        node.sh("echo 'intervall: 5' >>/etc/nvlinkmon/nvlinkmon.yaml")
    assert slurm.as_user("srun --gpus=2 hostname").stdout == "node0\n"
    assert "not checked" in node.journal("-t", "nvlink-check")
    wait_until(lambda: not_checked(node) == 1, 60)

    node.write(SETTINGS, "STRICT_PROLOG=yes\n")
    job = slurm.submit("--gpus=2 --wrap 'touch ran'")
    wait_until(lambda: slurm.state() == "drained", 120)
    wait_until(lambda: slurm.job(job)["JobState"] == "PENDING", 60)
    assert slurm.reason().startswith("unknown: ")
    assert slurm.as_user("test -e ran").returncode == 1


def test_an_srun_ends_when_its_prolog_fails(node):
    slurm = Slurm(node, **PROLOG_ALONE)
    node.machine.gpus[3].links[7].corrupts = True
    job = slurm.as_user("srun --gpus=4 hostname")
    assert (job.returncode, job.stdout) == (1, ""), job.stderr
    wait_until(lambda: slurm.state() == "drained", 60)


def test_the_batch_script_works_after_the_installation_or_says_why(node):
    slurm = Slurm(node, **PROLOG_ALONE, Prolog=None)
    node.sh("cp /root/nvlinkmon/deploy/slurm/check.sbatch /tmp")

    def check():
        return slurm.outcome(slurm.submit("/tmp/check.sbatch"))

    assert check() == (0, "verdict: pass\n")

    node.machine.gpus[3].links[7].state = "inactive"
    status, output = check()
    assert status == 1, output
    assert "scontrol update NodeName=node0 State=DRAIN" in output

    node.sh("rm -r /opt/nvlinkmon/lib/python3*/site-packages/mpi4py")
    status, output = check()
    assert status in (3, 143), output  # srun may end the other ranks before they exit
    assert "--mpi needs mpi4py" in output
