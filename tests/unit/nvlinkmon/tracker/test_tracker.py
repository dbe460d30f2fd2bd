from dataclasses import replace

import pytest

from nvlinkmon.daemon.monitor import Listeners, Monitor
from nvlinkmon.hardware.model import Gpu, LinkState, LinkStatus, Traffic, Workload
from nvlinkmon.outputs.metrics import Exposition
from nvlinkmon.sources.demo import DemoDevice
from nvlinkmon.sources.readings import DriverUp, Lost, Reading, Sample, Users
from nvlinkmon.tracker import Tracker
from tests.e2e.daemon import Metrics
from tests.unit.made_machines import all_ports, mesh, switched, with_state

GPUS = tuple(DemoDevice(index).describe() for index in range(3))


def opened(*gpus, time=0):
    return Reading(time, time, None, DriverUp("nvml", "580", 1.0, gpus))


def sample(time, wall=0.0, count=0):
    traffic = Traffic(time, ((0, "tx"),), [count], 1)
    return Reading(time, wall, None, Sample({0: traffic}, 0.001))


def status(time, gpu, **states):
    every = dict.fromkeys(range(18), LinkState.ACTIVE)
    every |= {int(name[1:]): LinkState(state) for name, state in states.items()}
    return Reading(time, time, gpu, LinkStatus(time, every, {}))


def track(*readings, baseline=()):
    tracker = Tracker(baseline)
    events = [event for reading in readings for event in tracker.take(reading)]
    return events, Metrics(Exposition(tracker.snapshot(), "nvml").render().decode())


def test_a_step_of_the_wall_clock_changes_no_rate():
    reports = []
    monitor = Monitor(Tracker(), Listeners(report=reports.append))
    for reading in (opened(GPUS[0]), sample(1, wall=1e9), sample(3, wall=5, count=800)):
        monitor.take(reading)
    [report] = reports
    assert (report.wall, report.seconds, report.gpus[0].rates) == (5, 2, {(0, "tx"): 400})


def test_reports_keep_to_the_log_interval_despite_jitter():
    reports = []
    monitor = Monitor(Tracker(), Listeners(report=reports.append), log_interval=60, count=3)
    monitor.take(opened(GPUS[0]))
    for second in range(500):
        monitor.take(sample(second + 0.01 * (second % 7 == 0)))
    assert [report.seconds for report in reports] == pytest.approx([60] * 3, abs=0.02)


def test_gpus_keep_their_identity_when_the_driver_renumbers_them():
    events, metrics = track(
        opened(*GPUS), sample(1), opened(GPUS[0], replace(GPUS[2], index=1), time=2), sample(3)
    )
    assert [(event.code, event.gpu.uuid) for event in events] == [("gpu_lost", GPUS[1].uuid)]
    assert [metrics.value("nvlink_gpu_up", uuid=gpu.uuid) for gpu in GPUS] == [1, 0, 1]


def test_a_gpu_that_cannot_name_itself_after_a_reopening_keeps_its_series():
    lost = Reading(2, 2, None, Lost({1: "gone"}))
    _, metrics = track(opened(*GPUS), opened(GPUS[0], Gpu(1), GPUS[2]), lost, sample(3))
    assert [s.labels["uuid"] for s in metrics.all("nvlink_gpu_up")] == [gpu.uuid for gpu in GPUS]


def test_an_unknown_state_is_neither_up_nor_down_nor_a_transition():
    readings = [opened(GPUS[0]), status(0, 0), sample(0), status(1, 0, l4="unknown"), sample(1)]
    events, metrics = track(*readings)
    assert (events, metrics.all("nvlink_link_up", link=4)) == ([], [])
    events, metrics = track(*readings, status(2, 0), sample(2))
    assert (events, metrics.value("nvlink_link_transitions_total", link=4)) == ([], 0)


def test_a_dropped_link_of_an_unknown_board_stays_a_finding():
    readings = [opened(GPUS[0]), status(0, 0), sample(0)]
    for second in range(1, 200):
        readings += [status(second, 0, l4="inactive"), sample(second)]
    events, metrics = track(*readings)
    assert [event.code for event in events] == ["link_down"]
    assert metrics.all("nvlink_finding", severity="fail", link=4)


def test_a_burst_of_crc_errors_fails_for_a_minute_as_its_event_says():
    readings = [opened(GPUS[0])]
    for second in range(200):
        errors = {(3, "crc"): 150 * (second >= 100)}
        reading = status(second, 0)
        readings += [reading._replace(value=reading.value._replace(errors=errors)), sample(second)]
    events, metrics = track(*readings[:300])
    assert [(event.code, event.level) for event in events] == [("link_errors", "fail")]
    assert metrics.all("nvlink_finding", severity="fail", link=3)
    assert track(*readings)[1].all("nvlink_finding") == []


