"""One cause, one page: the shipped rules and Alertmanager config, unchanged and in real time.

All hosts suffer their faults in the same six minutes. Each has a loopback address of its own.
"""

import json
import os
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import product
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urldefrag

import pytest
import yaml

from tests.doubles import Machine, wait_until
from tests.e2e.daemon import MODES, Daemon, fetch
from tests.e2e.prometheus import Prometheus, free_address, status
from tests.e2e.shipped import DEPLOY, ROOT, run
from tests.system.node import own_cgroup
from tests.system.programs import from_debian, serving
from tests.unit.kernel_lines import registers, xid

ALERTMANAGER = DEPLOY / "alertmanager/alertmanager.yaml"
RELEASED = "6404012"
SWITCH = "switch 00000000:06:00.0"
PAGES = {
    "switch": ("NVLinkDown", SWITCH),
    "gpu": ("NVLinkGpuLost", "GPU 3"),
    "flapping": ("NVLinkFlapping", "GPU 3 link 7"),
    "flapping-xids-check": ("NVLinkFlapping", "GPU 3 link 7"),
    "flapping-fatal-xids": ("NVLinkHealthFailed", "GPU 3 link 7"),
    "returned": ("NVLinkFailureReturned", "GPU 3 link 7"),
}
CASES = list(product(PAGES, MODES))


class Host:
    """A monitor with a memory, on GPUs that a job uses."""

    def __init__(self, stack, folder, name, fault, mode, job):
        self.name, self.fault, self.folder = name, fault, folder
        folder.mkdir()
        self.machine = m = stack.enter_context(Machine("h100_switch", gpu_count=4, traffic=None))
        m.gpus[3].processes = {job: 2**30}
        m.env["NVLINKMON_STATE_DIR"] = str(folder)
        if mode == RELEASED:
            del m.env["NVLINKMON_STATE_DIR"]
            m.env["PYTHONPATH"] = str(folder.parent / RELEASED)
        self.monitor = Daemon(m, "-q", "--listen", f"{name}:0", *MODES.get(mode, ()))
        self.gpu, self.link = m.gpus[3], m.gpus[3].links[7]

    def fail(self):
        if self.fault == "switch":
            self.link.switch_state = "inactive"
        elif self.fault == "gpu":
            self.gpu.result = 15
        else:
            self.link.state = "inactive"
        if "xids" in self.fault:
            self.link.errors.crc += 3
            for _ in range(20):
                self.gpu.raise_xid(74)
        if "fatal" in self.fault:
            line = xid(74, registers(link=7, r0=1 << 8), self.gpu.bus_id)
            with self.machine.kernel_log.open("a") as log:
                log.write(f"{line}\n")

    def recover(self):
        if "flapping" in self.fault:
            self.link.state = "active"

    def repair_in_vain(self):
        self.link.state = "inactive"
        self.monitor.scrape_until(lambda metrics: metrics.all("nvlink_finding", code="link_down"))
        self.monitor.sampling(3)
        self.link.state = "active"
        self.monitor.sampling(3)
        assert self.machine.run("nvlinkmon", "clear").returncode == 0
        self.monitor.scrape_until(
            lambda metrics: not metrics.all("nvlink_finding", severity="fail")
        )

    def check(self):
        self.gpu.processes = {}
        command = ("nvlink-bw", "check", "-b", "1", "--textfile", self.folder / "check.prom")
        assert self.machine.run(*command).returncode == 1


@contextmanager
def slurm_job(number):
    """The id of a process in a cgroup such as Slurm makes."""
    cgroup = own_cgroup() / f"slurm-{os.getpid()}" / f"job_{number}"
    cgroup.mkdir(parents=True)
    process = subprocess.Popen(["sleep", "infinity"])
    try:
        (cgroup / "cgroup.procs").write_text(str(process.pid))
        yield process.pid
    finally:
        process.kill()
        process.wait()
        cgroup.rmdir()
        cgroup.parent.rmdir()


@contextmanager
def alertmanager(folder, pages):
    """Gives its address. Each notification is appended to `pages`."""

    class Pager(BaseHTTPRequestHandler):
        def do_POST(self):
            pages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    programs, address = from_debian("prometheus-alertmanager"), free_address()
    assert "SUCCESS" in run(programs / "amtool", "check-config", ALERTMANAGER)
    with HTTPServer(("127.0.0.1", 0), Pager) as pager, ExitStack() as stack:
        threading.Thread(target=pager.serve_forever, daemon=True).start()
        stack.callback(pager.shutdown)
        config = yaml.safe_load(ALERTMANAGER.read_text())
        config["receivers"][0]["webhook_configs"] = [
            {"url": f"http://127.0.0.1:{pager.server_port}"}
        ]
        # A second page, which would wait for five minutes, then comes at once.
        config["route"]["routes"][0]["group_interval"] = "5s"
        (folder / "alertmanager.yaml").write_text(yaml.safe_dump(config))
        # Debian's build reads its templates from /usr/share, so it gets a view of its own.
        view = ("--mount", "sh", "-c", 'mount --bind "$0" /usr/share && exec "$@"')
        with serving(
            folder,
            Path("unshare"),
            *view,
            programs.with_name("share"),
            programs / "prometheus-alertmanager",
            f"--config.file={folder}/alertmanager.yaml",
            f"--storage.path={folder}/alerts",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
            ready=lambda: status(f"http://{address}/-/ready") == 200,
        ):
            yield address


