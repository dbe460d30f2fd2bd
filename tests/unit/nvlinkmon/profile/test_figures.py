"""A profile's figures, against the true bytes of made-up jobs."""

import gc
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from nvlinkmon.common.text import byte_count
from nvlinkmon.profile.document import ProfileDocument
from nvlinkmon.profile.phases import MOST_NAMES, OTHER_PHASES
from nvlinkmon.profile.tables import as_html, as_text
from nvlinkmon.profile.timeline import MOST_STEPS
from nvlinkmon.sources.readings import DriverUp, JobEnd, Lost, Sample
from nvlinkmon.tools.summary import Summarizer
from tests.unit.made_machines import gpu, switched
from tests.unit.nvlinkmon.profile.made_job import START, MadeJob, at, bursts, steady, waves

ONE_GPU = switched(1)


@pytest.mark.parametrize("link_ticks", [1, 12])
def test_bursts_are_counted_and_measured(link_ticks):
    spans = [(start, start + 0.2, 300e9) for start in range(12)]
    profile = MadeJob(12, ONE_GPU, bursts(*spans), link_ticks=link_ticks).profile()
    [figures] = profile.gpus
    assert (profile.seconds, profile.exit_status) == (approx(12), 0)
    assert (figures.tx_bytes, figures.rx_bytes) == approx((720e9, 720e9))
    assert figures.mean_tx_bytes_per_second == approx(60e9)
    assert figures.peak_tx_bytes_per_second == approx(300e9, rel=1e-4)
    assert (figures.bursts, figures.bytes_per_burst) == (12, approx(60e9))
    assert figures.busy_share == approx(0.2, abs=0.011)
    assert figures.resolution_seconds == approx(0.01)
    assert figures.link_resolution_seconds == approx(0.01 * link_ticks)
    assert [link.tx_bytes for link in figures.links] == approx([40e9] * 18)


@settings(max_examples=40)
@given(
    seconds=st.floats(0.05, 8),
    edges=st.tuples(st.floats(0, 1), st.floats(0, 1)).map(sorted),
    background=st.sampled_from([0, 1e6, 1e9]),
    offset=st.floats(0.0001, 0.12),
    link_ticks=st.sampled_from([1, 12]),
)
def test_a_total_is_right_wherever_the_readings_fall(
    seconds, edges, background, offset, link_ticks
):
    start = edges[0] * (seconds - 0.04)
    end = max(start + 0.04, edges[1] * seconds)
    own, other = bursts((start, end, 200e9)), steady(background)

    def flow(time):
        return own(time) + other(time)

    job = MadeJob(seconds, ONE_GPU, flow, flow, offset=offset, link_ticks=link_ticks)
    profile = job.profile()
    [figures], [line] = profile.gpus, profile.timeline.gpus
    true = flow(seconds) - flow(0)
    assert (figures.tx_bytes, figures.pcie_tx_bytes) == approx((true, true), rel=0.01)
    assert sum(link.tx_bytes for link in figures.links) == approx(figures.tx_bytes)
    assert figures.mean_tx_bytes_per_second <= figures.peak_tx_bytes_per_second < 202e9
    step = profile.timeline.step_seconds
    lengths = [min(step, seconds - number * step) for number in range(len(line.tx))]
    drawn = sum((rate or 0) * length for rate, length in zip(line.tx, lengths, strict=True))
    assert drawn == approx(figures.tx_bytes, rel=0.001)
    stored = json.loads(profile.as_json())
    assert ProfileDocument.read(stored, "", "").gpus == profile.gpus


@pytest.mark.parametrize("refresh", [0.02, 0.1])
@pytest.mark.parametrize("rate", [5e9, 300e9])
def test_late_counters_show_no_false_bursts(refresh, rate):
    profile = MadeJob(12, ONE_GPU, steady(rate), refresh=refresh).profile()
    [figures] = profile.gpus
    assert (figures.bursts, figures.busy_share) == (1, 1)
    assert figures.tx_bytes == approx(12 * rate, rel=0.01)
    assert figures.peak_tx_bytes_per_second == approx(rate, rel=0.11)
    assert figures.resolution_seconds == approx(refresh, rel=0.05)
    assert any("changed less often" in mention for mention in profile.mentions)