def test_workloads_become_labels():
    users = Users((1, 2), (Workload("4711", None), Workload(None, "a-b")))
    _, metrics = track(opened(GPUS[0]), Reading(0, 0, 0, users))
    assert metrics.all("nvlink_gpu_workload_info", gpu=0, slurm_job=4711, pod_uid="")
    assert metrics.all("nvlink_gpu_workload_info", gpu=0, slurm_job="", pod_uid="a-b")


def steady(machine, start, seconds=3):
    """The readings of a machine in which nothing changes, from the opening of its driver."""
    readings = [opened(*machine, time=start)]
    readings += (Reading(start, start, gpu.index, gpu) for gpu in machine)
    for time in range(start, start + seconds):
        for gpu in machine:
            states = {link.number: link.state for link in gpu.links}
            readings.append(Reading(time, time, gpu.index, LinkStatus(time, states, {})))
        readings.append(sample(time))
    return readings


def findings(metrics):
    return {(s.labels["code"], s.labels["uuid"]) for s in metrics.all("nvlink_finding")}


def test_a_renumbered_gpus_fault_is_not_put_down_to_the_one_whose_index_it_took():
    a, b, c = switched(3)
    after = with_state([a, replace(c, index=1)], {(1, 7)})
    _, metrics = track(*steady([a, b, c], 0), *steady(after, 10))
    assert findings(metrics) == {("gpu_lost", b.uuid), ("link_down", c.uuid)}


def test_links_to_a_gpu_that_is_gone_are_not_put_down_to_the_one_that_took_its_index():
    before = mesh()
    dead = before[1].pci_bus_id
    ports = {(g.index, n.number) for g in before for n in g.links if n.remote_pci_bus_id == dead}
    left = [gpu for gpu in with_state(before, ports) if gpu.index != 1]
    after = [replace(gpu, index=index) for index, gpu in enumerate(left)]
    _, metrics = track(*steady(before, 0), *steady(after, 10))
    assert findings(metrics) == {("gpu_lost", before[1].uuid)}


def test_a_gpu_that_was_replaced_in_its_slot_is_not_lost_for_ever():
    a, b = switched(2)
    events, metrics = track(*steady([a, b], 0), *steady([a, replace(b, uuid="GPU-new")], 10))
    assert (events, metrics.value("nvlink_health_verdict", verdict="pass")) == ([], 1)


def test_a_baseline_of_other_gpus_takes_no_link_down():
    events, metrics = track(*steady(mesh(), 0), baseline=switched(4))
    assert (events, {s.value for s in metrics.all("nvlink_link_up")}) == ([], {1})


@pytest.mark.parametrize("case", ["from the start", "with a baseline", "while watched"])
def test_the_links_to_a_gpu_in_mig_mode_are_no_fault(case):
    before = mesh()
    last = before[3].pci_bus_id
    ports = {(g.index, n.number) for g in before for n in g.links if n.remote_pci_bus_id == last}
    after = with_state(before, ports | all_ports(before, [3]))
    after[3] = replace(after[3], mig=True)
    earlier = steady(before, 0) if case == "while watched" else []
    baseline = before if case == "with a baseline" else ()
    events, metrics = track(*earlier, *steady(after, 10), baseline=baseline)
    assert (events, findings(metrics)) == ([], set())
    worse = steady(with_state(after, {(0, 0), (1, 0)}), 10)
    _, metrics = track(*earlier, *worse, baseline=baseline)
    assert metrics.value("nvlink_health_verdict", verdict="fail") == 1


def test_a_baseline_of_some_gpus_misses_one_of_them():
    machine = switched(8)
    left = [replace(gpu, index=index) for index, gpu in enumerate(machine[1:])]
    _, metrics = track(*steady(left, 0), baseline=machine[:4])
    assert findings(metrics) == {("gpu_missing", machine[0].uuid)}
    assert findings(track(*steady(machine, 0), baseline=machine[:4])[1]) == set()


def test_errors_are_told_in_a_run_that_was_recorded_after_a_reboot():
    readings = []
    for start in (90_000, 50):
        readings.append(opened(GPUS[0], time=start))
        for second in range(2):
            each = status(start + second, 0)
            readings.append(each._replace(value=each.value._replace(errors={(3, "crc"): second})))
    assert [event.code for event in track(*readings)[0]] == ["link_errors"] * 2


def test_a_description_that_caught_a_link_asleep_does_not_outlast_the_next_status():
    [asleep] = with_state([GPUS[0]], {(0, 4)}, LinkState.SLEEP)
    tracker = Tracker()
    for reading in (*steady([GPUS[0]], 0), Reading(3, 3, 0, asleep), sample(3), status(4, 0)):
        tracker.take(reading)
    assert tracker.report()[0].wiring.links[4].state is LinkState.ACTIVE


def test_the_expected_links_are_logged_once(caplog):
    caplog.set_level("DEBUG", "nvlinkmon")
    readings = [opened(*GPUS)]
    for second, state in enumerate(["active", "inactive", "active"]):
        readings += [status(second, 0, l3=state), sample(second)]
    track(*readings)
    assert sum(message.startswith("GPU 0 should have 18") for message in caplog.messages) == 1
