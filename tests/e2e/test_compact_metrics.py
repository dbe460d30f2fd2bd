"""The real monitor with --compact-metrics."""

import pytest

from tests.e2e.daemon import LISTEN, Daemon, Metrics
from tests.e2e.shipped import run

SENT = "nvlink_gpu_transmit_bytes_total"
ADDED_BY_PROMETHEUS = 5


def compact(m, *arguments):
    return Daemon(m, "-q", "-i", "0.1", "--compact-metrics", *LISTEN, *arguments)


def links_shown(metrics):
    return {(s.labels["gpu"], s.labels["link"]) for s in metrics.samples if s.labels.get("link")}


@pytest.mark.parametrize("name", ["h100_switch", "a100_switch", "blackwell"])
def test_eight_healthy_gpus_stay_under_200_series(machine, tmp_path, name):
    m = machine(name, gpu_count=8)
    monitor = compact(m, "--workloads", "--state-dir", tmp_path)
    monitor.scrape_until(lambda metrics: len(metrics.all(SENT)) == 8)
    metrics = monitor.sampling(25)  # By then every slower reading has been taken.
    run("promtool", "check", "metrics", input=metrics.text)
    assert metrics.value("nvlink_health_verdict", verdict="pass") == 1
    assert len(metrics.all("nvlink_gpu_errors_total", bus="nvlink")) == 8
    assert metrics.value("nvlinkmon_memory_up") == 1
    assert links_shown(metrics) == set()
    one_job_each = 8
    assert len(metrics.samples) + one_job_each + ADDED_BY_PROMETHEUS < 200


def test_the_total_is_what_the_links_carried_through_a_drop_and_a_reset(machine):
    m = machine("h100_switch", gpu_count=2, traffic=None)
    links = m.gpus[1].links
    for link in links:
        link.tx.total = 2**40
    monitor = compact(m)
    monitor.scrape_until(lambda metrics: metrics.value(SENT, gpu=1) == 0)

    def after(links_up, sent):
        monitor.scrape_until(
            lambda metrics: (
                metrics.value("nvlink_gpu_links_up", gpu=1) == links_up
                and metrics.value(SENT, gpu=1) == sent
            )
        )
        return monitor.sampling()

    links[7].state = "inactive"
    links[0].tx.total += 4096
    metrics = after(17, 4096)
    assert links_shown(metrics) == {("1", "7")}
    assert metrics.value("nvlink_link_up") == 0
    assert metrics.all("nvlink_transmit_bytes_total") == []
    links[7].state = "active"
    links[7].tx.total += 1024
    after(18, 5120)
    m.gpus[1].reset_counters()
    assert after(18, 5120).value(SENT, gpu=1) == 5120

    m.gpus[1].result = 15
    metrics = monitor.scrape_until(lambda metrics: metrics.value("nvlink_gpu_up", gpu=1) == 0)
    for name in (SENT, "nvlink_gpu_links_up", "nvlink_gpu_errors_total"):
        assert {sample.labels["gpu"] for sample in metrics.all(name)} == {"0"}


def test_one_error_shows_its_link_and_one_xid_its_series(machine):
    m = machine("h100_switch", gpu_count=2)
    monitor = compact(m)
    errors = {"gpu": 1, "bus": "nvlink"}
    metrics = monitor.scrape_until(lambda metrics: metrics.all("nvlink_gpu_errors_total", **errors))
    assert metrics.all("nvlink_xid_events_total") == []
    m.gpus[1].links[5].errors.crc += 1
    m.gpus[0].raise_xid(74)
    metrics = monitor.scrape_until(
        lambda metrics: links_shown(metrics) and metrics.value("nvlink_xid_events_total")
    )
    assert links_shown(metrics) == {("1", "5")}
    assert monitor.sampling().value("nvlink_gpu_errors_total", **errors) == 1


def test_a_single_run_has_no_totals_which_would_restart_each_time(machine, tmp_path):
    path = tmp_path / "nvlink.prom"
    once = ("--once", "-i", "0.2", "--compact-metrics", "--textfile", path)
    assert machine("h100_switch", gpu_count=2).run("nvlinkmon", *once).returncode == 0
    metrics = Metrics(path.read_text())
    assert metrics.value("nvlink_gpu_links_up", gpu=0) == 18
    assert metrics.all(SENT) == metrics.all("nvlinkmon_runbook_info") == []
