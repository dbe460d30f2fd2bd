"""The Helm chart, as far as it goes without Helm. tests/system/test_chart.py installs it."""

import json

import jsonschema
import pytest
import yaml

from nvlinkmon import __version__
from tests.e2e.shipped import DEPLOY, DOCS

CHART = DEPLOY / "helm/nvlinkmon"
VALUES = yaml.safe_load((CHART / "values.yaml").read_text())
SCHEMA = json.loads((CHART / "values.schema.json").read_text())


def test_the_chart_has_our_version_and_no_copy_of_the_rules_or_the_dashboard():
    about = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert about["version"] == about["appVersion"] == __version__
    shipped = {DEPLOY / "prometheus/rules.yaml", DEPLOY / "grafana/nvlink.json"}
    assert {path.resolve() for path in (CHART / "files").iterdir()} == shipped


def test_the_schema_and_the_manual_have_every_value():
    jsonschema.validate(VALUES, SCHEMA)
    page = (DOCS / "reference/kubernetes.md").read_text()
    assert [name for name in VALUES if f"`{name}" not in page] == []


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("compactMetrics", "yes"),
        ("stateDir", "/var/lib"),  # The pod's user would be given all of it.
        ("stateDir", "/var/lib/nvlinkmon/.."),
        ("stateDir", "nvlinkmon"),
        ("config", {"listen": ":1"}),
        ("kernelLog", {"path": "/kern.log", "group": 4}),  # The pod would mount all of /.
        ("podMonitor", {"interval": "5m"}),
        ("rules", {"runbookUrl": "docs/alerts.md"}),
        ("dashboard", {"labels": {"grafana_dashboard": 1}}),
    ],
)
def test_the_schema_refuses(name, wrong):
    with pytest.raises(jsonschema.ValidationError) as refusal:
        jsonschema.validate(VALUES | {name: wrong}, SCHEMA)
    assert refusal.value.absolute_path[0] == name
