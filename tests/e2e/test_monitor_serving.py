"""The metrics over HTTP and TLS, as Prometheus and worse clients see them."""

import gzip
import http.client
import json
import socket
import ssl
import subprocess
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.certificates import certificate
from tests.e2e.daemon import LISTEN, Daemon, fetch
from tests.e2e.prometheus import Prometheus, status


def connect(daemon):
    host, _, port = daemon.address.rpartition(":")
    return socket.create_connection((host, int(port)), timeout=30)


def test_prometheus_rate_gives_the_scenarios_traffic(machine):
    m = machine("h100_switch")
    daemon = Daemon(m, "-q", "-i", "0.05", *LISTEN)
    with Prometheus([daemon.address], interval=0.5) as prometheus:
        enough = "min(count_over_time(nvlink_transmit_bytes_total[1m])) >= 12"
        daemon.wait(lambda: prometheus.query(enough), timeout=120)
        for name, direction in (("transmit", "tx"), ("receive", "rx")):
            rates = prometheus.query(f"rate(nvlink_{name}_bytes_total[5s])")
            assert len(rates) == 8 * 18
            for labels, rate in rates:
                link = m.gpus[int(labels["gpu"])].links[int(labels["link"])]
                assert rate == pytest.approx(getattr(link, direction).rate, rel=0.1)
        [(_, rate)] = prometheus.query('rate(nvlink_pcie_receive_bytes_total{gpu="2"}[5s])')
        assert rate == pytest.approx(m.gpus[2].pcie.rx.rate, rel=0.1)


@pytest.mark.parametrize("scenario", ["h100_switch", "v100_mesh", "blackwell", "captured_h100"])
def test_promtool_finds_nothing_wrong(machine, scenario):
    m = machine(scenario)
    m.gpus[0].name = b'a "quoted\\" name\n\xff'
    for link in m.gpus[0].links[:1]:
        link.state = "inactive"
    metrics = Daemon(m, "-q", "-i", "0.2", *LISTEN).sampling(3)
    done = subprocess.run(
        ["promtool", "check", "metrics"], input=metrics.text, text=True, capture_output=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    series = [(s.name, tuple(s.labels.items())) for s in metrics.samples]
    assert len(series) == len(set(series))
    assert not {"job", "instance"} & {name for s in metrics.samples for name in s.labels}


def test_the_monitor_sees_the_bytes_that_the_tester_moved(machine):
    m = machine("h100_switch", gpu_count=3, traffic=None)
    daemon = Daemon(m, "-q", "-i", "0.1", *LISTEN)
    before = daemon.sampling()
    done = m.run("nvlink-bw", "-s", "0", "-d", "2", "-b", "9", "-i", "7", "-u", "3", "-f", "json")
    [result] = json.loads(done.stdout)["results"]
    after = daemon.sampling()

    def moved(name, gpu):
        totals = [sum(s.value for s in metrics.all(name, gpu=gpu)) for metrics in (before, after)]
        return totals[1] - totals[0]

    copied = pytest.approx(10 * result["window"] * result["size_bytes"], abs=18 * 1024)
    assert [moved("nvlink_transmit_bytes_total", gpu) for gpu in range(3)] == [copied, 0, 0]
    assert [moved("nvlink_receive_bytes_total", gpu) for gpu in range(3)] == [0, 0, copied]


def test_the_peak_outlives_a_burst_and_a_scrape_calls_no_driver(machine):
    m = machine("h100_switch", gpu_count=1, traffic=None)
    daemon = Daemon(m, "-q", "-i", "0.05", *LISTEN)
    daemon.sampling()
    m.gpus[0].links[0].tx.rate = 20e9
    daemon.sampling(10)
    m.stop_traffic()
    daemon.sampling(10)
    m.gpus[0].hang = True
    daemon.wait(lambda: m.gpus[0].outstanding)
    metrics = daemon.scrape()
    assert metrics.value("nvlink_transmit_peak_bytes_per_second") == pytest.approx(20e9, rel=0.3)
    assert metrics.value("nvlink_receive_peak_bytes_per_second") == 0


def test_routes_and_compression(machine):
    daemon = Daemon(machine("captured_h100"), "--demo", "-q", "-i", "0.1", *LISTEN)
    assert daemon.sampling().all("nvlinkmon_build_info", source="demo")
    paths = ("/healthz", "/metrics?a=b", "/", "/other")
    assert [status(daemon.url + path) for path in paths] == [200, 200, 200, 404]
    zipped = fetch(f"{daemon.url}/metrics", headers={"Accept-Encoding": "gzip"})
    assert b"nvlinkmon_up 1" in gzip.decompress(zipped)


@pytest.mark.parametrize("idle", [200, 600])
def test_idle_and_slow_clients_cost_no_scrape(machine, idle):
    daemon = Daemon(machine("h100_switch"), "-q", "-i", "0.2", *LISTEN)
    daemon.sampling()
    with ExitStack() as stack, ThreadPoolExecutor(50) as scrapers:
        clients = [stack.enter_context(connect(daemon)) for _ in range(idle)]
        for client in clients[-20:]:
            client.sendall(b"GET /metrics HTTP/1.1\r\nHost:")
        pages = list(scrapers.map(fetch, [f"{daemon.url}/metrics"] * 50))
        assert {page.count(b"\nnvlink_link_up{") for page in pages} == {144}
        daemon.sampling()
        if idle > 400:
            assert clients[0].recv(1) == b""
        assert daemon.stop() == 0
    assert len(daemon.err) == 1


def test_ipv6(machine):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    daemon = Daemon(machine("captured_h100"), "-q", "-i", "0.1", "--listen", "[::1]:0")
    assert daemon.url.startswith("http://[::1]:")
    assert daemon.sampling().value("nvlinkmon_up") == 1


def test_tls_with_client_certificates_and_a_renewal(machine, tmp_path):
    server, client, stranger = (certificate(tmp_path, n) for n in ("server", "client", "stranger"))
    tls = ("--tls-cert", server[0], "--tls-key", server[1], "--tls-client-ca", client[0])
    daemon = Daemon(machine("h100_switch", gpu_count=1), "-q", *LISTEN, *tls)

    def scrape(identity):
        context = ssl.create_default_context(cafile=server[0])
        if identity:
            context.load_cert_chain(*identity)
        return fetch(f"{daemon.url}/metrics", context)

    with connect(daemon):  # which never shakes hands
        assert b"nvlinkmon_up" in scrape(client)
    refused = (urllib.error.URLError, ssl.SSLError, ConnectionError, http.client.HTTPException)
    for identity in (None, stranger):
        with pytest.raises(refused):
            scrape(identity)
    with pytest.raises(refused):
        fetch(f"http://{daemon.address}/metrics")
    certificate(tmp_path, "server")
    assert b"nvlinkmon_up" in scrape(client)
    assert len(daemon.err) == 1
    server[1].write_text("half a key")
    assert b"nvlinkmon_up" in scrape(client)
    daemon.wait(lambda: "last good certificate" in daemon.err[-1])
