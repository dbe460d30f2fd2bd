import os
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace

import pytest

from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.health.document import JudgedGpu
from nvlinkmon.health.events import Event, Level
from nvlinkmon.health.naming import headline
from nvlinkmon.memory import store, updates
from nvlinkmon.memory.model import Report
from nvlinkmon.memory.recall import Recall
from nvlinkmon.memory.store import Store
from tests.doubles.build import ROOT
from tests.unit.nvlinkmon.memory.made_up import MACHINE, PASS, add, link_down, load_test

PAGE = 4096


def events(count, code="xid", age=0.0):
    start = time.time() - age
    return [Event(start + n / 1e3, Level.WARN, code, f"number {n}") for n in range(count)]


@pytest.fixture
def filled(tmp_path):
    """A memory that passes, with 500 events."""
    with (memory := Store(tmp_path)).changing() as change:
        change.memory.check = Report(time.time(), PASS)
        change.events += events(500)
    assert Recall(tmp_path).status().outcome == "pass"
    return memory


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def test_a_storm_evicts_only_its_own_kind_and_old_events_go(tmp_path):
    memory = Store(tmp_path)
    with memory.changing() as change:
        change.events += events(5, "link_down", age=1000) + events(
            5, "gap", store.EVENT_SECONDS + 9
        )
    for _ in range(4):
        with memory.changing() as change:
            change.events += events(store.MOST_EVENTS // 2)
    kept = [event.code for event in memory.events()[0]]
    assert (kept.count("link_down"), kept.count("gap")) == (5, 0)
    assert store.MOST_EVENTS * 0.9 < len(kept) <= store.MOST_EVENTS


def test_an_unchanged_memory_is_not_written(filled):
    before = filled.path.stat().st_mtime_ns, filled.path.read_bytes()
    with filled.changing():
        pass
    assert (filled.path.stat().st_mtime_ns, filled.path.read_bytes()) == before


def test_a_damaged_page_costs_only_its_own_events(filled):
    with filled.changing() as change:
        add(change.memory, [link_down()], 1.0, None)
    data = filled.path.read_bytes()
    page = data.index(b'number 250"') // PAGE * PAGE
    lost = data[page : page + PAGE].count(b"number ")
    overwrite(filled.path, page, b"\xff" * PAGE)
    readable, whole = filled.events()
    assert (len(readable), whole) == (500 - lost, False)
    assert Recall(filled.folder).status().outcome == "fail"

    with filled.changing():
        pass
    repaired, whole = filled.events()
    assert whole
    assert [event for event in repaired if event.code == "xid"] == readable
    assert [failure.finding for failure in filled.read().standing] == [link_down()]
    assert len(list(filled.folder.glob("damaged-*.db"))) == 1


@pytest.mark.parametrize("seed", range(16))
def test_no_damage_reads_as_a_pass_before_or_after_the_repair(filled, seed):
    chance, size = random.Random(seed), filled.path.stat().st_size
    offset = chance.randrange(size // PAGE) * PAGE if seed > 3 else 0
    if seed % 2:
        overwrite(filled.path, offset, chance.randbytes(chance.choice([100, PAGE])))
    else:
        with filled.path.open("r+b") as file:
            file.truncate(offset)
    readable = filled.events()[0]
    assert Recall(filled.folder).status().outcome == "unknown"
    with filled.changing():
        pass
    assert Recall(filled.folder).status().outcome == "unknown"
    assert len(filled.events()[0]) == len(readable) + 1


def test_a_file_that_is_cut_off_keeps_its_first_events(filled):
    kept = filled.path.read_bytes()[: 12 * PAGE]
    filled.path.write_bytes(kept)
    assert len(filled.events()[0]) > 100


def test_only_a_test_of_the_whole_machine_ends_the_doubt_after_damage(filled):
    filled.path.write_text("garbage")
    outcomes = [
        updates.remember_test(Recall(filled.folder), load_test(gpus=gpus), None, "pass").outcome
        for gpus in ([0, 1], None)
    ]
    assert outcomes == ["unknown", "pass"]


def test_a_newer_schema_is_left_alone(filled):
    with closing(sqlite3.connect(filled.path)) as database:
        database.execute("PRAGMA user_version = 2")
    before = filled.path.read_bytes()
    with pytest.raises(UnavailableError, match="has schema 2"), filled.changing():
        pass
    assert Recall(filled.folder).status().outcome == "unknown"
    assert filled.path.read_bytes() == before


WRITER = """
import itertools, pathlib, sys, time
from nvlinkmon.health.events import Event, Level
from nvlinkmon.memory.store import Store
for number in itertools.count():
    with Store(pathlib.Path(sys.argv[1])).changing(thoroughly=False) as change:
        change.events.append(Event(time.time(), Level.INFO, sys.argv[2], str(number)))
    print(number, flush=True)
"""


def test_writers_that_are_killed_lose_no_committed_event(tmp_path):
    chance = random.Random(11)
    for name in "abcd":
        command = [sys.executable, "-c", WRITER, tmp_path, name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as writer:
            committed = [writer.stdout.readline() for _ in range(chance.randint(1, 20))]
            time.sleep(chance.random() / 100)
            writer.kill()
            committed += writer.stdout
        stored, whole = Store(tmp_path).events()
        assert whole
        assert {line.strip() for line in committed} <= {e.message for e in stored if e.code == name}


def test_a_damaged_name_in_the_schema_is_repaired(filled):
    overwrite(filled.path, filled.path.read_bytes().index(b"events_by_time"), b"\xe5")
    assert Recall(filled.folder).status().outcome == "unknown"
    with filled.changing():
        pass
    assert len(filled.events()[0]) == 501


def test_a_full_disk_is_no_pass_even_before_a_write_fails(filled, monkeypatch):
    usage = os.statvfs(filled.folder)
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((*usage[:4], 0, *usage[5:])))
    recall = Recall(filled.folder)
    assert [recall.status().outcome, recall.added_to(PASS).outcome] == ["unknown"] * 2


def test_a_failure_follows_its_gpu_to_a_new_index(filled):
    shifted = tuple(JudgedGpu.of(replace(gpu, index=gpu.index + 1)) for gpu in MACHINE)
    with filled.changing() as change:
        add(change.memory, [link_down()], 1.0, None)
        change.memory.check = Report(time.time(), PASS, shifted)
    assert headline(Recall(filled.folder).status()) == "GPU 2 link 7: FAIL link_down"
    assert not updates.clear(filled, [1], "by a test")
    assert updates.clear(filled, [MACHINE[1].uuid], "by a test")
