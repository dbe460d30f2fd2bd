"""The Grafana dashboard: its shape against Grafana's own types, its queries against Prometheus."""

import json
import re
import sys
import typing
from enum import Enum
from itertools import combinations, product
from string import Template

import pytest

from tests.doubles import wait_until
from tests.e2e.daemon import MODES
from tests.e2e.prometheus import Prometheus, free_address
from tests.e2e.shipped import DEPLOY

TEXT = (DEPLOY / "grafana/nvlink.json").read_text()
DASHBOARD = json.loads(TEXT)
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
VARIABLES = {variable["name"]: variable for variable in DASHBOARD["templating"]["list"]}


def within(ours, theirs):
    """Whether every key and value of ours is there too."""
    if isinstance(ours, dict):
        return all(within(value, theirs.get(key)) for key, value in ours.items())
    if isinstance(ours, list):
        return len(ours) == len(theirs) and all(map(within, ours, theirs))
    return ours == theirs


def conforms(value, hint):
    """Whether a value of the SDK has the type that it declares, which the SDK never checks."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union:
        return any(conforms(value, argument) for argument in arguments)
    if origin is typing.Literal:
        return value in arguments
    if origin in (list, dict):
        return isinstance(value, origin) and all(
            conforms(item, arguments[-1]) for item in (value.values() if origin is dict else value)
        )
    if issubclass(hint, Enum):
        return value in [member.value for member in hint]
    if isinstance(value, dict) and hasattr(hint, "from_json"):  # transformations are left raw
        value = hint.from_json(value)
    if not isinstance(value, (int, float) if hint is float else hint):
        return False
    members = typing.get_type_hints(type(value))
    return all(conforms(getattr(value, name), kind) for name, kind in members.items())


def fits_grafana(text):
    from grafana_foundation_sdk.cog.encoder import JSONEncoder
    from grafana_foundation_sdk.cog.plugins import register_default_plugins
    from grafana_foundation_sdk.models.dashboard import Dashboard

    register_default_plugins()
    model = Dashboard.from_json(json.loads(text))
    # A key that Grafana does not know is dropped on the way back.
    again = json.loads(JSONEncoder().encode(model))
    return conforms(model, Dashboard) and within(json.loads(text), again)


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # which older Grafanas cannot load
@pytest.mark.skipif(sys.version_info < (3, 11), reason="Grafana's SDK needs Python 3.11")
def test_the_dashboard_fits_grafanas_types_and_a_slip_does_not():
    assert fits_grafana(TEXT)
    for right, wrong in [
        ('"legendFormat"', '"legendformat"'),
        ('"drawStyle": "line"', '"drawStyle": "lines"'),
        ('"placement": "bottom"', '"placement": "below"'),
        ('"w": 24', '"w": "24"'),
    ]:
        assert not fits_grafana(TEXT.replace(right, wrong, 1)), wrong


def test_panels_have_their_own_ids_and_places():
    def cells(x, y, w, h):
        assert x + w <= 24
        return set(product(range(x, x + w), range(y, y + h)))

    for one, other in combinations(DASHBOARD["panels"], 2):
        assert one["id"] != other["id"]
        assert not cells(**one["gridPos"]) & cells(**other["gridPos"])


def test_variables_are_defined_and_links_stay_in_the_dashboard():
    used = re.findall(r"\$\{?([a-z]\w*)", TEXT) + re.findall(r"var-(\w+)=", TEXT)
    assert set(used) == set(VARIABLES)
    assert set(re.findall(r'"url": "([^?]*)', TEXT)) == {f"/d/{DASHBOARD['uid']}"}


def labels_shown(panel, target):
    columns = [
        name
        for step in panel.get("transformations", [])
        for name in step["options"].get("include", {}).get("names", [])
    ]
    linked = re.findall(r"__(?:field\.labels|data\.fields)\.(\w+)", json.dumps(panel))
    return {*columns, *linked, *re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))}


@pytest.mark.parametrize("mode", MODES)
def test_every_query_returns_data_with_the_labels_that_its_panel_shows(machine, tmp_path, mode):
    m = machine("blackwell")
    # Far ends that the driver names, beside those that it hides.
    m.gpus[1].links[7].remote_bus_id = "00000000:05:00.0"
    kernel_log = tmp_path / "kmsg"
    kernel_log.touch()
    address, unreachable = free_address(), free_address()
    options = ("--listen", address, "--kernel-log", kernel_log, *MODES[mode])
    m.start("nvlinkmon", "-q", "-i", "0.2", *options)
    values = {"instance": address, "gpu": "1", "__rate_interval": "10s"}

    with Prometheus([address, unreachable]) as prometheus:

        def ask(expr):
            return prometheus.query(Template(expr).substitute(values))

        def figures():
            return {
                panel["title"]: ask(panel["targets"][0]["expr"])[0][1]
                for panel in PANELS
                if panel["type"] == "stat" and panel["options"]["textMode"] == "value"
            }

        def answered(panel, target):
            shown = labels_shown(panel, target) - {"jobs"}  # No job runs here.
            return any(shown <= set(labels) for labels, _ in ask(target["expr"]))

        wait_until(lambda: ask("nvlink_health_links_judged > 0") and len(ask("up")) == 2, 60)
        for name in ("instance", "gpu"):
            series, label = re.fullmatch(
                r"label_values\((.*), (\w+)\)", VARIABLES[name]["query"]
            ).groups()
            assert values[name] in [labels[label] for labels, _ in ask(series)]

        assert figures()["Links down"] == 0
        m.gpus[1].links[7].state = "inactive"
        m.gpus[1].raise_xid(74)
        kernel_log.write_text("3,1,1,-;nvidia-nvswitch0: SXid (PCI:0000:05:00.0): 12028, Fatal\n")
        waiting = [(panel, target) for panel in PANELS for target in panel["targets"]]

        def all_answered():
            m.gpus[1].links[3].errors.effective += 1
            m.gpus[1].pcie.errors.replay += 1
            waiting[:] = [query for query in waiting if not answered(*query)]
            return not waiting

        try:
            wait_until(all_answered, timeout=90)
        except TimeoutError:
            pytest.fail(f"no data: {[target['expr'] for _, target in waiting]}")

        assert figures() == {
            "Hosts read": 1,
            "Hosts not read": 1,
            "Hosts failing": 1,
            "GPUs lost": 0,
            "Links up": 71,
            "Links down": 1,
        }