def test_bytes_that_show_after_the_end_still_count():
    job = MadeJob(1.01, ONE_GPU, bursts((1.0, 1.01, 300e9)), refresh=0.1)
    assert job.profile().gpus[0].tx_bytes == approx(3e9)


@pytest.mark.parametrize("length", [0.003, 0.008])
def test_short_bursts_on_prompt_counters_stay_apart(length):
    [figures] = MadeJob(5, ONE_GPU, waves(0.103, length, 100e9)).profile().gpus
    assert (figures.bursts, figures.resolution_seconds) == (49, approx(0.01))


def test_a_lump_of_bytes_is_drawn_no_faster_than_the_links():
    profile = MadeJob(3, ONE_GPU, bursts((2, 2.001, 45e12))).profile()
    assert max(profile.timeline.gpus[0].tx) == approx(450e9, rel=1e-3)
    assert profile.gpus[0].tx_bytes == approx(45e9)


def test_phases_nest_and_add_up():
    phases = [("step", 0, 4), ("backward", 1, 2), ("step", 4, 9), ("backward", 6, 8)]
    job = MadeJob(9, ONE_GPU, bursts((1, 2, 100e9), (3, 3.5, 10e9), (6, 8, 100e9)), phases=phases)
    step, backward = job.profile().phases
    assert (step.name, step.count, step.seconds) == ("step", 2, approx(9))
    assert (backward.count, backward.seconds) == (2, approx(3))
    assert step.gpus[0].tx_bytes == approx(305e9)
    assert backward.gpus[0].tx_bytes == approx(300e9, rel=0.005)


def test_short_phases_and_endless_names():
    phases = [(f"step {n}", n / 100, (n + 1) / 100) for n in range(MOST_NAMES + 50)]
    profile = MadeJob(3, ONE_GPU, steady(1e9), phases=phases).profile()
    assert (profile.phases[-1].name, profile.phases[-1].count) == (OTHER_PHASES, 50)
    assert sum(phase.gpus[0].tx_bytes for phase in profile.phases) == approx(2.5e9, rel=1e-4)
    assert any("short for the resolution" in mention for mention in profile.mentions)
    assert "189 more phases" in as_text(profile)


@pytest.mark.parametrize("change", [-1e13, 1e16], ids=["restart", "jump"])
def test_a_counter_that_restarts_or_jumps_costs_one_span(change):
    def flow(time):
        return 100e9 * (time + START) + change * (time > 4)

    profile = MadeJob(12, ONE_GPU, flow).profile()
    [figures] = profile.gpus
    assert figures.tx_bytes == approx(1199e9)
    assert figures.peak_tx_bytes_per_second == approx(100e9, rel=1e-3)
    assert [link.tx_bytes for link in figures.links] == approx([1199e9 / 18] * 18)
    assert any("restarted or jumped" in mention for mention in profile.mentions)


def test_a_lost_gpu_is_unknown_from_then_on():
    def lose(readings):
        for reading in readings:
            if reading.time > START + 1:
                if reading.gpu == 1:
                    continue
                if isinstance(reading.value, Sample):
                    del reading.value.traffic[1]
                    yield at(1, Lost({1: "it has fallen off the bus"}, False))
            yield reading

    profile = MadeJob(4, switched(2), steady(10e9)).profile(lose)
    assert profile.gpus[1].mean_tx_bytes_per_second == approx(10e9)
    assert profile.timeline.gpus[1].tx[-1] is None
    assert [finding.code for finding in profile.findings] == ["gpu_lost"]
    assert any("GPU 1: readings cover" in mention for mention in profile.mentions)


def test_what_is_not_counted_is_unknown():
    def without_link_3(readings):
        for reading in readings:
            if isinstance(reading.value, Sample):
                traffic = reading.value.traffic[0]
                pairs = [p for p in zip(traffic.keys, traffic.values, strict=True) if p[0][0] != 3]
                keys, values = zip(*pairs, strict=True)
                reading.value.traffic[0] = traffic._replace(keys=keys, values=values)
            yield reading

    partial, bare = MadeJob(1, [*ONE_GPU, gpu(1)], steady(18e9)).profile(without_link_3).gpus
    assert (partial.tx_bytes, partial.bursts, partial.links[3].tx_bytes) == (None, None, None)
    assert partial.links[2].tx_bytes > 0
    assert (bare.links_up, bare.tx_bytes, bare.links) == (0, None, ())


