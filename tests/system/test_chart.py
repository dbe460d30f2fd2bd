"""The Helm chart and the plain manifests, in a real API server."""

import json
import tempfile
from pathlib import Path

import pytest
import yaml

from nvlinkmon import __version__
from tests.doubles import wait_until
from tests.e2e.daemon import LISTEN, Daemon
from tests.e2e.shipped import DEPLOY, run
from tests.system.kubernetes import control_plane

CHART = DEPLOY / "helm/nvlinkmon"
OPERATORS = "monitoring.coreos.com"
KINDS = "daemonsets,pods,podmonitors,prometheusrules,configmaps"
EVERY_OPTION = {
    "compactMetrics": True,
    "jobNames": True,
    "kernelLog": {"path": "/var/log/kern.log"},
    "config": {"interval": "200ms"},
    "rules": {"runbookUrl": "https://wiki.example/alerts", "labels": {"release": "ours"}},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """It has one GPU node and one other. The Prometheus Operator's kinds have no schema here."""
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as cluster:
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        for kind in ("PodMonitor", "PrometheusRule"):
            names = {"kind": kind, "plural": f"{kind.lower()}s"}
            cluster.create(
                "apiextensions.k8s.io/v1",
                "CustomResourceDefinition",
                {"name": f"{names['plural']}.{OPERATORS}"},
                spec={"group": OPERATORS, "scope": "Namespaced", "names": names}
                | {"versions": [version | {"schema": {"openAPIV3Schema": anything}}]},
            )
        cluster.do("kubectl", "wait", "--for=condition=Established", "crd", "--all")
        cluster.create("node.k8s.io/v1", "RuntimeClass", {"name": "nvidia"}, handler="nvidia")
        label = {"nvidia.com/gpu.deploy.dcgm-exporter": "true"}
        cluster.create("v1", "Node", {"name": "gpu-1", "labels": label})
        cluster.create("v1", "Node", {"name": "cpu-1"})
        yield cluster


class Release:
    """The chart in a namespace of its own."""

    def __init__(self, cluster, namespace):
        self._cluster, self.namespace = cluster, namespace
        cluster.do("kubectl", "create", "namespace", namespace)

    def helm(self, *arguments, values=None):
        arguments = (*arguments, "-n", self.namespace, *(("-f", "-") if values else ()))
        return self._cluster.run("helm", *arguments, input=json.dumps(values))

    def install(self, values=None, chart=CHART):
        result = self.helm("upgrade", "--install", "nvlinkmon", chart, values=values)
        assert result.returncode == 0, result.stderr

    def objects(self):
        found = self._cluster.get(KINDS, self.namespace)
        return {f"{item['kind']}/{item['metadata']['name']}": item for item in found}

    def pod(self, other_than=None):
        """Wait for the one pod that the controller makes."""

        def made():
            pods = self._cluster.get("pods", self.namespace)
            return len(pods) == 1 and pods[0]["metadata"]["uid"] != other_than and pods[0]

        return wait_until(made, timeout=120)


@pytest.fixture
def release(cluster, tmp_path):
    return Release(cluster, tmp_path.name.replace("_", "-"))


def test_the_packed_chart_is_installed_upgraded_and_removed(cluster, release, tmp_path):
    cluster.do("helm", "lint", "--strict", CHART)
    cluster.do("helm", "package", CHART, "--destination", tmp_path)
    packed = tmp_path / f"nvlinkmon-{__version__}.tgz"
    release.install(chart=packed)
    pod, objects = release.pod(), release.objects()
    assert "gpu-1" in json.dumps(pod["spec"]["affinity"])
    rules = yaml.safe_load((DEPLOY / "prometheus/rules.yaml").read_text())
    assert objects["PrometheusRule/nvlinkmon"]["spec"] == rules
    dashboard = objects["ConfigMap/nvlinkmon-dashboard"]["data"]["nvlink.json"]
    assert json.loads(dashboard) == json.loads((DEPLOY / "grafana/nvlink.json").read_text())
    selector = objects["PodMonitor/nvlinkmon"]["spec"]["selector"]["matchLabels"]
    assert selector.items() <= pod["metadata"]["labels"].items()

    release.install({"config": {"interval": 2}}, packed)
    pod = release.pod(other_than=pod["metadata"]["uid"])

    release.install(EVERY_OPTION, packed)
    spec = release.pod(other_than=pod["metadata"]["uid"])["spec"]
    assert spec["hostPID"]
    assert "hostPort" not in spec["containers"][0]["ports"][0]
    rule = release.objects()["PrometheusRule/nvlinkmon"]
    assert rule["metadata"]["labels"]["release"] == "ours"
    (site,) = rule["spec"]["groups"][-1]["rules"]
    assert site["labels"] == {"url": "https://wiki.example/alerts"}
    assert site["record"] in json.dumps(rules)
    assert "SUCCESS" in run(
        "promtool", "check", "rules", "/dev/stdin", input=json.dumps(rule["spec"])
    )

    assert release.helm("uninstall", "nvlinkmon").returncode == 0
    wait_until(lambda: not release.objects(), timeout=120)


def test_the_plain_manifests_make_the_same_pod_as_the_chart(cluster, release):
    plain = Release(cluster, "plain")
    cluster.do("kubectl", "apply", "-n", "plain", "-f", DEPLOY / "kubernetes")
    release.install()

    def essentials(installed):
        spec = installed.pod()["spec"]
        for container in spec.pop("containers") + spec.pop("initContainers"):
            spec[container["name"]] = container | {"args": None, "resources": None}
            del container["volumeMounts"][1:]  # The chart adds the config.
        del spec["volumes"][1:]
        scrape = installed.objects()["PodMonitor/nvlinkmon"]["spec"]
        return spec, scrape | {"selector": None}

    assert essentials(plain) == essentials(release)


@pytest.mark.parametrize(
    "values",
    [
        {"kernelLog": {"path": "/dev/kmsg"}},
        {"privileged": True, "stateDir": "", "runtimeClassName": "", "config": None},
        {"podMonitor": {"enabled": False}, "image": {"tag": "1.10", "pullSecrets": ["ours"]}},
    ],
    ids=["kmsg", "privileged", "image"],
)
def test_admits_the_pod_with(release, values):
    release.install(values)
    (container,) = release.pod()["spec"]["containers"]
    assert container["securityContext"].get("privileged", False) == ("image" not in values)


def test_a_misspelt_value_installs_nothing(release):
    result = release.helm("install", "nvlinkmon", CHART, values={"compactMetric": True})
    assert result.returncode != 0
    assert "compactMetric" in result.stderr
    assert release.objects() == {}


def test_the_pods_arguments_and_config_run_the_monitor(release, machine, tmp_path):
    release.install(EVERY_OPTION)
    (container,) = release.pod()["spec"]["containers"]
    config = release.objects()["ConfigMap/nvlinkmon"]["data"]["nvlinkmon.yaml"]
    (tmp_path / "nvlinkmon.yaml").write_text(config)
    (tmp_path / "kern.log").touch()
    arguments = container["args"]
    for mount in container["volumeMounts"]:
        arguments = [word.replace(mount["mountPath"], str(tmp_path)) for word in arguments]
    monitor = Daemon(machine("h100_switch"), *arguments, *LISTEN, "--state-dir", tmp_path)
    metrics = monitor.scrape_until(lambda metrics: metrics.all("nvlink_gpu_links_up"))
    assert metrics.value("nvlinkmon_memory_up") == 1
    assert metrics.all("nvlink_link_up") == []


def test_the_first_container_gives_the_state_folder_to_the_images_user(release):
    release.install()
    (first,) = release.pod()["spec"]["initContainers"]
    (mount,) = first["volumeMounts"]
    granted = [f"+{name.lower()}" for name in first["securityContext"]["capabilities"]["add"]]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "memory.db").touch()  # A pod that read /dev/kmsg left it, as root.
        write = ["setpriv", "--reuid=65532", "--regid=65532", "--clear-groups"]
        write += ["touch", f"{folder}/memory.db", f"{folder}/heartbeat"]
        with pytest.raises(AssertionError, match="Permission denied"):
            run(*write)
        command = [word.replace(mount["mountPath"], folder) for word in first["command"]]
        run("setpriv", f"--bounding-set=-all,{','.join(granted)}", *command)
        run(*write)
