"""PCIe from byte counters that wrap, with GPM to stand in."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nvlinkmon.hardware.model import PcieTraffic
from nvlinkmon.sources.readings import Sums
from tests.unit.made_machines import switched
from tests.unit.nvlinkmon.profile.made_job import START, MadeJob, bursts, steady


def job(seconds, flow):
    return MadeJob(seconds, switched(1), pcie_tx=flow, pcie_counts=True)


def stalled(start, seconds, *, gpm=True):
    def change(readings):
        for reading in readings:
            in_stall = (
                isinstance(reading.value, Sums) and 0 < reading.time - START - start < seconds
            )
            if not in_stall and (gpm or not isinstance(reading.value, PcieTraffic)):
                yield reading

    return change


def test_bursts_are_told_apart_at_the_counters_resolution():
    spans = [(n / 10, n / 10 + 0.03, 55e9) for n in range(120)]
    [gpu] = job(12, bursts(*spans)).profile().gpus
    assert gpu.pcie_tx_bytes == pytest.approx(120 * 0.03 * 55e9, rel=1e-3)
    assert (gpu.pcie_bursts, gpu.pcie_resolution_seconds) == (120, pytest.approx(0.02))


@settings(max_examples=30)
@given(st.floats(0, 7), st.floats(0.03, 3), st.floats(1e6, 60e9))
def test_gpm_tells_how_often_the_counters_wrapped_in_a_stall(start, seconds, rate):
    [gpu] = job(10, steady(rate)).profile(stalled(start, seconds)).gpus
    assert gpu.pcie_tx_bytes == pytest.approx(10 * rate, rel=1e-3)


@settings(max_examples=30)
@given(st.floats(1, 3), st.floats(0.09, 0.5))
def test_a_burst_within_a_stall_keeps_its_wraps(start, seconds):
    burst = bursts((start, start + seconds, 50e9))
    profile = job(5, burst).profile(stalled(start, seconds))
    assert profile.gpus[0].pcie_tx_bytes == pytest.approx(seconds * 50e9)
    assert any("estimates" in mention for mention in profile.mentions)


def test_without_gpm_a_stall_is_unknown():
    profile = job(10, steady(50e9)).profile(stalled(4, 2, gpm=False))
    assert profile.gpus[0].pcie_tx_bytes == pytest.approx(8 * 50e9, rel=0.01)
    assert None in profile.timeline.gpus[0].pcie_tx
    assert "readings cover as little as 80%" in profile.mentions[-1]


@pytest.mark.parametrize(("gpm", "total"), [(True, pytest.approx(20e9, rel=0.01)), (False, None)])
def test_counters_that_never_move_are_not_believed(gpm, total):
    def stuck(readings):
        for reading in stalled(0, 0, gpm=gpm)(readings):
            if isinstance(reading.value, Sums):
                reading.value.pcie[0] = (reading.time, 0, 0)
            yield reading

    assert job(20, steady(1e9)).profile(stuck).gpus[0].pcie_tx_bytes == total


def test_counters_that_begin_to_move_late_take_over():
    profile = job(20, bursts((12, 13, 50e9))).profile()
    assert profile.gpus[0].pcie_tx_bytes == pytest.approx(50e9)
    assert not any("readings cover" in mention for mention in profile.mentions)


@pytest.mark.parametrize(("rate", "missed"), [(50e9, False), (500e9, True)])
def test_counters_that_wrap_unseen_are_caught_by_gpm(rate, missed):
    profile = job(3, bursts((1, 2, rate))).profile()
    assert any("missed bytes" in mention for mention in profile.mentions) == missed
