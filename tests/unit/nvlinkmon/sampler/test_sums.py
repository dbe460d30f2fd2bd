"""A profile's sampling: sums on every tick, and single links as often as time allows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvlinkmon.hardware.model import LinkStatus
from nvlinkmon.sampler.schedule import in_step
from nvlinkmon.sampler.sums import link_interval
from nvlinkmon.sampler.timetable import PCIE_SECONDS
from nvlinkmon.sources.readings import DriverUp, Lost, Sample, Sums
from tests.unit.nvlinkmon.sampler.simulation import OFF_THE_BUS


def start(sim, latency, seconds=3):
    for gpu in sim.gpus:
        gpu.latency = latency
    sim.start(seconds, interval=0.01, sums=True)
    sim.readings.clear()


@given(st.floats(0.001, 1), st.floats(0, 1))
def test_links_take_at_most_half_of_the_time(interval, read_seconds):
    chosen = link_interval(interval, read_seconds)
    assert (
        max(interval, 2 * read_seconds)
        <= chosen * 1.000001
        <= max(interval * 1.01, 4.01 * read_seconds)
    )
    if interval < chosen <= PCIE_SECONDS:
        assert in_step(PCIE_SECONDS, chosen) == pytest.approx(PCIE_SECONDS)


def test_a_quick_driver_gives_every_link_on_every_tick(sim):
    start(sim, 0.0001)
    sim.run(1)
    assert len(sim.values(Sample)) == 100
    assert not any(sums.gpus for sums in sim.values(Sums))
    assert {tuple(sums.pcie) for sums in sim.values(Sums)} == {(0, 2), (1,)}


def test_pcie_counters_are_not_read_where_they_would_wrap(sim):
    sim.start(2, interval=0.05, sums=True)
    assert (bool(sim.values(Sample)), sim.values(Sums)) == (True, [])


def test_a_slow_driver_gives_sums_on_every_tick(sim):
    for gpu in sim.gpus:
        gpu.latency = 0.019
    sim.start(3, interval=0.01, sums=True)
    assert sim.values(DriverUp)[0].interval == 0.125
    sim.readings.clear()
    sim.run(2)
    assert len(sim.values(Sums)) == pytest.approx(200, abs=1)
    assert len(sim.values(Sample)) >= 12


@pytest.mark.parametrize("fault", [{"hang": True}, {"error": OFF_THE_BUS}])
def test_the_sums_of_the_others_go_on_when_a_gpu_is_lost(sim, fault):
    start(sim, 0.005)
    vars(sim.gpus[1]).update(fault)
    sim.run(10)
    assert list(sim.values(Lost)[0].reasons) == [1]
    sim.readings.clear()
    sim.run(1)
    assert len(sim.values(Sums)) == pytest.approx(100, abs=1)
    assert list(sim.values(Sums)[-1].gpus) == [0, 2]
    assert sim.gpus[1].sums.most_outstanding == 1


def test_a_round_is_read_on_request(sim):
    start(sim, 0.0, seconds=2.3)
    sim.control.ask_for_round()
    sim.run(0.05)
    assert len(sim.values(LinkStatus)) == len(sim.gpus)
