"""What `top` draws for made-up readings, which pass through the real monitor and tracker."""

import io
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from nvlinkmon.daemon.monitor import Listeners, Monitor
from nvlinkmon.hardware.model import (
    RX,
    TX,
    LinkState,
    LinkStatus,
    PcieTraffic,
    Thermals,
    Traffic,
)
from nvlinkmon.sources.readings import (
    DriverDown,
    DriverUp,
    Gap,
    JobEnd,
    JobStart,
    Lost,
    Reading,
    Sample,
    Sums,
    Users,
)
from nvlinkmon.tools.top.screen import Screen
from nvlinkmon.tools.top.view import View
from nvlinkmon.tracker import Tracker
from tests.unit.made_machines import mesh, switched, with_state

STEP = 0.25
HOT = Thermals(91, 650.0, 700.0, ("power_cap", "software_thermal"))


class Rig:
    """Samples four times in each report of a second."""

    def __init__(self, gpus):
        self.gpus, self.view, self.time, self._bytes = gpus, View("replay"), 0.0, Counter()
        add = self.view.add
        self._monitor = Monitor(Tracker(), Listeners(event=add, report=add, reading=add), 1.0)
        self.open()

    def open(self):
        self.take(DriverUp("nvml", "580", STEP, tuple(self.gpus)))
        self.run(STEP)

    def take(self, value, gpu=None):
        self._monitor.take(Reading(self.time, 1e9 + self.time, gpu, value))

    def run(self, seconds, rate=0.0, shares=(), pcie=None, sent=1):
        """`shares` scales the rate of some (GPU, link, direction)."""
        for _ in range(round(seconds / STEP)):
            self.time += STEP
            traffic = {}
            for gpu in self.gpus:
                keys = tuple((link.number, way) for link in gpu.links for way in (TX, RX))
                counters = [(gpu.index, *key) for key in keys]
                for counter in counters:
                    self._bytes[counter] += round(rate * STEP * dict(shares).get(counter, 1))
                traffic[gpu.index] = Traffic(self.time, keys, [self._bytes[c] for c in counters], 1)
                states = {link.number: link.state for link in gpu.links}
                self.take(LinkStatus(self.time, states, {(0, "crc"): 0}), gpu.index)
                if pcie is not None:
                    self.take(PcieTraffic(STEP, sent * pcie * STEP, pcie * STEP / 2), gpu.index)
            self.take(Sample(traffic, 0.001))
        return self

    def screen(self, width=80, height=24, encoding="utf-8"):
        self.view.set_state(self._monitor.snapshot(), self._monitor.problem())
        file = io.TextIOWrapper(io.BytesIO(), encoding)
        Console(file=file, width=width, height=height, color_system=None).print(Screen(self.view))
        file.seek(0)
        return file.read()

    def line(self, gpu, direction=TX, **size):
        lines = self.screen(**size).splitlines()
        return lines[3 + 2 * gpu + (direction == RX)]


def words(text):
    return " ".join(text.split())


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(2e7, 25e9), st.integers(0, 17), st.integers(0, 7))
def test_a_low_link_shows_its_tenths_at_any_load(rate, link, tenths):
    rig = Rig(switched(1)).run(2, rate, {(0, link, TX): tenths / 10})
    assert f" tx {'=' * link}{tenths}{'=' * (17 - link)} " in rig.line(0, encoding="ascii")
    assert f" rx {'●' * 18} " in rig.line(0, RX)
    assert f"HINT GPU 0 link {link} sends {10 * tenths}% of" in rig.screen()


def test_a_mesh_compares_only_the_links_to_one_peer():
    busy_peer = {(0, link, TX): 5 for link in range(4)}
    rig = Rig(mesh()).run(2, 1e9, busy_peer | {(0, 9, TX): 0.6})
    assert " tx ●●●●●●●●●6●● " in rig.line(0)


def test_the_edge_of_a_burst_marks_nothing_but_a_link_that_is_low_in_each_burst_shows():
    low = {(0, 3, TX): 0.5}
    rig = Rig(switched(1)).run(1).run(1, 1e9, low)
    assert "●" * 18 in rig.line(0)
    assert "·" * 18 in rig.run(2).line(0)
    assert "●●●5●" in rig.run(1, 1e9, low).line(0)
    assert "●" * 18 in rig.run(1, 1e9).line(0)


def test_a_peak_shows_a_short_burst_for_a_minute():
    rig = Rig(switched(1)).run(STEP, 20e9, pcie=40e9).run(0.75, pcie=0)
    assert rig.line(0).split()[4:9] == ["90.00", "360.00", "20%", "10.00", "40.00"]
    assert rig.line(0, RX).split()[5:7] == ["5.00", "20.00"]
    assert rig.screen().splitlines()[2].count("0.25s") == 2
    assert rig.run(58, pcie=0).line(0).split()[4:9] == ["0.00", "360.00", "0%", "0.00", "40.00"]
    assert rig.run(2, pcie=0).line(0).split()[4:9] == ["0.00", "0.00", "0%", "0.00", "0.00"]


def test_pcie_that_stops_answering_has_no_rate_and_no_peak():
    rig = Rig(switched(1)).run(1, pcie=9e9).run(4)
    assert rig.line(0).split()[7:9] == ["n/a", "n/a"]