@contextmanager
def node_exporter(host):
    address = free_address(host.name)
    with serving(
        host.folder,
        from_debian("prometheus-node-exporter") / "prometheus-node-exporter",
        f"--web.listen-address={address}",
        "--collector.disable-defaults",
        "--collector.textfile",
        f"--collector.textfile.directory={host.folder}",
        ready=lambda: status(f"http://{address}/metrics") == 200,
    ):
        yield address


def suffer(hosts):
    """Links drop 8 times in 4 minutes. Then each driver is released, as for a reset."""
    start = time.monotonic()

    def wait_for(second):
        time.sleep(max(0, start + second - time.monotonic()))

    for drop in range(8):
        for host in hosts:
            host.fail()
        for host in hosts:
            if drop == 2 and "check" in host.fault:
                host.check()
        wait_for(30 * drop + 15)
        for host in hosts:
            host.recover()
        wait_for(30 * drop + 30)
    for host in hosts:
        if host.monitor.scrape().all("nvlink_finding_info"):  # Version 0.1.0 would forget.
            host.monitor.process.send_signal(signal.SIGUSR1)
    wait_for(360)


class Outcome(NamedTuple):
    pages: list
    fired: list
    """The name of each alert that Prometheus fired at any time."""
    active: list
    """The names of those that fire or are pending at the end."""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder, pages = tmp_path_factory.mktemp("pages"), []
    run("git", "archive", f"--prefix={RELEASED}/", "-o", folder / "old.tar", RELEASED, cwd=ROOT)
    run("tar", "-xf", "old.tar", cwd=folder)
    with ExitStack() as stack:
        job = stack.enter_context(slurm_job(4242))
        hosts = {
            case: Host(stack, folder / f"host-{number}", f"127.0.0.{number}", *case, job)
            for number, case in enumerate([*CASES, ("switch", RELEASED)], start=2)
        }
        for host in hosts.values():
            host.monitor.sampling(3)
            if host.fault == "returned":
                host.repair_in_vain()
        checking = [host for host in hosts.values() if "check" in host.fault]
        targets = {
            "nvlinkmon": [host.monitor.address for host in hosts.values()],
            "node": [stack.enter_context(node_exporter(host)) for host in checking],
        }
        receiver = stack.enter_context(alertmanager(folder, pages))
        config = {
            "scrape_configs": [
                {"job_name": name, "static_configs": [{"targets": addresses}]}
                for name, addresses in targets.items()
            ],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [receiver]}]}]},
        }
        rules = [DEPLOY / "prometheus/rules.yaml"]
        prometheus = stack.enter_context(Prometheus([], 15, rules, config=config))
        wait_until(lambda: len(prometheus.query("up == 1")) == len(hosts) + len(checking), 120)
        suffer(hosts.values())
        assert len(prometheus.query('nvlink_check_verdict{verdict="fail"} == 1')) == len(checking)

        def names(host, query):
            found = (labels for labels, _ in prometheus.query(query))
            return sorted(each["alertname"] for each in found if each["nvlink_host"] == host.name)

        yield {
            case: Outcome(
                [page for page in pages if page["groupLabels"]["nvlink_host"] == host.name],
                names(host, 'last_over_time(ALERTS{alertstate="firing"}[1h])'),
                names(host, 'ALERTS{alertname!="NVLinkMonitorNoDriver"}'),
            )
            for case, host in hosts.items()
        }


@pytest.mark.parametrize(("fault", "mode"), CASES)
def test_one_page_names_the_part_and_the_job_and_links_to_its_runbook(outcomes, fault, mode):
    (name, part), outcome = PAGES[fault], outcomes[fault, mode]
    beside = ["NVLinkDown"] if fault == "returned" else []  # Alertmanager holds that one back.
    assert outcome.fired == outcome.active == [*beside, name]
    (page,) = outcome.pages
    (alert,) = page["alerts"]
    assert (alert["status"], alert["labels"]["alertname"]) == ("firing", name)
    assert part in alert["annotations"]["summary"]
    assert "Slurm job 4242" in alert["annotations"]["summary"]
    url, anchor = urldefrag(alert["annotations"]["runbook_url"])
    assert f'id="{anchor}">{name}<' in fetch(url).decode()


def test_a_monitor_that_is_not_yet_upgraded_pages_once_too(outcomes):
    (page,) = outcomes["switch", RELEASED].pages
    (alert,) = page["alerts"]
    assert (alert["labels"]["code"], alert["labels"]["part"]) == ("switch_lost", "switch")
    assert status(alert["annotations"]["runbook_url"]) == 200
