"""A real API server and DaemonSet controller on loopback. With no kubelet, no pod starts."""

import json
import os
import secrets
import subprocess
from contextlib import ExitStack, contextmanager

from tests.e2e.prometheus import free_address
from tests.e2e.shipped import run
from tests.system.programs import from_conda_forge, serving


class Cluster:
    def __init__(self, programs, folder):
        self._programs, self._folder = programs, folder

    def run(self, program, *arguments, **options):
        env = {"PATH": os.defpath, "HOME": self._folder, "KUBECONFIG": self._folder / "kubeconfig"}
        command = [self._programs / program, *arguments]
        return subprocess.run(command, env=env, capture_output=True, text=True, **options)

    def do(self, program, *arguments, **options):
        """The output of a command that must succeed."""
        result = self.run(program, *arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def create(self, api_version, kind, metadata, **rest):
        resource = {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}
        self.do("kubectl", "create", "-f", "-", input=json.dumps(resource))

    def get(self, kinds, namespace):
        return json.loads(self.do("kubectl", "get", kinds, "-n", namespace, "-o", "json"))["items"]


@contextmanager
def control_plane(folder):
    packages = ("kubernetes-server", "kubernetes-client", "etcd", "kubernetes-helm")
    programs = from_conda_forge("kubernetes", *packages)
    cluster = Cluster(programs, folder)
    etcd, peers, api = (free_address() for _ in range(3))
    key, token = folder / "accounts.key", secrets.token_hex()
    run("openssl", "genrsa", "-out", key, "2048")
    (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
    authority = f"--certificate-authority={folder}/apiserver.crt"
    for setting in (
        ("set-cluster", "test", f"--server=https://{api}", authority),
        ("set-credentials", "admin", f"--token={token}"),
        ("set-context", "test", "--cluster=test", "--user=admin"),
        ("use-context", "test"),
    ):
        cluster.do("kubectl", "config", *setting)

    def answers(*command):
        return lambda: cluster.run(*command).returncode == 0

    servers = [
        serving(
            folder,
            programs / "etcd",
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls=http://{etcd}",
            f"--advertise-client-urls=http://{etcd}",
            f"--listen-peer-urls=http://{peers}",
            ready=answers("etcdctl", f"--endpoints={etcd}", "endpoint", "health"),
        ),
        serving(
            folder,
            programs / "kube-apiserver",
            f"--etcd-servers=http://{etcd}",
            f"--cert-dir={folder}",
            "--bind-address=127.0.0.1",
            f"--secure-port={api.rpartition(':')[2]}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # It would refuse a loopback address.
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--token-auth-file={folder}/tokens",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            f"--service-account-issuer=https://{api}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            ready=answers("kubectl", "get", "--raw=/readyz"),
        ),
        serving(
            folder,
            programs / "kube-controller-manager",
            f"--kubeconfig={folder}/kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=daemonset,garbagecollector,serviceaccount",
            ready=answers("kubectl", "get", "serviceaccount", "default"),
        ),
    ]
    with ExitStack() as stack:
        for server in servers:
            stack.enter_context(server)
        yield cluster
