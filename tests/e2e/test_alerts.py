"""The shipped rules: promtool's cases, and a real Prometheus that scrapes the real monitor."""

import json
import re
import signal
from contextlib import contextmanager

import pytest
import yaml

from nvlinkmon.health.catalogue import ENTRIES
from tests.doubles import wait_until
from tests.e2e.daemon import MODES
from tests.e2e.prometheus import Prometheus, free_address, status
from tests.e2e.shipped import DEPLOY, DOCS, run

RULES = DEPLOY / "prometheus/rules.yaml"
CASES = DEPLOY / "prometheus/rules_test.yaml"
GROUPS = yaml.safe_load(RULES.read_text())["groups"]
ALERTS = [rule for group in GROUPS for rule in group["rules"] if "alert" in rule]


def test_promtool_accepts_the_rules_and_their_cases():
    assert "SUCCESS" in run("promtool", "check", "rules", "--lint-fatal", RULES)
    assert "SUCCESS" in run("promtool", "test", "rules", CASES)


def test_every_alert_has_a_case_that_fires_and_one_that_stays_quiet():
    cases = yaml.safe_load(CASES.read_text())["tests"]
    checks = [check for case in cases for check in case.get("alert_rule_test", ())]
    seen = {(check["alertname"], "exp_alerts" in check) for check in checks}
    assert seen == {(rule["alert"], fires) for rule in ALERTS for fires in (True, False)}


@pytest.mark.parametrize("rule", ALERTS, ids=lambda rule: rule["alert"])
def test_the_runbook_has_the_alert_as_it_is(rule):
    name, annotations = rule["alert"], rule["annotations"]
    assert annotations["runbook"] == f"docs/alerts.md#{name.lower()}"
    assert f"}}}}#{name.lower()}{{{{" in annotations["runbook_url"]
    entry = (DOCS / "alerts.md").read_text().partition(f"\n### {name}\n")[2].partition("\n#")[0]
    assert f"{rule['labels']['severity'].capitalize()}, after {rule['for']}." in entry


def test_every_failure_of_the_catalogue_fires_one_alert(tmp_path):
    codes = [entry.code for entry in ENTRIES]
    labels = 'instance="a", severity="fail", part="GPU 0"'
    series = [f'nvlink_finding_info{{{labels}, code="{code}"}}' for code in codes]
    ones = [{"labels": f'{{code="{code}"}}', "value": 1} for code in codes]
    query = 'count by (code) (ALERTS{alertstate="firing", severity="critical"})'
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": "1x20"} for name in series],
        "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": ones}],
    }
    (tmp_path / "case.yaml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "case.yaml")


@contextmanager
def watching(m, folder, *arguments):
    """The machine's monitor under the shipped rules, with each `for` cut to 2 s."""
    rules = folder / RULES.name
    rules.write_text(re.sub(r"(?m)^( +for): \w+$", r"\1: 2s", RULES.read_text()))
    address = free_address()
    monitor = m.start("nvlinkmon", "-q", "-i", "0.2", "--listen", address, *arguments)
    with Prometheus([address], 1, [rules]) as prometheus:
        wait_until(lambda: prometheus.query("nvlink_health_links_judged > 0"), timeout=60)
        yield prometheus, monitor


@pytest.mark.parametrize("mode", MODES)
def test_a_dropped_link_fires_one_alert_which_outlasts_the_driver_and_the_monitor(
    machine, tmp_path, mode
):
    m = machine("h100_switch", gpu_count=4, traffic=None)
    with watching(m, tmp_path, *MODES[mode]) as (prometheus, monitor):
        m.gpus[1].links[2].state = "sleep"  # That is healthy while the GPU is idle.
        wait_until(lambda: len(prometheus.query("gpu:nvlink_utilization:rate5m")) == 4, timeout=60)
        loads = 'link_peer:nvlink_utilization:rate5m{peer="switches"}'
        wait_until(lambda: mode == "compact" or len(prometheus.query(loads)) == 4 * 18)
        assert prometheus.api("alerts")["alerts"] == []
        m.gpus[3].links[7].state = "inactive"
        (alert,) = wait_until(prometheus.firing, timeout=60)
        labels = alert["labels"]
        assert labels["alertname"] == "NVLinkDown"
        assert (labels["gpu"], labels["link"], labels["uuid"]) == ("3", "7", m.gpus[3].uuid)
        assert alert["annotations"]["summary"] == f"GPU 3 link 7 on {labels['instance']} is down."
        assert status(alert["annotations"]["runbook_url"]) == 200

        def firing_since():
            return {each["labels"]["alertname"]: each["activeAt"] for each in prometheus.firing()}

        monitor.send_signal(signal.SIGUSR1)
        wait_until(lambda: "NVLinkMonitorNoDriver" in firing_since(), timeout=60)
        monitor.kill()
        wait_until(lambda: "NVLinkMonitorDown" in firing_since(), timeout=60)
        assert firing_since()["NVLinkDown"] == alert["activeAt"]


@pytest.mark.parametrize("mode", MODES)
def test_other_faults_fire_their_own_alerts_and_no_more(machine, tmp_path, mode):
    m = machine("h100_switch", gpu_count=5)
    for link in m.gpus[4].links:
        link.state = "inactive"
    expected = [
        ("NVLinkErrorsSevere", "1", "5"),
        ("NVLinkGpuLost", "2", None),
        ("NVLinkMissing", "4", None),
    ]
    with watching(m, tmp_path, *MODES[mode]) as (prometheus, _):
        m.gpus[2].result = 15

        def named():
            m.gpus[1].links[5].errors.crc += 10_000
            alerts = [alert["labels"] for alert in prometheus.firing()]
            return sorted((each["alertname"], each.get("gpu"), each.get("link")) for each in alerts)

        wait_until(lambda: set(named()) >= set(expected), timeout=60)
        assert named() == expected
        rules = [rule for group in prometheus.api("rules")["groups"] for rule in group["rules"]]
        assert [rule["lastError"] for rule in rules if rule["health"] == "err"] == []
