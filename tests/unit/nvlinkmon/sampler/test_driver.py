"""A driver that is missing, stalls, fails as a whole or is released."""

from itertools import pairwise

import pytest

from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.common.threads import calls_left_behind
from nvlinkmon.sources import GpuForbiddenError, GpuLostError
from nvlinkmon.sources.readings import Lost
from tests.unit.nvlinkmon.sampler.simulation import LINK_RATE, OFF_THE_BUS

RATE = pytest.approx(LINK_RATE)
NOT_LOADED = UnavailableError("the driver is not loaded.")


def set_all(sim, **faults):
    for gpu in sim.gpus:
        vars(gpu).update(faults)


def gpus_up(sim):
    return [series.value for series in sim.metrics().all("nvlink_gpu_up")]


def release(sim):
    sim.control.release()
    sim.run(2)


def retake(sim, seconds=2):
    sim.control.retake()
    sim.run(seconds)


def test_a_missing_driver_ends_a_run_that_does_not_wait_for_it(sim):
    sim.driver.error = NOT_LOADED
    sim.start()
    with pytest.raises(UnavailableError, match="not loaded"):
        sim.running.answer()


def test_a_missing_driver_is_retried_every_five_seconds_and_reported_once(sim):
    sim.driver.error = NOT_LOADED
    sim.start(22, wait_for_driver=True)
    assert [time - 1000 for time in sim.driver.opened_at] == pytest.approx([0, 5, 10, 15, 20])
    assert (sim.monitor.problem(), gpus_up(sim)) == ("the driver is not loaded.", [])
    sim.driver.error = None
    sim.run(5)
    assert sim.codes() == ["driver_down", "driver_up"]
    assert (sim.monitor.problem(), sim.link_rates()) == (None, [RATE] * 3)


def test_a_driver_that_does_not_open_is_given_thirty_seconds(sim):
    sim.driver.hang = True
    sim.start(29)
    assert not sim.running.done
    sim.run(3)
    with pytest.raises(UnavailableError, match="has not answered for 30 s"):
        sim.running.answer()
    assert calls_left_behind()


def test_a_daemon_outwaits_a_driver_that_does_not_open_and_keeps_its_heartbeat(sim):
    sim.driver.hang = True
    sim.start(100, wait_for_driver=True)
    sim.driver.hang = False
    sim.run(10)
    assert sim.codes() == ["driver_down", "driver_up"]
    assert len(sim.driver.opened_at) == 1
    assert max(later - earlier for earlier, later in pairwise(sim.heartbeats)) <= 1


@pytest.mark.parametrize("fault", [{"hang": True}, {"error": NOT_LOADED}])
def test_a_dead_gpu_fails_the_machine_while_the_driver_does_not_open(sim, tmp_path, fault):
    log = tmp_path / "messages"
    log.touch()
    vars(sim.driver).update(fault)
    sim.start(40, wait_for_driver=True, kernel_log=log)
    assert sim.monitor.snapshot().verdict().outcome == "unknown"
    log.write_text("NVRM: Xid (PCI:0000:1a:00): 79, GPU has fallen off the bus.\n")
    sim.run(6)
    events = [(event.code, event.level.value) for event in sim.events]
    assert events[1:] == [("xid", "fail"), ("xid_fatal", "fail")]
    assert sim.monitor.snapshot().verdict().outcome == "fail"


def test_only_a_forbidden_gpu_is_said_to_be_out_of_reach(sim):
    sim.gpus[0].error, sim.gpus[2].hang = GpuForbiddenError("no permission"), True
    sim.start(8, gpus=(1,))
    assert [text for text in sim.notices if "no access" in text] == [
        "GPU 0: left out, because this process has no access."
    ]


def test_a_stalled_driver_is_one_event_and_is_not_closed_under_its_calls(sim):
    sim.start()
    set_all(sim, hang=True)
    sim.run(5)
    assert sim.codes() == ["driver_stalled"]
    assert [set(lost.reasons) for lost in sim.values(Lost)] == [{0, 1, 2}]
    sim.run(60)
    assert (sim.monitor.problem(), len(sim.driver.opened_at)) == ("no GPU answers.", 1)
    set_all(sim, hang=False)
    sim.run(3)
    assert sim.link_rates() == [RATE] * 3


