"""Sparing the rules on repeated rounds changes no verdict."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from nvlinkmon.hardware.model import (
    Condition,
    Fabric,
    Gpu,
    Link,
    LinkState,
    LinkStatus,
    Traffic,
    Workload,
    Xid,
)
from nvlinkmon.hardware.xids import LoggedError
from nvlinkmon.health.thresholds import Thresholds
from nvlinkmon.sources.readings import (
    DriverDown,
    DriverUp,
    Gap,
    Lost,
    PcieErrors,
    Reading,
    Sample,
    Users,
    Xids,
)
from nvlinkmon.tools.review import Review
from nvlinkmon.tracker.repeats import RepeatedRounds
from nvlinkmon.tracker.snapshot import Snapshot

LINKS = tuple(
    Link(number, LinkState.ACTIVE, "4.0", 25e9, "switch", f"00000000:0{number // 2}:00.0")
    for number in range(4)
)
GPUS = tuple(Gpu(n, f"GPU-{n}", "Some SXM", f"00000000:1{n}:00.0", links=LINKS) for n in range(2))
KEYS = tuple((link.number, direction) for direction in ("tx", "rx") for link in LINKS)
UP = DriverUp("nvml", "580", 1.0, GPUS)


class Story:
    """Two GPUs, to which a few kinds of thing happen now and then."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.time = 1000.0
        self.states = [{link.number: link.state for link in LINKS} for _ in GPUS]
        self.errors = [Counter({(n, "crc"): 0 for n in range(4)}) for _ in GPUS]
        self.pcie = [Counter(replay=0) for _ in GPUS]
        self.moved = Counter()
        self.fabric = Fabric("completed")
        self.trickle = self.random.choice([[0], [0], [0, 1, 2], [99, 100, 101]])

    def readings(self):
        changes = (self.link, self.sleep, self.count, self.pause, self.join, self.report, self.lose)
        changes = self.random.sample(changes, 2)
        yield Reading(self.time, self.time, None, UP)
        for second in range(60):
            self.time += self.random.uniform(0.98, 1.02)
            values = []
            if self.random.random() < 0.2:
                values += self.random.choice(changes)(self.random.choice(GPUS)) or ()
            self.errors[1][2, "crc"] += self.random.choice(self.trickle)
            for index, value in (*values, *self.round(second)):
                yield Reading(self.time, self.time, index, value)

    def round(self, second):
        traffic = {}
        for index, states in enumerate(self.states):
            yield index, LinkStatus(self.time, dict(states), dict(self.errors[index]))
            if second % 5 == 0:
                yield index, PcieErrors(dict(self.pcie[index]))
                yield index, Condition(self.fabric, uptime_seconds=570 + second)
            self.moved.update((index, n) for n in states if states[n] is LinkState.ACTIVE)
            values = [self.moved[index, number] * 10**7 for number, _ in KEYS]
            traffic[index] = Traffic(self.time, KEYS, values, 1024)
        yield None, Sample(traffic, 0.001)

    def link(self, gpu):
        self.states[gpu.index][self.random.randrange(2)] = self.random.choice(list(LinkState))

    def sleep(self, gpu):
        state = self.random.choice([LinkState.SLEEP, LinkState.ACTIVE])
        self.states[gpu.index] |= dict.fromkeys(range(self.random.choice([1, 4, 4])), state)

    def count(self, gpu):
        link_counter = (self.random.randrange(4), self.random.choice(["crc", "recovery"]))
        counters, key = self.random.choice(
            [(self.errors, link_counter), (self.pcie, "replay"), (self.pcie, "fatal")]
        )
        counts = counters[gpu.index]
        counts[key] = max(0, counts[key] + self.random.choice([-500, 0, 1, 30, 500]))

    def pause(self, gpu):
        self.time += self.random.choice([-1, -0.7, 100, 1000])
        return [(None, Gap("a pause"))]

    def join(self, gpu):
        self.fabric = Fabric(self.random.choice(["completed", "in_progress"]))

    def report(self, gpu):
        xids = Xids(
            (Xid(gpu.index, self.random.choice([74, 79, 119])),) * self.random.randrange(30)
        )
        logged = LoggedError("00000000:00:00.0", 12028, True, self.random.random() < 0.5)
        users = Users((1,), (Workload(str(self.random.randrange(3)), None),))
        return [self.random.choice([(None, xids), (None, logged), (gpu.index, users)])]

    def lose(self, gpu):
        slow = replace(gpu, links=(replace(LINKS[0], capacity=1e9), *LINKS[1:]))
        return self.random.choice(
            [
                [(None, Lost({gpu.index: "gone"}, self.random.random() < 0.5))],
                [(gpu.index, gpu)],
                [(gpu.index, slow)],
                [(None, DriverDown("released")), (None, UP)],
            ]
        )


def reviewed(readings):
    review = Review((), Thresholds())
    for reading in readings:
        review.take(reading)
    review.finish()
    return review.verdict


def gist(verdict):
    findings = [(f.code, f.severity, f.ends, f.evidence.get("rises")) for f in verdict.findings]
    return findings, verdict.not_judged, verdict.outcome


@pytest.mark.parametrize("seed", range(60))
def test_every_round_and_the_whole_are_judged_as_by_the_rules(monkeypatch, seed):
    spared, judge = reviewed(Story(seed).readings()), RepeatedRounds.judge

    def by_rules(self, snapshot):
        verdict = snapshot.by_rules()
        assert gist(judge(self, snapshot)) == gist(verdict)
        return verdict

    monkeypatch.setattr(RepeatedRounds, "judge", by_rules)
    assert spared == reviewed(Story(seed).readings())


def test_steady_errors_on_sleeping_links_are_judged_only_a_few_times(monkeypatch):
    story, calls, by_rules = Story(0), [], Snapshot.by_rules
    monkeypatch.setattr(Snapshot, "by_rules", lambda self: calls.append(1) or by_rules(self))
    story.states[0] = dict.fromkeys(range(4), LinkState.SLEEP)
    readings = [Reading(0, 0, None, UP)]
    for story.time in range(300):
        story.errors[1][2, "crc"] += story.time % 3
        readings += (Reading(story.time, story.time, *pair) for pair in story.round(story.time))
    assert reviewed(readings).outcome == "warn"
    assert len(calls) < 30
