"""The Containerfile and the Kubernetes manifests, as far as they go without an engine."""

import re

import pytest
import yaml

from nvlinkmon import __version__
from tests.doubles import wait_until
from tests.e2e.prometheus import Prometheus, free_address, status
from tests.e2e.shipped import DEPLOY, ROOT, examples, run

CONTAINERFILE = (ROOT / "Containerfile").read_text()
DAEMONSET = yaml.safe_load((DEPLOY / "kubernetes/daemonset.yaml").read_text())
PODMONITOR = yaml.safe_load((DEPLOY / "kubernetes/podmonitor.yaml").read_text())
POD = DAEMONSET["spec"]["template"]
(CONTAINER,) = POD["spec"]["containers"]
(PORT,) = CONTAINER["ports"]
(ENDPOINT,) = PODMONITOR["spec"]["podMetricsEndpoints"]
COMMAND = CONTAINER["command"] + CONTAINER["args"]


def instruction(name):
    return re.search(rf"(?m)^{name}(.*)", CONTAINERFILE)[1].strip()


@pytest.mark.parametrize("version", ["1.28", "1.34"])
def test_kubernetes_schema_accepts_the_daemonset(version):
    import kubernetes_validate  # here, so that `pytest -m gpu` does not need it

    kubernetes_validate.validate(DAEMONSET, version, strict=True)


def test_the_pod_sees_every_gpu_and_takes_none():
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"} in CONTAINER["env"]
    assert {*CONTAINER["resources"]["requests"], *CONTAINER["resources"]["limits"]} == {
        "cpu",
        "memory",
    }


def test_the_image_and_the_manifests_agree():
    (first,) = POD["spec"]["initContainers"]
    assert CONTAINER["image"] == first["image"] == f"nvlinkmon:{__version__}"
    assert instruction("USER") in first["command"]
    assert yaml.safe_load(instruction("CMD")) == COMMAND
    assert int(instruction("EXPOSE")) == PORT["containerPort"]
    assert f":{PORT['containerPort']}" in COMMAND
    # runAsNonRoot refuses a user given by name.
    assert int(instruction("USER").partition(":")[0]) > 0
    for owner in (DAEMONSET, PODMONITOR):
        assert owner["spec"]["selector"]["matchLabels"] == POD["metadata"]["labels"]
    assert POD["metadata"]["labels"][PODMONITOR["spec"]["jobLabel"]] == "nvlinkmon"
    probes = [CONTAINER[probe]["httpGet"] for probe in ("readinessProbe", "livenessProbe")]
    assert {user["port"] for user in (*probes, ENDPOINT)} == {PORT["name"]}


def test_the_images_extras_exist():
    # pip only warns of an unknown one.
    project = (ROOT / "pyproject.toml").read_text()
    extras = instruction("ARG EXTRAS=").split(",")
    assert [extra for extra in extras if f"\n{extra} = [" not in project] == []


def test_the_docs_wrap_the_rules_whole_for_the_operator():
    blocks = examples("reference/kubernetes.md", "sh")
    (script,) = [block for block in blocks if "PrometheusRule" in block]
    resource = yaml.safe_load(run("bash", "-c", f"kubectl() {{ cat; }}\n{script}", cwd=ROOT))
    assert resource["spec"] == yaml.safe_load((DEPLOY / "prometheus/rules.yaml").read_text())


def test_the_docs_query_gives_a_pod_the_traffic_of_its_gpus(tmp_path):
    series = {
        'nvlink_transmit_bytes_total{uuid="a", link="0"}': "0+60x9",
        'nvlink_transmit_bytes_total{uuid="b", link="0"}': "0+120x9",
        'nvlink_transmit_bytes_total{uuid="not-its", link="0"}': "0+240x9",
        'nvlink_gpu_workload_info{uuid="a", pod_uid="u"}': "1x9",
        'nvlink_gpu_workload_info{uuid="b", pod_uid="u"}': "1x9",
        'kube_pod_info{uid="u", namespace="n", pod="p"}': "1x9",
    }
    (query,) = examples("reference/kubernetes.md", "promql")
    answer = [{"labels": '{namespace="n", pod="p"}', "value": 3}]
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": f"round({query})", "eval_time": "9m", "exp_samples": answer}],
    }
    (tmp_path / "case.yaml").write_text(yaml.safe_dump({"tests": [case]}))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "case.yaml")


def start_pod(m):
    address = free_address()
    return address, m.start(*(address if word.startswith(":") else word for word in COMMAND))


def passes(probe, address):
    return status(f"http://{address}{CONTAINER[probe]['httpGet']['path']}") == 200


def test_the_pod_becomes_ready_and_ends_cleanly(machine):
    m = machine("h100_switch", gpu_count=2)
    address, pod = start_pod(m)
    wait_until(lambda: passes("readinessProbe", address))
    assert passes("livenessProbe", address)
    pod.terminate()
    assert pod.wait(60) == 0


def test_a_pod_without_a_driver_stays_alive_and_is_scraped_under_its_nodes_name(machine):
    address, _ = start_pod(machine("h100_switch", driver_installed=False))
    # What the operator's generated job gives a target, before the PodMonitor's own rules.
    found = {"__meta_kubernetes_pod_node_name": "node-7", "pod": "nvlinkmon-x", "container": "c"}
    rules = [
        {key.replace("Label", "_label"): value for key, value in rule.items()}
        for rule in ENDPOINT["relabelings"]
    ]
    job = {"static_configs": [{"targets": [address], "labels": found}], "relabel_configs": rules}
    with Prometheus([], job=job) as prometheus:
        series = wait_until(lambda: prometheus.query("nvlinkmon_up"), timeout=60)
    assert series == [({"__name__": "nvlinkmon_up", "job": "nvlinkmon", "instance": "node-7"}, 0)]
    assert passes("livenessProbe", address)
