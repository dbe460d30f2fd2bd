"""The shipped units, sandbox and all, under real systemd."""

import pytest

from tests.doubles import wait_until
from tests.e2e.shipped import examples
from tests.unit.kernel_lines import sxid

CONFIG = "/etc/nvlinkmon/nvlinkmon.yaml"
LINK_DOWN = "GPU 1 link 7: FAIL link_down"
CAP_SYSLOG = 34


@pytest.fixture
def node(boot):
    node = boot("h100_switch", gpu_count=2, traffic=None, cuda={"latency_seconds": 0})
    node.install_service()
    await_headline(node, "pass")
    return node


def show(node, name, unit="nvlinkmon"):
    return node.sh(f"systemctl show --property {name} --value {unit}")


def metrics(node):
    return node.run("curl", "-s", "127.0.0.1:9846/metrics").stdout


def status(node):
    return node.run("nvlinkmon", "status", user="nobody")


def await_headline(node, beginning):
    wait_until(lambda: status(node).stdout.startswith(beginning), 60)


def start_job(node):
    """Put another user's process on GPU 1, in a cgroup that is named as Slurm names it."""
    node.sh("systemd-run --unit slurmstepd --property Delegate=yes --uid nobody sleep 900")
    pid = int(show(node, "MainPID", "slurmstepd"))
    job = "/sys/fs/cgroup/system.slice/slurmstepd.service/job_4711"
    node.sh(f"mkdir {job}; echo {pid} >{job}/cgroup.procs")
    node.machine.gpus[1].processes = {pid: 2**30}


def test_a_reload_takes_a_good_config_and_refuses_a_wrong_one(node):
    pid = show(node, "MainPID")
    start_job(node)
    assert "nvlink_gpu_workload_info{" not in metrics(node)
    node.sh(f"echo 'workloads: true' >>{CONFIG}; systemctl reload nvlinkmon")
    wait_until(lambda: 'slurm_job="4711"' in metrics(node), 60)

    node.sh(f"echo 'intervall: 5' >>{CONFIG}")
    assert node.run("systemctl", "reload", "nvlinkmon").returncode == 1
    wait_until(lambda: "intervall" in node.journal("-u", "nvlinkmon"))
    assert (show(node, "MainPID"), show(node, "ActiveState")) == (pid, "active")
    assert "\nnvlinkmon_up 1" in metrics(node)


def test_a_dropped_link_is_named_with_its_job_and_outlasts_the_service(node):
    start_job(node)
    node.sh(f"echo 'workloads: true' >>{CONFIG}; systemctl reload nvlinkmon")
    wait_until(lambda: 'slurm_job="4711"' in metrics(node), 60)
    link = node.machine.gpus[1].links[7]
    link.state = "inactive"
    wait_until(lambda: show(node, "StatusText").startswith(LINK_DOWN), 60)
    wait_until(lambda: "link 7" in node.journal("-u", "nvlinkmon"))
    assert "Slurm job 4711" in node.journal("-u", "nvlinkmon")
    await_headline(node, LINK_DOWN)
    assert "Slurm job 4711" in status(node).stdout
    link.state = "active"

    def restart():
        node.sh("systemctl restart nvlinkmon")

    def kill():
        node.sh("systemctl kill --signal KILL nvlinkmon")
        wait_until(lambda: show(node, "NRestarts") == "1")

    for interrupt in (restart, kill, node.reboot):
        interrupt()
        wait_until(lambda: "\nnvlinkmon_up 1" in metrics(node))
        wait_until(lambda: show(node, "StatusText").startswith(LINK_DOWN))
        assert status(node).returncode == 1

    assert node.run("nvlinkmon", "clear", user="nobody").returncode == 3
    node.sh("nvlinkmon clear")
    wait_until(lambda: show(node, "StatusText") == "sampling")


def test_the_hourly_check_shares_the_services_memory(node):
    link = node.machine.gpus[1].links[7]
    link.corrupts = True  # Only a test under load can see this.
    assert node.run("systemctl", "start", "nvlink-check").returncode == 1
    assert status(node).returncode == 1
    wait_until(lambda: 'nvlink_health_verdict{verdict="fail"} 1' in metrics(node))
    assert 'nvlink_checks_total{outcome="fail"} 1' in metrics(node)

    link.corrupts = False
    start_job(node)
    node.run("systemctl", "start", "nvlink-check")
    assert 'verdict="fail"} 1' in node.sh("cat /var/lib/nvlink-check/nvlink_check.prom")

    node.machine.gpus[1].processes = {}
    node.sh("systemctl start nvlink-check")
    await_headline(node, "pass")


def test_an_sxid_is_seen_with_one_capability(node):
    """The node's /dev/kmsg is a plain file, so the kernel's own demand is checked apart."""
    process = node.sh(f"cat /proc/{show(node, 'MainPID')}/status")
    assert f"\nCapEff:\t{1 << CAP_SYSLOG:016x}\n" in process
    assert "syslog" not in show(node, "SystemCallFilter").split()
    assert show(node, "SystemCallFilter", "nvlink-check") == "~syslog"
    assert show(node, "AmbientCapabilities", "nvlink-check") == "cap_syslog"
    node.sh("systemctl start nvlink-check")
    assert "kernel log was not read" not in node.journal("-u", "nvlink-check")

    switch = node.machine.gpus[0].links[0].remote_bus_id
    line = sxid(20034, "Fatal, Link 28 LTSSM Fault Up", switch)
    node.sh("cat >>/dev/kmsg", input=f"{line}\n")
    wait_until(lambda: "FAIL sxid_fatal" in status(node).stdout, 60)

    (drop_in,) = (text for text in examples("reference/service.md", "ini") if "KernelLogs" in text)
    node.write("/etc/systemd/system/nvlink-check.service.d/no-log.conf", drop_in)
    node.run("sh", "-c", "systemctl daemon-reload; systemctl start nvlink-check")
    wait_until(lambda: "kernel log was not read" in node.journal("-u", "nvlink-check"))
