"""Files as each format version wrote them, from the doubles. They are never edited or remade."""

import json
from pathlib import Path

import pytest

from nvlinkmon.config import Address, read_config

VERSIONS = sorted((Path(__file__).parents[1] / "stored").glob("schema-*"))
pytestmark = pytest.mark.parametrize("stored", VERSIONS, ids=lambda path: path.name)


@pytest.fixture
def bare(machine):
    return machine("h100_switch", driver_installed=False)


def test_a_config(stored):
    settings = read_config(stored / "config.yaml")
    assert (settings.interval, settings.gpus, settings.listen) == (0.5, (0, 1), Address("", 9846))
    assert settings.thresholds.errors_warn_count == 10


def test_a_recording_and_a_baseline(bare, stored):
    replay = ("--replay", stored / "recording.jsonl", "-f", "json")
    sample = json.loads(bare.run("nvlinkmon", *replay).stdout.splitlines()[-1])
    assert sample["gpus"][0]["tx_bytes_per_second"] == pytest.approx(5e9, rel=0.02)
    done = bare.run("nvlinkmon", "health", *replay, "--baseline", stored / "baseline.json")
    [finding] = json.loads(done.stdout)["findings"]
    assert (finding["ends"][0]["link"], finding["evidence"]["basis"]) == (7, "baseline")


@pytest.mark.parametrize("name", ["results.json", "verdict.json", "mpi-results.json"])
def test_results(bare, stored, name):
    done = bare.run("nvlink-bw", "compare", stored / name, stored / name)
    assert (done.returncode, "nvlink" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("results.json", "H100"),
        ("verdict.json", "H100"),
        ("mpi-results.json", "node1"),
        ("mpi-check.json", "node1"),
        ("fleet.json", "node3"),
        ("burn.json", "H100"),
        ("burn-failed.json", "corrupt_data"),
        ("health.json", "link_down"),
    ],
)
def test_a_report(bare, stored, name, shown):
    done = bare.run("nvlink-bw", "report", "-f", "markdown", stored / name)
    assert done.returncode == 0, done.stderr
    assert shown in done.stdout


@pytest.mark.parametrize("name", ["results.json", "verdict.json", "mpi-results.json"])
def test_a_fleet_of_one_is_read_and_too_small_to_judge(bare, stored, name):
    done = bare.run("nvlink-bw", "compare", "--fleet", "-f", "json", stored / name)
    assert (done.returncode, json.loads(done.stdout)["verdict"]) == (3, "unknown")


def test_saved_speeds(machine, stored):
    m = machine("h100_switch", gpu_count=2, traffic=None, gpu={"peer_speed_factor": 0.8})
    done = m.run("nvlink-bw", "check", "-f", "json", "--speeds", stored / "verdict.json")
    [finding] = json.loads(done.stdout)["findings"]
    assert (finding["code"], "saved check" in finding["message"]) == ("slow", True)


def test_a_failed_mpi_check_is_not_left_out_of_a_fleet(bare, stored, tmp_path):
    failed = tmp_path / "failed.json"
    failed.write_text(
        json.dumps(json.loads((stored / "mpi-check.json").read_text()) | {"verdict": "fail"})
    )
    done = bare.run("nvlink-bw", "compare", "--fleet", stored / "verdict.json", failed)
    assert (done.returncode, "holds a failure" in done.stderr) == (2, True)
