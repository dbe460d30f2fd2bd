"""Flapping, storms, and the jobs that a fault hurt, in simulated time."""

import pytest

from nvlinkmon.hardware.model import Workload, Xid
from nvlinkmon.health.naming import HEADLINE_WIDTH, headline, jobs_of, part_name
from nvlinkmon.health.verdict import NotJudged, Verdict
from nvlinkmon.memory.model import Clearance
from nvlinkmon.sources.readings import Users
from tests.unit.nvlinkmon.sampler.simulation import OFF_THE_BUS


def drop(sim, times, gpus=(1,), links=(7,), pause=1):
    for _ in range(times):
        for state, seconds in (("inactive", 1), ("active", pause)):
            for gpu in gpus:
                sim.gpus[gpu].set_state(state, *links)
            sim.run(seconds)


def found(sim):
    findings = sim.monitor.snapshot().verdict().findings
    return [(item.severity.value, item.code, part_name(item)) for item in findings]


@pytest.mark.parametrize(("times", "severity"), [(2, "warn"), (3, "warn"), (4, "fail")])
def test_brief_drops_add_up(sim, times, severity):
    sim.start()
    drop(sim, times)
    assert found(sim) == [(severity, "link_flapping", "GPU 1 link 7")]


def test_a_flapping_link_that_has_failed_stays_failed_while_it_is_up(sim):
    sim.start()
    drop(sim, 1)
    sim.gpus[1].set_state("inactive", 7)
    sim.run(3)
    sim.gpus[1].set_state("active", 7)
    sim.run(100)
    assert found(sim) == [("fail", "link_flapping", "GPU 1 link 7")]
    assert sim.codes()[-1] == "link_up"


def test_drops_further_apart_than_half_an_hour_are_no_flapping(sim):
    sim.start(interval=60.0)
    drop(sim, 1, pause=1801)
    drop(sim, 1)
    assert found(sim) == [("warn", "link_dropped", "GPU 1 link 7")]


def test_a_switch_that_flaps_is_one_finding(sim):
    sim.start()
    drop(sim, 4, gpus=range(3), links=range(4))
    assert found(sim) == [("fail", "link_flapping", "switch 00000000:00:00.0")]


@pytest.mark.parametrize(("repaired", "code"), [(True, "link_dropped"), (False, "link_flapping")])
def test_old_drops_count_again_after_a_test_but_not_after_a_repair(sim, repaired, code):
    sim.start()
    drop(sim, 4, pause=2)
    sim.monitor.clear(Clearance(sim.clock.wall(), None, repaired))
    assert found(sim) == []
    sim.run(1)
    drop(sim, 1)
    assert [item[1] for item in found(sim)] == [code]


@pytest.mark.parametrize(("code", "count", "storm"), [(74, 100, 1), (74, 99, 0), (13, 1390, 0)])
def test_a_storm_needs_many_xids_that_no_program_caused(sim, code, count, storm):
    sim.start()
    sim.driver.pending_xids = [Xid(2, code)] * count
    sim.run(3)
    assert found(sim) == [("warn", "xid_storm", "GPU 2")] * storm
    assert sim.codes().count("xid_storm") == storm


@pytest.fixture
def job(sim, monkeypatch):
    """GPU 1 runs the Slurm job whose number is its process's id."""

    def users_of(pids):
        return Users(tuple(pids), tuple(Workload(str(pid), None) for pid in pids))

    monkeypatch.setattr("nvlinkmon.sampler.pollers.users_of", users_of)
    pids = []
    sim.gpus[1].processes = lambda: pids
    sim.start(users=True)
    return pids


def test_a_job_that_has_just_begun_is_named_and_a_later_one_is_not(sim, job):
    job.append(41)
    sim.gpus[1].set_state("inactive", 7)
    sim.run(3)
    job[:] = [42]
    sim.run(30)
    (event,) = sim.events
    assert event.message.endswith("went down. It was in use by Slurm job 41.")
    assert event.details["workloads"] == [{"slurm_job": "41", "pod_uid": None}]
    assert sim.metrics().value("nvlink_finding_info", code="link_down", jobs="Slurm job 41") == 1


def test_a_lost_gpu_names_the_job_that_it_had(sim, job):
    job.append(41)
    sim.run(11)
    sim.gpus[1].error = OFF_THE_BUS
    sim.run(3)
    assert [jobs_of(item) for item in sim.monitor.snapshot().verdict().findings] == ["Slurm job 41"]


def test_a_headline_is_one_short_line():
    line = headline(Verdict(not_judged=(NotJudged("it", "a\nlong reason " * 20),)))
    assert (len(line), line.isprintable()) == (HEADLINE_WIDTH, True)
