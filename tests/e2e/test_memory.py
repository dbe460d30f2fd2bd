"""Failures stand across restarts until a test or an operator ends them."""

import json
import re
import signal
import time

import pytest

from nvlinkmon.common.clock import boot_id
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.health import catalogue
from nvlinkmon.memory.ledger import add_failures
from nvlinkmon.memory.model import Failure
from nvlinkmon.memory.store import Store
from tests.doubles import wait_until
from tests.e2e.daemon import LISTEN, Daemon, Metrics
from tests.e2e.memory import Server

LINK_DOWN = "GPU 1 link 7: FAIL link_down"


@pytest.fixture
def server(machine, tmp_path):
    return Server(machine("h100_switch", gpu_count=4, traffic=None), tmp_path / "state")


@pytest.mark.parametrize("command", ["status", "events", "clear"])
def test_an_absent_memory_is_no_pass_and_is_not_made(server, command):
    result = server.run(command)
    assert result.returncode == 3
    assert "there is no memory" in result.stdout + result.stderr
    assert not server.folder.exists()


def test_status_passes_without_the_driver_and_not_after_a_kill(server):
    daemon = server.start()
    inits = server.machine.nvml.inits
    result = server.status()
    assert (result.returncode, server.headline()) == (0, "pass: the states of 72 links")
    assert server.machine.nvml.inits == inits
    document = json.loads(server.run("status", "-f", "json").stdout)
    assert (document["kind"], document["verdict"], len(document["gpus"])) == ("verdict", "pass", 4)
    daemon.stop(signal.SIGKILL)
    assert server.status().returncode == 3
    assert server.headline() == "unknown: the service is not running"


def test_a_failure_outlasts_its_cause_a_release_and_a_kill_until_it_is_cleared(server):
    daemon = server.start()
    server.fail_and_mend()
    first_event = daemon.event("link_down")
    daemon.process.send_signal(signal.SIGUSR1)
    metrics = daemon.scrape_until(lambda metrics: metrics.value("nvlinkmon_up") == 0)
    assert metrics.value("nvlink_finding", code="link_down", gpu=1, link=7) == 1
    daemon.stop(signal.SIGKILL)
    assert (server.status().returncode, server.headline()) == (1, LINK_DOWN)

    daemon = server.start()
    assert daemon.scrape().value("nvlink_health_verdict", verdict="fail") == 1
    assert server.run("health", "-t", "1").returncode == 1
    assert server.run("health", "-t", "1", "-g", "0,2").returncode == 0
    assert server.run("clear", "-g", "2").stdout.endswith(f"{LINK_DOWN}\n")

    cleared = server.run("clear", "-g", "1", "--note", "new cable").stdout
    assert "Ended the link_down failure of GPU 1 link 7." in cleared
    assert server.status().returncode == 0
    daemon.scrape_until(lambda metrics: not metrics.all("nvlink_finding"))
    codes = [event["event"] for event in server.events("-g", "1", "--link", "7")]
    assert codes == ["link_down", "link_up", "failure_ended"]
    assert "new cable" in server.run("events", "--since", "1h").stdout
    assert server.events("-g", "1")[0] == first_event


def test_a_fault_that_is_still_there_cannot_be_cleared(server):
    server.start()
    server.set_link("inactive")
    server.await_headline(LINK_DOWN)
    assert server.run("clear").stdout.endswith(f"The status is now: {LINK_DOWN}\n")
    assert list(server.findings()) == ["link_down"]


def test_a_release_ends_no_failure_even_without_a_memory(machine):
    m = machine("h100_switch", gpu_count=4)
    m.gpus[1].links[7].state = "inactive"
    daemon = Daemon(m, "-q", *LISTEN)
    daemon.scrape_until(lambda metrics: metrics.all("nvlink_finding", code="link_down"))
    daemon.sampling()
    daemon.process.send_signal(signal.SIGUSR1)
    metrics = daemon.scrape_until(lambda metrics: metrics.value("nvlinkmon_up") == 0)
    assert metrics.value("nvlink_finding_info", code="link_down", part="GPU 1 link 7") == 1


def test_drops_add_up_across_a_restart_and_health_knows_of_them(server):
    server.start()
    server.set_link("inactive")
    server.set_link("active")
    server.daemon.stop()
    server.start()
    for _ in range(3):
        server.set_link("inactive")
        server.set_link("active")
    server.await_headline("GPU 1 link 7: FAIL link_flapping")
    findings = server.findings("health", "-t", "1")
    assert list(findings) == ["link_flapping"]
    assert findings["link_flapping"]["evidence"]["drops"] == 4
    server.run("clear")
    assert server.headline().startswith("pass")


