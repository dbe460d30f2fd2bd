"""A recording with something missing says so, and the rest is played."""

import weakref
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nvlinkmon.common.errors import UsageError
from nvlinkmon.hardware.model import Gpu, Thermals
from nvlinkmon.recording.codec import encode, header
from nvlinkmon.recording.file import MAX_LINE_BYTES
from nvlinkmon.recording.gaps import with_gaps
from nvlinkmon.recording.player import MOST_GAPS, Player
from nvlinkmon.sampler import Control
from nvlinkmon.sampler.schedule import Ticks
from nvlinkmon.sources.readings import DriverDown, DriverUp, Gap, JobEnd, Reading, Sample, Sums


def at(time, value):
    return Reading(time, 1e9 + time, None, value)


def run(times, start=0, interval=1.0, source="nvml"):
    """The lines of one run. The sample of `times[n]` is in line n + 3."""
    readings = [at(start, DriverUp(source, None, interval, (Gpu(0),)))]
    readings += (at(time, Sample({}, 0.0)) for time in times)
    return [header(source), *map(encode, readings)]


@pytest.fixture
def play(tmp_path):
    def played(lines):
        """Each sample's time, and each gap's reason."""
        (tmp_path / "r").write_text("".join(lines))
        readings = []
        Player(tmp_path / "r", (), Control()).run(readings.append)
        return [
            value.reason if isinstance(value, Gap) else time
            for time, _, _, value in readings
            if isinstance(value, Gap | Sample)
        ]

    return played


@pytest.mark.parametrize(
    "damage",
    [
        "junk\n",
        '{"schema":1,"kind":"coun\n',
        '{"kind":"counters","time":-1,"wall":1,"gpu":null,"value":{}}\n',
        '{"kind":"novel","time":1,"wall":1,"gpu":null,"value":{}}\n',
        "\0" * (3 * MAX_LINE_BYTES) + "\n",
    ],
    ids=range(5),
)
def test_a_damaged_line_is_one_gap(play, damage):
    lines = run(range(5))
    lines[4] = damage
    assert play(lines) == [0, 1, "line 5 is damaged, or from a newer nvlinkmon", 3, 4]


def test_damaged_lines_at_the_end_are_one_gap(play):
    assert play([*run(range(2)), "a\nb\nc\n"])[2].startswith("lines 5-7 are damaged")


def test_a_damaged_header_loses_no_reading_and_the_demo_stays_marked(play, tmp_path):
    gap, *samples = play(["#?\n", *run(range(2), source="demo")[1:]])
    assert (gap[:17], samples) == ("line 1 is damaged", [0, 1])
    assert Player(tmp_path / "r", (), Control()).name == "demo"


def test_a_killed_run_is_only_noted(play, capfd):
    *lines, last = run(range(3))
    assert play([*lines, last[:40] + "\n", *run([3, 4], start=3), last[:40]]) == [0, 1, 3, 4]
    assert capfd.readouterr().err.count("is cut off") == 2


def test_junk_after_a_header_is_refused_without_reading_it_all(play):
    with pytest.raises(UsageError, match="line 2 is not JSON"):
        play([header("nvml"), "junk\n" * 2000, *run(range(3))[1:]])


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        (run([0, 1, 3, 4]), "missing for 2.0 s after 2001-09-09T01:46:41.000Z"),
        (run([0, 1, 600]), "missing for 599.0 s"),
        ([*run([0, 1]), *run([600, 601], start=600)], "missing for 599.0 s"),
        ([*run([0, 1]), *run([4, 5])], "missing for 3.0 s"),  # a rotated file is left out
        (run([0, 1, 1, 2]), "out of order"),
    ],
)
def test_missing_samples_are_a_gap(play, lines, reason):
    played = play(lines)
    assert [isinstance(item, str) for item in played[:4]] == [False, False, True, False]
    assert reason in played[2]


def test_rotated_files_in_a_row_have_no_gap(play):
    assert play([*run([0, 1]), *run([2, 3])]) == [0, 1, 2, 3]


def test_a_span_without_the_driver_is_no_gap(play):
    lines = [*run([0, 1]), encode(at(2, DriverDown("gone"))), *run([60, 61], start=60)[1:]]
    assert play(lines) == [0, 1, 60, 61]


def test_many_gaps_have_few_reasons(play):
    reasons = [item for item in play(run(range(0, 900, 9))) if isinstance(item, str)]
    assert (len(reasons), len(set(reasons))) == (99, MOST_GAPS + 1)


@given(st.lists(st.floats(0.001, 3.9), min_size=1, max_size=30), st.sampled_from([0.01, 0.1, 1]))
def test_a_sampler_that_is_a_little_late_leaves_no_gap(delays, interval):
    ticks, missed = Ticks(0.0, interval), 0
    readings = [at(0, DriverUp("nvml", None, interval, ()))]
    for delay in delays:
        now = ticks.due + delay * interval
        readings.append(at(now, Sample({}, 0.0, missed)))
        missed = ticks.take(now)
    assert list(with_gaps(iter(readings))) == readings


def test_a_recorder_that_was_suspended_leaves_a_gap():
    samples = map(at, accumulate([0, 1, 30, 1]), [Sample({}, 0.0, n) for n in (0, 0, 0, 29)])
    readings = with_gaps(iter([at(0, DriverUp("nvml", None, 1.0, ())), *samples]))
    assert [reading.time for reading in readings if isinstance(reading.value, Gap)] == [31]


@given(
    st.lists(
        st.tuples(
            st.integers(0, 6),
            st.floats(0, 100),
            st.sampled_from([Sums({}), Thermals(60, None, None, ()), JobEnd(0)]),
        )
    ),
    st.sampled_from([(0, 1, 2, 3, 4), (0, 1, 2, 30, 31)]),
)
def test_readings_of_other_threads_neither_make_nor_hide_a_gap(others, times):
    plain = [at(0, DriverUp("nvml", None, 1.0, ())), *(at(time, Sample({}, 0.0)) for time in times)]
    mixed = plain.copy()
    for place, time, value in others:
        mixed.insert(place, at(time, value))
    played = list(with_gaps(iter(mixed)))
    gaps = [reading for reading in with_gaps(iter(plain)) if isinstance(reading.value, Gap)]
    assert [reading for reading in played if reading not in gaps] == mixed
    assert len(played) - len(mixed) == len(gaps) == (times[-1] > 4)


def test_readings_after_a_late_sample_are_not_kept_in_memory():
    alive = weakref.WeakSet()

    def recording():
        yield at(0, DriverUp("nvml", None, 1.0, ()))
        for time in (0, *range(9, 1000)):
            yield at(time, Sample({}, 0.0))
            alive.add(end := JobEnd(time))
            yield at(time, end)

    assert max(len(alive) for _ in with_gaps(recording())) < 100
