"""The check's textfile and its systemd units."""

import re
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.e2e.shipped import DEPLOY, run


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


@pytest.fixture
def pair(machine):
    return machine("h100_switch", gpu_count=2, traffic=None)


def test_the_textfile_holds_the_verdict_the_findings_and_the_speeds(pair, tmp_path):
    pair.gpus[1].links[7].state = "inactive"
    path = tmp_path / "check.prom"
    assert pair.run("nvlink-bw", "check", "-b", "1", "--textfile", path).returncode == 1
    text = path.read_text()
    run("promtool", "check", "metrics", input=text)
    found = {}
    for sample in samples(text):
        found.setdefault(sample.name.removeprefix("nvlink_check_"), []).append(sample)
    assert [sample.labels["verdict"] for sample in found["verdict"] if sample.value] == ["fail"]
    assert [sample.labels for sample in found["finding"]] == [
        {
            "severity": "fail",
            "code": "link_down",
            "gpu": "1",
            "uuid": pair.gpus[1].uuid,
            "link": "7",
        }
    ]
    assert sorted(sample.labels["path"] for sample in found["bandwidth_bytes_per_second"]) == [
        *["host"] * 4,
        *["nvlink"] * 2,
    ]
    assert found["timestamp_seconds"][0].value == pytest.approx(path.stat().st_mtime, abs=60)

    monitor = tmp_path / "monitor.prom"
    assert pair.run("nvlinkmon", "--once", "-i", "0.2", "--textfile", monitor).returncode == 0
    names = {sample.name for sample in samples(monitor.read_text())}
    assert "nvlink_link_up" in names
    assert not any(name.startswith("nvlink_check_") for name in names)


def test_systemd_accepts_the_units(tmp_path):
    units = [tmp_path / f"nvlink-check.{kind}" for kind in ("service", "timer")]
    for unit in units:
        text = (DEPLOY / "systemd" / unit.name).read_text()
        unit.write_text(text.replace("/opt/nvlinkmon/bin/nvlink-bw", sys.executable))
    # A misspelt setting is only a warning, with exit status 0.
    assert "nvlink-check" not in run("systemd-analyze", "verify", *units)


def test_the_units_command_runs_with_the_shipped_config(pair, tmp_path):
    unit = (DEPLOY / "systemd/nvlink-check.service").read_text()
    command = re.search(r"^ExecStart=\S+/(.*)$", unit, re.MULTILINE)[1]
    states = re.search(r"^StateDirectory=(.*)$", unit, re.MULTILINE)[1].split()
    places = {f"/var/lib/{state}": tmp_path for state in states} | {"/etc/nvlinkmon": DEPLOY}
    words = [re.sub("|".join(places), lambda m: str(places[m[0]]), w) for w in command.split()]
    assert pair.run(*words).returncode == 0
    assert 'verdict="pass"} 1' in (tmp_path / "nvlink_check.prom").read_text()
