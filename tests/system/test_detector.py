"""The manifests of deploy/node-problem-detector, in a real API server. No pod starts there."""

from tests.doubles import wait_until
from tests.e2e.shipped import DEPLOY
from tests.system.kubernetes import control_plane

FOLDER = DEPLOY / "node-problem-detector"


def test_a_gpu_node_gets_a_pod_that_has_the_plugin_and_may_set_a_condition(tmp_path):
    with control_plane(tmp_path) as cluster:
        labels = {"nvidia.com/gpu.present": "true"}
        cluster.create("v1", "Node", {"name": "gpu-1", "labels": labels})
        cluster.create("v1", "Node", {"name": "cpu-1"})
        cluster.do("kubectl", "apply", "-k", FOLDER)

        (pod,) = wait_until(lambda: cluster.get("pods", "kube-system"))
        assert "gpu-1" in str(pod["spec"]["affinity"])

        (name,) = (v["configMap"]["name"] for v in pod["spec"]["volumes"] if "configMap" in v)
        maps = {m["metadata"]["name"]: m for m in cluster.get("configmaps", "kube-system")}
        files = ("nvlink.json", "plugin.sh")
        assert maps[name]["data"] == {file: (FOLDER / file).read_text() for file in files}

        account = f"--as=system:serviceaccount:kube-system:{pod['spec']['serviceAccountName']}"
        can_i = ("kubectl", "auth", "can-i", account, "patch", "nodes")
        assert cluster.run(*can_i, "--subresource=status").stdout == "yes\n"
        assert cluster.run(*can_i).stdout == "no\n"
