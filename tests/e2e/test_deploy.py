"""The files in deploy/, each read by the program that it is written for."""

import grp
import gzip
import os
import pwd
import socket
import sys
from pathlib import Path

import pytest
import yaml

from tests.doubles import wait_until
from tests.e2e.prometheus import Prometheus, free_address
from tests.e2e.shipped import DEPLOY, examples, run

CONFIG = DEPLOY / "nvlinkmon.yaml"
SCRAPE = DEPLOY / "prometheus/scrape.yaml"
SETTINGS = yaml.safe_load(CONFIG.read_text())
LOG = Path(SETTINGS["output"])


def adapt(name, folder, replacements):
    """A copy of a shipped file, with the paths and names of this test."""
    text = (DEPLOY / name).read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    copy = folder / Path(name).name
    copy.write_text(text)
    copy.chmod(0o644)
    return copy


@pytest.fixture
def unit(tmp_path):
    return adapt("systemd/nvlinkmon.service", tmp_path, {"/opt/nvlinkmon": sys.prefix})


def test_systemd_accepts_the_unit(unit):
    # A misspelt setting is only a warning, with exit status 0.
    assert unit.name not in run("systemd-analyze", "verify", unit)


def test_systemd_accepts_the_drop_ins_of_the_docs(unit):
    drop_ins = examples("reference/service.md", "ini")
    assert drop_ins
    unit.write_text("\n".join([unit.read_text(), *drop_ins]))
    assert unit.name not in run("systemd-analyze", "verify", unit)


def test_the_unit_stays_hardened(unit):
    if "--offline" not in run("systemd-analyze", "--help"):
        pytest.skip("rating a unit file needs systemd 250")
    report = run("systemd-analyze", "security", "--offline=true", unit)
    exposure = report.partition(f"exposure level for {unit.name}:")[2].split()[0]
    assert float(exposure) <= 2.5


def test_nothing_in_the_unit_cuts_off_the_gpus(unit):
    settings = {line.partition("=")[0] for line in unit.read_text().splitlines()}
    barred = {"PrivateDevices", "DeviceAllow", "DevicePolicy", "ProtectClock", "ProcSubset"}
    assert not settings & barred


def test_the_unit_may_write_the_configured_log(unit):
    assert f"\nLogsDirectory={LOG.parent.relative_to('/var/log')}\n" in unit.read_text()


def test_prometheus_accepts_the_scrape_config_which_names_the_services_port():
    assert "SUCCESS" in run("promtool", "check", "config", SCRAPE)
    (job,) = yaml.safe_load(SCRAPE.read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"localhost{SETTINGS['listen']}"]}]


@pytest.mark.parametrize("driver_installed", [True, False])
def test_the_shipped_config_serves_and_feeds_the_watchdog(machine, tmp_path, driver_installed):
    address = free_address()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        name = f"nvlinkmon-{os.getpid()}-{driver_installed}"
        systemd.bind(f"\0{name}")
        systemd.settimeout(60)
        monitor = machine("h100_switch", driver_installed=driver_installed).start(
            *("nvlinkmon", "--config", CONFIG, "--listen", address, "-o", tmp_path / LOG.name),
            env={"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "2000000"},
        )
        heard = b""
        while b"READY=1" not in heard or heard.count(b"WATCHDOG=1") < 2:
            heard += systemd.recv(4096)
    with Prometheus([address]) as prometheus:
        wait_until(lambda: prometheus.query(f"nvlinkmon_up == {driver_installed:d}"), timeout=60)
    monitor.terminate()
    assert monitor.wait(60) == 0


def test_the_log_goes_on_after_logrotate_and_old_lines_stay_whole(machine, tmp_path):
    user, group = pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name
    rules = adapt(
        "nvlinkmon.logrotate",
        tmp_path,
        {str(LOG.parent): str(tmp_path), "su nvlinkmon nvlinkmon": f"su {user} {group}"},
    )
    log = tmp_path / LOG.name
    monitor = machine("h100_switch").start("nvlinkmon", "-i", "0.05", "-o", log)

    def lines_in_the_current_log():
        wait_until(lambda: log.exists() and log.read_text().count("\n") >= 16)
        return log.read_text().rpartition("\n")[0]

    seen = []
    for _ in range(2):
        seen.append(lines_in_the_current_log())
        run("logrotate", "--force", "--state", tmp_path / "state", rules)
    lines_in_the_current_log()
    monitor.terminate()
    assert monitor.wait(60) == 0

    oldest = gzip.decompress(Path(f"{log}.2.gz").read_bytes()).decode()
    for text, beginning in zip((oldest, Path(f"{log}.1").read_text()), seen, strict=True):
        assert text.startswith(beginning)
        assert text.endswith("\n")