def test_pcie_between_bursts_on_nvlink_is_no_fallback():
    rig = Rig(switched()).run(1, 10e9, pcie=20e9).run(3, pcie=20e9)
    assert "fallback" not in rig.screen()
    screen = rig.run(3, pcie=20e9).screen()
    assert len(re.findall(r"tx .* 20\.00 .* fallback\?", screen)) == 8
    assert "HINT GPUs 0-7: NVLink is idle, and PCIe carries up to 20.00 GB/s." in screen
    assert "fallback" not in rig.run(1, pcie=0.1e9).screen()


def test_input_from_the_host_is_no_fallback():
    rig = Rig(switched(2)).run(2, pcie=40e9, sent=0.03)
    assert " 20.00 " in rig.line(0, RX)
    assert "fallback" not in rig.screen()


def test_a_gpu_without_links_has_nothing_to_fall_back_from():
    rig = Rig(mesh(1, name="NVIDIA L4")).run(2, pcie=20e9)
    assert re.search(r"PCIe only +n/a +20\.00", rig.line(0))
    assert "fallback" not in rig.screen()


def test_a_job_on_idle_links_is_told_that_pcie_is_unknown():
    rig = Rig(switched(2)).run(2)
    assert "HINT" not in rig.screen()
    rig.take(Users((4242,)), 1)
    assert "HINT GPU 1: NVLink is idle, and PCIe is unknown" in rig.screen()


def test_the_power_cap_is_shown_but_only_other_throttling_gets_a_hint():
    rig = Rig(switched(3)).run(1)
    rig.take(HOT._replace(throttled_by=("power_cap",)), 0)
    rig.take(HOT, 1)
    assert rig.line(0, width=120).endswith("91°C power cap  no errors")
    assert " 650/700W " in rig.line(0, RX, width=120)
    assert rig.line(1, width=120).endswith("91°C throttled  no errors")
    assert rig.line(2, width=140).endswith("n/a no errors  throttling n/a")
    assert re.findall("HINT.*", rig.screen()) == ["HINT GPU 1: throttled by software thermal."]


@pytest.mark.parametrize("end", [Lost({0: "gone"}), DriverDown("closed."), Gap("cut")], ids=repr)
def test_no_gauge_outlives_its_gpu_or_driver(end):
    rig = Rig(switched(2))
    rig.take(HOT, 0)
    assert "91°C" in rig.run(1, pcie=33e9).screen()
    rig.take(end)
    assert not re.search("91°C|650W|throttled", rig.screen())
    if isinstance(end, DriverDown):
        rig.open()
    rig.take(rig.gpus[0], 0)
    assert rig.run(2, pcie=0).line(0).split()[7:10] == ["0.00", "0.00", "n/a"]


def test_the_readings_of_a_profile_change_nothing():
    rig = Rig(switched(1)).run(2, 1e9)
    before = rig.screen()
    for value in (JobStart(("python",), "node", {}), Sums({0: (2, 9, 9)}), JobEnd(0)):
        rig.take(value)
    assert rig.screen() == before


@pytest.fixture(scope="module")
def troubled():
    rig = Rig(switched()).run(1, 15e9, pcie=1e9)
    rig.gpus = with_state(rig.gpus, {(1, 7), (5, 2)}, LinkState.INACTIVE)
    rig.take(HOT, 2)
    return rig.run(3, 15e9, {(6, 4, RX): 0.6}, pcie=1e9)


@pytest.mark.parametrize("size", [(200, 60), (100, 60)])
def test_a_large_terminal_has_whole_findings_and_the_rate_of_each_link(troubled, size):
    screen = troubled.screen(*size)
    first, second = troubled.view.verdict.findings
    assert f"FAIL {first.message} next: {first.action}" in words(screen)
    assert f"FAIL {second.message} next: the same steps as above." in words(screen)
    assert "rx 15.0 15.0 15.0 15.0 9.00< 15.0" in words(screen)


def test_a_tall_terminal_lists_the_links_of_every_gpu():
    screen = Rig(switched()).run(1, 15e9).screen(120, 40)
    assert len(re.findall(r"(?m)x( +15\.0){18}$", screen)) == 16


def test_a_short_table_keeps_the_gpus_that_stand_out_and_says_so():
    screen = Rig(switched()).run(1, 15e9, {(6, 0, TX): 0.5}).screen(120, 26)
    assert "for 1 of 8 GPUs" in screen
    assert "  6 tx 7.50< 15.0" in screen


def test_a_small_terminal_counts_the_messages_that_it_leaves_out(troubled):
    assert "and 2 more in a taller terminal" in troubled.screen(80, 23)
    assert "and 3 more: nvlinkmon health" in troubled.screen(80, 12)


def test_a_narrow_terminal_keeps_both_paths(troubled):
    assert troubled.line(0, width=20).split() == ["0", "tx", "270.00", "1.00"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 260), st.integers(1, 80), st.sampled_from(["utf-8", "ascii"]))
def test_every_size_is_filled_and_never_overrun(troubled, width, height, encoding):
    lines = troubled.screen(width, height, encoding).splitlines()
    assert len(lines) == height
    assert max(map(len, lines)) <= width


def test_a_drivers_text_cannot_steer_the_terminal():
    rig = Rig(switched(2, name="\x1b[2J[bold]")).run(1)
    rig.take(HOT._replace(throttled_by=("\x1b[2J",)), 0)
    rig.take(Lost({1: "\x1b[2J\n"}))
    screen = rig.screen(200, 60)
    assert "\x1b" not in screen
    assert r"\x1b[2J[bold]" in screen