def test_a_storm_of_xids_warns_in_health_and_outlasts_a_restart(server):
    daemon = server.start()
    for burst in range(1, 5):
        for _ in range(30):
            server.gpus[2].raise_xid(74)
        daemon.scrape_until(
            lambda m, n=30 * burst: m.value("nvlink_xid_events_total", gpu=2, xid=74) == n
        )
    server.await_headline("GPU 2: WARN xid_storm")
    daemon.stop()
    server.start()
    assert server.findings("health", "-t", "1")["xid_storm"]["evidence"]["xids"] == {"74": 120}


def test_a_failure_that_returns_after_a_reset_says_so(server):
    daemon = server.start()
    server.set_link("inactive")
    server.await_headline(LINK_DOWN)
    daemon.process.send_signal(signal.SIGUSR1)
    daemon.event("driver_released")
    server.gpus[1].links[7].state = "active"
    daemon.process.send_signal(signal.SIGUSR2)
    daemon.event("link_up")
    daemon.sampling(3)
    assert server.check().returncode == 0
    server.set_link("inactive")
    assert "back after a release" in daemon.event("failure_returned")["message"]
    server.await_headline("GPU 1 link 7: FAIL failure_returned")


def test_only_a_check_that_loads_the_part_ends_its_failure(server, tmp_path):
    textfile = tmp_path / "check.prom"
    server.gpus[1].links[7].share = 0.3
    assert server.check().returncode == 1
    failed = server.headline()
    assert failed == "GPU 1: FAIL slow"
    server.gpus[1].links[7].share = 1

    server.gpus[1].processes = {4242: 2**30}
    result = server.check("--textfile", textfile, "--headline")
    assert (result.returncode, result.stdout.splitlines()[0]) == (1, failed)
    assert Metrics(textfile.read_text()).value("nvlink_check_verdict", verdict="fail") == 1
    server.gpus[1].processes = {}
    assert server.check("-g", "1").returncode == 1  # Alone, it copies only to the host.
    assert server.check("-g", "0,2").returncode == 0
    assert server.headline() == failed

    result = server.check()
    assert result.returncode == 0
    assert "This check ended the" in result.stdout
    assert server.status().returncode == 0


def test_a_check_ends_a_logged_failure_that_the_service_still_holds(server):
    daemon = server.start()
    bus_id = server.gpus[1].bus_id.lower().removeprefix("0000").removesuffix(".0")
    server.machine.kernel_log.write_text(
        f"NVRM: Xid (PCI:{bus_id}): 119, Timeout waiting for RPC\n"
    )
    server.await_headline("GPU 1: FAIL xid_fatal")
    assert server.check().returncode == 0
    assert server.status().returncode == 0
    daemon.sampling(3)
    assert server.status().returncode == 0


def test_what_a_burn_found_takes_as_long_a_burn_to_end(server):
    def burn(seconds):
        command = ("nvlink-bw", "burn", seconds, "--load", "links", "-m", "64", "-g", "0,1")
        return server.machine.run(*command)

    server.machine.pair(0, 1).corrupt_at = 5000
    result = burn("2")
    assert result.returncode == 1
    assert "passes `sudo nvlink-bw burn 2s`" in result.stdout
    server.machine.pair(0, 1).corrupt_at = -1
    assert [server.check().returncode, burn("1").returncode, burn("2").returncode] == [1, 1, 0]


def test_checks_that_did_not_run_are_counted(server, tmp_path):
    daemon = server.start()
    config = tmp_path / "typo.yaml"
    config.write_text("intervall: 1\n")
    assert server.check("--config", config).returncode == 2
    server.machine.nvml.init_result = 18
    server.machine.cuda.init_result = 803
    assert server.check().returncode == 3
    server.machine.nvml.init_result = server.machine.cuda.init_result = 0
    for gpu in server.gpus:
        gpu.processes = {4242: 2**30}
    assert server.check().returncode == 3
    metrics = daemon.scrape_until(lambda m: m.value("nvlink_checks_total", outcome="busy") == 1)
    assert metrics.value("nvlink_checks_total", outcome="not_checked") == 2
    reasons = [event["message"] for event in server.events() if event["event"] == "not_checked"]
    assert "intervall" in reasons[0]


