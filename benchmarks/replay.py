"""The CPU time of a replay, beside `json.loads` on the same lines: `python -m benchmarks.replay`.

Each recording starts as the NVML double's, with 8 GPUs of 18 links, and goes on with random
traffic. The commands run in this process, so Python's start and the imports are left out.
"""

import gzip
import json
import os
import random
import statistics
import tempfile
import time
from contextlib import redirect_stdout, suppress
from pathlib import Path

import typer

from nvlinkmon.cli import app
from nvlinkmon.hardware.model import (
    Condition,
    Gpu,
    LinkState,
    LinkStatus,
    PcieTraffic,
    Thermals,
)
from nvlinkmon.recording.codec import encode, header
from nvlinkmon.recording.player import Player
from nvlinkmon.sampler import Control
from nvlinkmon.sources.readings import DriverUp, PcieErrors, Reading, Sample, Sums, Users
from tests.doubles import Machine

RUNS = 11
COMMANDS = {"health": ("health", "--replay"), "summary": ("summary",)}
"""The recording's name follows these arguments."""

AT_1 = {Sample: 1, LinkStatus: 1, PcieTraffic: 1, PcieErrors: 10, Condition: 10, Users: 10, Gpu: 60}
AT_100 = AT_1 | {Sample: 0.01, PcieTraffic: 0.13}
OF_RUN = dict.fromkeys((*AT_1, Thermals), 1) | {
    Gpu: 60,
    Sample: 0.125,
    PcieTraffic: 0.125,
    Sums: 0.01,
}
RECORDINGS = {
    "-i 1": (2000, AT_1, None),
    "-i 0.01": (60, AT_100, None),
    "nvlinkmon run": (200, OF_RUN, None),
    "-i 1, idle links asleep": (2000, AT_1, "sleep"),
    "-i 1, links doze and wake": (2000, AT_1, "doze"),
    "-i 1, errors on a link": (2000, AT_1, "errors"),
}
"""The seconds of each, the period of each kind of reading, and what else happens."""


class Continuation:
    """Makes up the readings that follow those of a short recording."""

    def __init__(self, start, periods, trouble):
        self._latest = {(type(reading.value), reading.gpu): reading for reading in start}
        self._first = self._latest[Sample, None]
        self._traffic = dict(self._first.value.traffic)
        self._periods, self._trouble = periods, trouble
        self._random = random.Random(1)
        self._errors = 0

    def readings(self, seconds):
        ticks = [
            (number * period, kind)
            for kind, period in self._periods.items()
            for number in range(1, round(seconds / period))
        ]
        for elapsed, kind in sorted(ticks, key=lambda tick: tick[0]):
            for gpu in [None] if kind in (Sample, Sums) else self._traffic:
                now = self._near(self._first.time + elapsed)
                wall = now - self._first.time + self._first.wall
                yield Reading(now, wall, gpu, self._value(kind, gpu, now))

    def _near(self, moment):
        return round(moment + self._random.uniform(0, 5e-4), 9)

    def _value(self, kind, gpu, now):
        period, draw = self._periods[kind], self._random.uniform
        if kind is Sample:
            most = 0 if self._trouble == "sleep" else 2e10 * period
            for index, old in self._traffic.items():
                values = [value + int(draw(0, most) / old.unit) for value in old.values]
                self._traffic[index] = old._replace(time=self._near(now), values=values)
            return Sample(dict(self._traffic), draw(3e-4, 5e-4))
        if kind is Sums:
            moved = int(1e11 * (now - self._first.time))
            sums = {index: (self._near(now), moved, moved) for index in self._traffic}
            turn = list(self._traffic)[round((now - self._first.time) / period) % 2 :: 2]
            wrapped = moved // 100 % 2**32
            return Sums(sums, {index: (self._near(now), wrapped, wrapped) for index in turn})
        if kind is PcieTraffic:
            return PcieTraffic(self._near(period), draw(0, 1e9), draw(0, 1e9))
        if kind is Thermals:
            return Thermals(int(draw(60, 70)), round(draw(300, 700), 3), 700.0, ())
        value = self._latest[kind, gpu].value
        return self._status(value._replace(time=now), gpu) if kind is LinkStatus else value

    def _status(self, status, gpu):
        if self._trouble == "sleep" or (self._trouble == "doze" and self._random.random() < 0.5):
            return status._replace(states=dict.fromkeys(status.states, LinkState.SLEEP))
        if self._trouble == "errors" and gpu == 3:
            self._errors += self._random.randrange(20)
            return status._replace(errors={**status.errors, (7, "crc"): self._errors})
        return status


def write_recording(path, seconds, periods, trouble):
    path.unlink(missing_ok=True)
    with Machine("h100_switch") as m:
        m.run("nvlinkmon", "-qn", "1", "-i", periods[Sample], "--record", path, check=True)
    start = []
    Player(path, (), Control()).run(start.append)
    assert isinstance(start[0].value, DriverUp)
    with path.open("w") as file:
        file.write(header("nvml"))
        file.writelines(map(encode, start))
        file.writelines(map(encode, Continuation(start, periods, trouble).readings(seconds)))


def parse(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        for line in file:
            json.loads(line)


def run_command(*arguments):
    command = typer.main.get_command(app)
    with (
        Path(os.devnull).open("w") as nowhere,
        redirect_stdout(nowhere),
        suppress(typer.Exit),
        command.make_context("nvlinkmon", list(map(str, arguments))) as context,
    ):
        command.invoke(context)


def cpu_seconds(function, *arguments):
    before = time.process_time()
    function(*arguments)
    return time.process_time() - before


def report(name, path, seconds):
    runs = [
        [
            cpu_seconds(parse, path),
            *(cpu_seconds(run_command, *arguments, path) for arguments in COMMANDS.values()),
        ]
        for _ in range(RUNS)
    ]
    parsing = statistics.median(run[0] for run in runs)
    ratios = (
        f"{command} {statistics.median(run[column] / run[0] for run in runs):.1f}×"
        for column, command in enumerate(COMMANDS, 1)
    )
    print(f"  {name:26} json.loads {parsing * 86400 / seconds:4.0f} s a day;", ", ".join(ratios))


def main():
    print(f"CPU time beside json.loads; median of {RUNS} alternating runs")
    with tempfile.TemporaryDirectory() as folder:
        plain, packed = Path(folder, "recording.jsonl"), Path(folder, "recording.jsonl.gz")
        for name, (seconds, periods, trouble) in RECORDINGS.items():
            write_recording(plain, seconds, periods, trouble)
            report(name, plain, seconds)
            if periods is OF_RUN:
                packed.write_bytes(gzip.compress(plain.read_bytes(), 6))
                report(f"{name}, in gzip", packed, seconds)


if __name__ == "__main__":
    main()
