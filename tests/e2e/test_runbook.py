"""The runbook that the monitor serves, and that alerts link to."""

import re
import ssl
from urllib.parse import urldefrag, urljoin

import pytest

from tests.certificates import certificate
from tests.e2e.daemon import LISTEN, Daemon, Metrics, fetch
from tests.e2e.prometheus import status
from tests.e2e.shipped import DEPLOY


@pytest.fixture
def driverless(machine):
    return machine("h100_switch", driver_installed=False)


def test_every_alerts_link_resolves_and_so_does_every_link_behind_it(driverless):
    monitor = Daemon(driverless, *LISTEN)
    anchors = re.findall(r"}}(#\w+){{", (DEPLOY / "prometheus/rules.yaml").read_text())
    waiting, seen = {f"{monitor.url}/docs/alerts.md{anchor}" for anchor in anchors}, set()
    while waiting:
        seen.add(link := waiting.pop())
        assert link.startswith(monitor.url)
        page, anchor = urldefrag(link)
        html = fetch(page).decode()
        assert not anchor or f' id="{anchor}">' in html, link
        waiting |= {urljoin(page, to) for to in re.findall(r'href="((?!http)[^"]*)"', html)} - seen
    assert f"{monitor.url}/docs/guides/alert.md#repair-a-node" in seen
    assert "(docs/methods/monitor.md)" in fetch(f"{monitor.url}/docs/alerts.md").decode()


@pytest.mark.parametrize("path", ["", "README.md", "__init__.py", "../metrics.py"])
def test_no_other_file_is_served(driverless, path):
    assert status(f"{Daemon(driverless, *LISTEN).url}/docs/{path}") == 404


@pytest.mark.parametrize(("for_browsers", "offers"), [(True, [{"scheme": "https"}]), (False, [])])
def test_only_a_server_that_admits_browsers_offers_it(driverless, tmp_path, for_browsers, offers):
    crt, key = certificate(tmp_path, "both")
    clients = () if for_browsers else ("--tls-client-ca", crt)
    monitor = Daemon(driverless, *LISTEN, "--tls-cert", crt, "--tls-key", key, *clients)
    context = ssl.create_default_context(cafile=crt)
    context.load_cert_chain(crt, key)
    metrics = Metrics(fetch(f"{monitor.url}/metrics", context).decode())
    assert [sample.labels for sample in metrics.all("nvlinkmon_runbook_info")] == offers