def test_the_services_baseline_and_thresholds_apply_to_health_and_check(server, tmp_path):
    baseline, config = tmp_path / "good.json", tmp_path / "service.yaml"
    server.run("baseline", "-o", baseline)
    config.write_text(f"baseline: {baseline}\nthresholds:\n  errors-warn-count: 50\n")
    server.start("--config", config).stop()
    server.machine.gpu_count = 3
    for result in (server.run("health", "-t", "1"), server.check()):
        assert result.returncode == 1
        assert "FAIL gpu_missing" in result.stdout
        assert f"The service's baseline, {baseline}, applies." in result.stdout
        assert "The service's thresholds apply: errors-warn-count 50." in result.stdout
    server.run("clear")
    in_a_job = server.run("health", "-t", "1", env={"SLURM_JOB_ID": "7"})
    assert in_a_job.returncode == 0
    assert "a job may see only some of the GPUs" in in_a_job.stdout


def test_links_that_train_late_after_a_boot_leave_no_failure(machine, tmp_path):
    server = Server(machine("h100_switch", gpu_count=4, uptime=60), tmp_path)
    server.gpus[1].links[7].state = "inactive"
    server.start()
    assert server.check().returncode == 1
    assert server.headline() == LINK_DOWN
    server.set_link("active")
    server.await_headline("pass")
    server.fail_and_mend()  # Once they have trained, a drop is a fault.


def test_links_that_train_after_a_reset_leave_no_failure(machine, tmp_path):
    server = Server(machine("a100_switch"), tmp_path)
    daemon = server.start()
    links = [link for gpu in server.gpus for link in gpu.links[:12]]
    daemon.process.send_signal(signal.SIGUSR1)
    daemon.event("driver_released")
    for link in links:
        link.state = "inactive"
    daemon.process.send_signal(signal.SIGUSR2)
    server.await_headline("host: FAIL no_links")
    for link in links:
        link.state = "active"
    server.await_headline("pass")


def test_a_monitor_in_a_terminal_does_not_take_over_from_the_service(server):
    server.start()
    other = Daemon(server.machine, "-g", "0")
    other.wait(lambda: "another monitor keeps" in "".join(other.err))
    server.daemon.stop()
    other.sample(3)
    server.start()
    assert server.headline() == "pass: the states of 72 links"


def test_a_second_monitor_and_the_demo_leave_the_memory_alone(server):
    server.start()
    assert "another monitor keeps the memory" in server.run("--once").stderr
    assert "keeps no memory" in server.run("--once", "--demo").stderr
    assert server.status().returncode == 0


def test_a_short_run_leaves_its_verdict(server):
    server.gpus[1].links[7].state = "inactive"
    assert server.run("--once").returncode == 0
    assert server.headline() == LINK_DOWN


def test_a_lost_switch_is_one_failure(machine, tmp_path):
    server = Server(machine("h100_switch"), tmp_path)
    server.start()
    server.gpus[0].links[0].switch_state = "inactive"
    server.await_headline("FAIL switch_lost")
    server.gpus[0].links[0].switch_state = "active"
    wait_until(lambda: "time" in server.findings()["switch_lost"]["evidence"])
    assert list(server.findings()) == ["switch_lost"]
    assert server.headline().startswith("switch 00000000:")


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_usual_status_loads_no_slow_library_and_says_what_any_other_does(server, form):
    server.gpus[1].links[7].state = "inactive"
    server.run("--once")
    usual = ("status", "--state-dir", server.folder, "-f", form)
    quick = server.run(*usual, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "sqlite3" in quick.stderr
    assert not re.search("pydantic|pynvml|prometheus|yaml", quick.stderr)
    parsed = server.run("status", f"--state-dir={server.folder}", "-f", form.upper())
    untimed = [re.sub('"time": .*', "", result.stdout) for result in (quick, parsed)]
    assert (quick.returncode, untimed[0]) == (1, untimed[1])


def test_the_service_and_a_check_share_the_memory_of_one_gpu(one_gpu, tmp_path):
    server = Server(one_gpu, tmp_path)
    daemon = server.start()
    assert server.headline() == "pass: the PCIe errors of 1 GPU"
    with Store(tmp_path).changing() as change:
        uuid = change.memory.service.gpus[0].uuid
        lost = catalogue.GPU_LOST.about_gpu(Gpu(0, uuid), "is lost.")
        add_failures(change.memory, [Failure(lost, time.time(), boot_id())])
    assert server.headline() == "GPU 0: FAIL gpu_lost"
    result = server.check()
    assert "This check ended the gpu_lost failure of GPU 0." in result.stdout
    assert [result.returncode, server.status().returncode, daemon.stop()] == [0, 0, 0]
