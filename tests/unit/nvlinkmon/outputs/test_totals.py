"""A GPU's totals, while its links drop, restart and jump."""

from hypothesis import given
from hypothesis import strategies as st

from nvlinkmon.hardware.model import LinkState, LinkStatus, Traffic
from nvlinkmon.outputs.totals import Totals
from nvlinkmon.sources.readings import DriverUp, Reading, Sample
from nvlinkmon.tracker import Tracker
from tests.unit.made_machines import switched

(GPU,) = switched(1)
LINKS = range(len(GPU.links))


class Counting:
    """One GPU whose counters are far from 0 when the monitor starts."""

    def __init__(self):
        self.sent, self.errors = dict.fromkeys(LINKS, 10**15), dict.fromkeys(LINKS, 900)
        self.totals, self._tracker, self._time = Totals(), Tracker(), 0
        self._tracker.take(Reading(0, 0, None, DriverUp("nvml", "580", 1.0, (GPU,))))
        self.scrape()

    def snapshot(self, down=(), mute=(), seconds=1):
        time = self._time = self._time + seconds
        states = {link: LinkState.INACTIVE if link in down else LinkState.ACTIVE for link in LINKS}
        answering = [link for link in LINKS if link not in {*down, *mute}]
        errors = {(link, "crc"): self.errors[link] for link in answering}
        keys = tuple((link, "tx") for link in answering)
        traffic = Traffic(time, keys, [self.sent[link] for link in answering], 1)
        self._tracker.take(Reading(time, time, 0, LinkStatus(time, states, errors)))
        self._tracker.take(Reading(time, time, None, Sample({0: traffic}, 0.001)))
        return self._tracker.snapshot()

    def scrape(self, **state):
        return self.totals.of(self.snapshot(**state))[0]


@given(st.lists(st.tuples(st.sets(st.sampled_from(LINKS), max_size=4), st.integers(0, 10**9))))
def test_a_total_is_what_the_links_carried_whichever_of_them_drop(steps):
    gpu, carried = Counting(), 0
    for down, count in steps:
        for link in set(LINKS) - down:
            gpu.sent[link] += count
            carried += count
        assert gpu.scrape(down=down).totals == {"tx": carried, "nvlink": 0}


def test_a_restart_adds_only_what_came_after_it_and_a_jump_adds_nothing():
    gpu = Counting()
    gpu.sent[1], gpu.errors[1] = 50, 2
    assert gpu.scrape().totals == {"tx": 50, "nvlink": 2}
    gpu.sent[1] = 10**15
    gpu.sent[2] += 7
    assert gpu.scrape().totals["tx"] == 57


def test_a_total_that_lacks_a_working_link_is_unknown_until_it_answers():
    gpu = Counting()
    gpu.sent[4] += 5
    assert gpu.scrape(mute=[4]).totals == {}
    assert gpu.scrape().totals["tx"] == 5


def test_a_snapshot_that_comes_late_is_no_reset():
    gpu = Counting()
    late = gpu.snapshot()
    gpu.errors[0] += 1
    gpu.scrape()
    gpu.totals.of(late)
    assert gpu.scrape().totals["nvlink"] == 1


def test_a_link_errs_for_longer_than_the_alerts_window_and_old_errors_do_not_count():
    gpu = Counting()
    assert gpu.scrape().erring == set()
    gpu.errors[6] += 1
    assert gpu.scrape().erring == gpu.scrape(seconds=660).erring == {6}
    assert gpu.scrape(seconds=300).erring == set()
