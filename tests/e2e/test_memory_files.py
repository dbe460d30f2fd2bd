"""A full disk, a damaged file, and the files of each released schema."""

import resource
import shutil
from pathlib import Path

import pytest

from tests.doubles import wait_until
from tests.e2e.memory import Server

SAMPLES = sorted((Path(__file__).parents[1] / "stored").glob("memory-*"))


@pytest.fixture
def server(machine, tmp_path):
    return Server(machine("h100_switch", gpu_count=4, traffic=None), tmp_path / "state")


def test_a_disk_that_takes_no_write_is_no_pass_and_loses_nothing(server):
    daemon = server.start()
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    server.set_link("inactive")
    daemon.scrape_until(lambda metrics: metrics.value("nvlinkmon_memory_up") == 0)
    daemon.sampling(3)
    server.set_link("active")
    assert daemon.sampling(3).value("nvlink_finding_info", code="link_down") == 1
    assert server.headline().startswith("unknown: the service is not updating its memory")
    assert server.run("health", "-t", "1").returncode == 3
    assert "".join(daemon.err).count("cannot write the memory") == 1

    resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, limits)
    server.await_headline("GPU 1 link 7: FAIL link_down")
    assert [event["event"] for event in server.events()] == ["link_down", "link_up"]


@pytest.mark.parametrize("harm", [lambda path: path.write_text("garbage"), Path.unlink])
def test_a_running_service_writes_its_failures_into_a_new_file(server, harm):
    server.start()
    server.fail_and_mend()
    harm(server.folder / "memory.db")
    assert server.status().returncode != 0
    server.await_headline("GPU 1 link 7: FAIL link_down")


def test_damage_is_no_pass_until_someone_clears_it(server):
    server.start().stop()
    (server.folder / "memory.db").write_bytes(b"")
    assert [server.status().returncode, server.run("events").returncode] == [3, 3]
    daemon = server.start(settled=False)
    wait_until(lambda: [event["event"] for event in server.events()] == ["memory_damaged"])
    metrics = daemon.sampling(3)
    assert metrics.value("nvlinkmon_memory_up") == 0
    assert metrics.value("nvlink_health_verdict", verdict="unknown") == 1
    assert [server.status().returncode, server.run("health", "-t", "1").returncode] == [3, 3]
    server.run("clear")
    assert server.status().returncode == 0


def test_a_state_folder_that_cannot_be_made_stops_no_sampling(server):
    server.folder.touch()
    daemon = server.start(settled=False)
    assert daemon.sampling().value("nvlinkmon_memory_up") == 0
    assert "cannot keep a memory" in "".join(daemon.err)
    assert server.status().returncode == 3


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_a_stored_memory_opens_whole(server, sample):
    """The samples are from the doubles, and are never edited or remade."""
    shutil.copytree(sample, server.folder)
    findings = server.findings()
    assert set(findings) == {"failure_returned", "link_flapping", "corrupt_data"}
    assert findings["link_flapping"]["ends"][0]["link"] == 7
    assert {"link_down", "xid", "cleared"} <= {event["event"] for event in server.events()}
    assert "errors-warn-count 10" in server.run("health", "-t", "1").stdout
    assert server.run("clear").returncode == 0
    assert not server.findings()