def test_a_recording_without_a_job_counts_whole_and_across_a_reboot():
    job = MadeJob(100, ONE_GPU, steady(1e9), interval=1, marked=False)

    def twice(readings):
        yield from readings
        yield from (reading._replace(wall=reading.wall + 500) for reading in job.readings())

    once, both = job.profile(), job.profile(twice)
    assert (once.command, once.exit_status) == ((), None)
    assert once.gpus[0].tx_bytes == approx(once.seconds * 1e9)
    assert both.gpus[0].tx_bytes == approx(2 * once.gpus[0].tx_bytes)
    assert both.seconds == approx(once.seconds + 500)
    assert None in both.timeline.gpus[0].tx


def test_repeated_lines_count_once():
    def repeated(readings):
        readings = list(readings)
        return readings[:150] + readings[:1] + readings[100:]

    job = MadeJob(2, ONE_GPU, steady(1e9), steady(1e9))
    assert job.profile(repeated).gpus == job.profile().gpus


@pytest.mark.parametrize("killed", [False, True])
def test_the_last_of_several_jobs_is_shown(killed):
    later = MadeJob(1, ONE_GPU, steady(5e9))

    def both(first):
        return [*(r for r in first if not (killed and type(r.value) is JobEnd)), *later.readings()]

    profile = MadeJob(3, ONE_GPU, steady(1e9)).profile(both)
    assert profile.gpus == later.profile().gpus
    assert "holds 2 runs" in profile.mentions[-1]


def test_a_recording_that_was_cut_says_so():
    def cut(readings):
        return (r for r in readings if r.time < START + 1 and not isinstance(r.value, JobEnd))

    profile = MadeJob(2, ONE_GPU, steady(1e9)).profile(cut)
    assert (profile.exit_status, profile.seconds) == (None, approx(1, abs=0.01))
    assert "ends before the job did" in profile.mentions[-1]


def test_samples_without_a_description_give_an_empty_profile():
    profile = MadeJob(1).profile(lambda all: (r for r in all if type(r.value) is not DriverUp))
    assert profile.gpus == ()
    assert "Resolution: n/a.\nNo traffic could be measured." in as_text(profile)


def test_memory_does_not_grow():
    def objects(root):
        seen, waiting = set(), [root]
        while waiting:
            if id(one := waiting.pop()) not in seen and not isinstance(one, type):
                seen.add(id(one))
                waiting += gc.get_referents(one)
        return len(seen)

    phases = [("step", n / 2, n / 2 + 0.3) for n in range(5300)]
    job = MadeJob(2650, ONE_GPU, waves(1, 0.3, 1e11), interval=0.1, phases=phases)
    summary, sizes = Summarizer("nvml", None), {650: None, 2600: None}
    for reading in job.readings():
        summary.take(reading)
        if sizes.get(second := int(reading.time - START), 0) is None:
            sizes[second] = objects(summary)
    assert sizes[2600] < sizes[650] + 1500  # Nearly 20,000 samples came between the two.
    assert len(summary.finish().timeline.gpus[0].tx) <= MOST_STEPS


def test_eight_gpus_fit_a_screen():
    job = MadeJob(1, switched(8), waves(0.25, 0.1, 400e9), steady(50e9), steady(50e9))
    lines = as_text(job.profile()).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80


def test_names_stay_text():
    name = "<b>\x1b[2J"
    profile = replace(MadeJob(1, phases=[(name, 0, 1)]).profile(), command=(name,))
    assert "\x1b" not in as_text(profile) + as_html(profile)
    assert "<b>" not in as_html(profile)


@given(st.floats(0, 1e20))
def test_a_byte_count_is_short_and_close(size):
    number, unit = byte_count(size).split()
    assert len(number) <= 4
    factor = 1000 ** "BkMGTPE".index(unit[0])
    assert float(number) * factor == approx(size, rel=0.006, abs=0.5)
