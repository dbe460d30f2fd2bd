"""Changes of links, errors and Xids, from the driver's answers to the events and metrics."""

import pytest

from nvlinkmon.hardware.model import TX, LinkState, Xid
from tests.unit.nvlinkmon.sampler.simulation import LINK_RATE


def test_a_flapping_link_gives_an_event_and_a_transition_for_each_change(sim):
    sim.start()
    assert sim.metrics().value("nvlink_link_transitions_total", gpu=1, link=7) == 0
    for state in ("inactive", "active") * 2:
        sim.gpus[1].set_state(state, 7)
        sim.run(1)
        metrics = sim.metrics()
        assert metrics.value("nvlink_link_up", gpu=1, link=7) == (state == "active")
        assert metrics.all("nvlink_link_info", gpu=1, link=7, remote_type="switch")
    events = [(event.code, event.gpu.index, event.link) for event in sim.events]
    down, up, flapping = ((code, 1, 7) for code in ("link_down", "link_up", "link_flapping"))
    assert events == [down, up, down, flapping, up]
    assert sum(series.value for series in metrics.all("nvlink_link_transitions_total")) == 4


def test_a_link_that_comes_up_is_described_at_once_and_again_later(sim):
    sim.gpus[1].set_state("inactive", 7)
    sim.start()
    sim.gpus[1].calls.clear()
    sim.gpus[1].set_state("active", 7)
    sim.run(1)
    assert sim.gpus[1].calls["describe"] == 1
    sim.run(30)
    assert sim.gpus[1].calls["describe"] == 2


def test_the_board_table_finds_a_link_that_every_gpu_lacks(sim):
    for gpu in sim.gpus:
        gpu.set_state("inactive", 3)
    sim.start()
    down = {(event.gpu.index, event.link) for event in sim.events if event.code == "link_down"}
    assert down == {(0, 3), (1, 3), (2, 3)}


def test_a_gpu_with_no_link_beside_healthy_gpus_is_one_event(sim):
    sim.gpus[1].set_state("inactive", *range(18))
    sim.start()
    assert [(event.code, event.gpu.index) for event in sim.events] == [("links_missing", 1)]


@pytest.mark.parametrize("interval", [0.005, 1.5, 3600])
def test_a_fault_of_the_whole_machine_is_one_event_at_any_interval(sim, interval):
    for gpu in sim.gpus:
        gpu.set_state("inactive", *range(18))
        gpu.latency = 0.001
    sim.start(4, interval=interval)
    assert [(event.code, event.level) for event in sim.events] == [("no_links", "fail")]
    assert " 3 " in sim.events[0].message


def test_sleep_is_healthy(sim):
    sim.start()
    sim.gpus[0].set_state("sleep", 5)
    sim.run(3)
    assert sim.reports[-1].gpus[0].wiring.links[5].state is LinkState.SLEEP
    metrics = sim.metrics()
    assert metrics.value("nvlink_link_up", gpu=0, link=5) == 1
    assert metrics.value("nvlink_link_transitions_total", gpu=0, link=5) == 0
    assert metrics.value("nvlink_health_verdict", verdict="pass") == 1
    assert metrics.value("nvlink_health_links_judged") == 54
    assert sim.events == []


def test_a_counter_restart_is_neither_a_rate_nor_an_error(sim):
    gpu = sim.gpus[0]
    gpu.errors[0, "crc"] = 500
    sim.start()
    assert sim.metrics().value("nvlink_errors_total", gpu=0, link=0, type="crc") == 500
    gpu.errors[0, "crc"], gpu.counting_since = 0, sim.clock.now()
    sim.run(2)
    rate = pytest.approx(LINK_RATE)
    assert [report.gpus[0].rates.get((0, TX)) for report in sim.reports] == [rate, rate, None, rate]
    assert sim.metrics().value("nvlink_errors_total", gpu=0, link=0, type="crc") == 0
    assert sim.metrics().all("nvlink_finding") == sim.events == []


def test_rising_errors_warn_and_a_crc_storm_fails(sim):
    sim.start()
    sim.gpus[1].errors[2, "replay"] += 3
    sim.run(1)
    assert sim.metrics().all("nvlink_finding", code="link_errors", severity="warn", gpu=1, link=2)
    sim.gpus[1].errors[2, "crc"] += 100_000
    sim.run(1)
    assert [(event.level, event.link, event.details["rises"]) for event in sim.events] == [
        ("warn", 2, {"replay": 3}),
        ("fail", 2, {"crc": 100_000}),
    ]


def test_xids_are_counted_from_zero_and_explained(sim):
    sim.start()
    assert sim.metrics().value("nvlink_xid_events_total", gpu=1, xid=74) == 0
    sim.driver.pending_xids = [Xid(1, 74)] * 2
    sim.run(1)
    assert [event.message for event in sim.events] == [
        "GPU 1 reports Xid 74 (2 times): an NVLink error."
    ]
    counts = sim.metrics().all("nvlink_xid_events_total", xid=74)
    assert [series.value for series in counts] == [0, 2, 0]


def test_xids_that_cannot_be_had_are_not_zero(sim):
    sim.driver.pending_xids = None
    sim.start()
    assert sim.metrics().all("nvlink_xid_events_total") == []


def test_a_kernel_log_is_followed_through_rotation(sim, tmp_path):
    log, line = tmp_path / "kern.log", "SXid (PCI:0000:06:00.0): {}, Fatal, Link 28\n".format
    log.write_text("")
    sim.start(kernel_log=log)
    log.rename(tmp_path / "kern.log.1")
    log.write_text("boot\n" * 50 + line(1))
    sim.run(2)
    log.write_text(line(2))  # as copytruncate does
    sim.run(2)
    assert [event.details["sxid"] for event in sim.events] == [1, 2]
