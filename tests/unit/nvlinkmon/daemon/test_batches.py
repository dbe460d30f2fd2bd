from itertools import groupby

from hypothesis import given
from hypothesis import strategies as st

from nvlinkmon.common.clock import Clock
from nvlinkmon.daemon.batches import Batches
from nvlinkmon.hardware.model import PcieTraffic
from nvlinkmon.sources.readings import Lost, Reading, Sample

SAMPLE, PCIE, LOST = Sample({}, 0.0), PcieTraffic(1, 0, 0), Lost({})


class SlowSink(Clock):
    def __init__(self, cost=0.0):
        self.cost, self.taken = cost, []

    def now(self):
        return self.cost * len(self.taken)


@given(st.lists(st.sampled_from([SAMPLE] * 8 + [PCIE, LOST]), max_size=200), st.floats(1e-6, 2))
def test_only_a_moment_of_traffic_is_held_back_and_nothing_is_lost(values, interval):
    sink = SlowSink()
    batches = Batches(sink.taken.append, interval, sink)
    readings = [Reading(number, number, None, value) for number, value in enumerate(values)]
    for count, reading in enumerate(readings, 1):
        batches.take(reading)
        held = values[len(sink.taken) : count]
        assert LOST not in held
        assert not held or 0 < held.count(SAMPLE) * interval < 0.25
    batches.flush()
    assert sink.taken == readings


def sizes(cost):
    sink, handed_on = SlowSink(cost), []
    batches = Batches(sink.taken.append, 0.01, sink)
    for _ in range(600):
        batches.take(Reading(0, 0, None, SAMPLE))
        handed_on.append(len(sink.taken))
    return {len(list(run)) for _, run in groupby(handed_on[400:])}


def test_a_batch_is_as_large_as_fits_between_two_ticks():
    assert [max(sizes(cost)) for cost in (0.0001, 0.002, 0.008)] == [25, 5, 1]