@pytest.mark.parametrize("hang", [False, True])
def test_a_stop_closes_the_driver_or_gives_up_on_it_within_a_second(sim, hang):
    sim.start()
    set_all(sim, hang=hang)
    sim.run(10)
    sim.control.stop()
    sim.run(1.01)
    assert (sim.running.done, calls_left_behind(), sim.driver.is_open) == (True, hang, hang)


def test_a_container_that_loses_its_gpus_is_not_idle_and_reopens_with_back_off(sim):
    def reopenings(seconds):
        sim.driver.opened_at.clear()
        times = [sim.clock.now()]
        set_all(sim, error=GpuLostError("NVML answers 'Unknown Error'"))
        sim.run(seconds)
        return [later - earlier for earlier, later in pairwise(times + sim.driver.opened_at)]

    sim.start()
    assert reopenings(100) == pytest.approx([10, 10, 20, 40], abs=1.5)
    assert sim.codes() == ["driver_fault"]
    assert "container" in sim.events[0].message
    assert sim.link_rates() == [None] * 3
    set_all(sim, error=None)
    sim.run(5)
    assert gpus_up(sim) == [1, 1, 1]
    assert reopenings(120)[1:3] == pytest.approx([10, 20], abs=1.5)


def test_a_released_driver_is_left_alone_until_it_is_taken_again(sim):
    sim.start()
    for _ in range(2):
        release(sim)
        sim.gpus[0].calls.clear()
        sim.run(60)
        assert (sim.driver.is_open, sim.gpus[0].calls, gpus_up(sim)) == (False, {}, [])
        retake(sim)
        assert sim.link_rates() == [RATE] * 3
    assert sim.codes() == ["driver_released", "driver_up"] * 2
    assert {report.seconds for report in sim.reports} == {1}


def test_a_release_waits_for_a_call_that_hangs(sim):
    sim.start()
    sim.gpus[1].hang = True
    sim.run(5)
    release(sim)
    assert "cannot be released" in sim.events[-1].message
    assert sim.driver.is_open
    sim.gpus[1].hang = False
    sim.run(1)
    assert (sim.codes()[-1], sim.driver.is_open) == ("driver_released", False)


def test_a_release_that_is_called_off_resumes_the_other_gpus_while_one_still_hangs(sim):
    sim.start()
    sim.gpus[1].hang = True
    sim.run(5)
    release(sim)
    retake(sim, 6)
    assert sim.link_rates() == [RATE, None, RATE]
    sim.gpus[1].hang = False
    sim.run(3)
    assert (sim.codes()[-1], len(sim.driver.opened_at)) == ("gpu_back", 1)


def test_a_driver_whose_gpus_may_not_be_opened_stays_open_until_it_is_released(sim):
    set_all(sim, error=GpuForbiddenError("no permission"))
    sim.start(wait_for_driver=True)
    assert "/dev/nvidia" in sim.monitor.problem()
    assert sim.driver.is_open
    release(sim)
    assert (sim.codes(), sim.driver.is_open) == (["driver_down", "driver_released"], False)


def test_a_gpu_that_is_no_longer_listed_stays_down(sim):
    sim.start()
    release(sim)
    sim.driver.gpus.pop()
    retake(sim, 10)
    assert (sim.events[-1].code, sim.events[-1].gpu.index) == ("gpu_lost", 2)
    assert gpus_up(sim) == [1, 1, 0]


def test_a_chosen_gpu_that_is_away_at_a_reopening_is_picked_up_later(sim):
    sim.start(gpus=(0, 1))
    release(sim)
    sim.gpus[1].error = OFF_THE_BUS
    retake(sim)
    sim.gpus[1].error = None
    sim.run(4)
    assert sim.codes()[-2:] == ["gpu_lost", "gpu_back"]
    assert sim.link_rates() == [RATE] * 2
