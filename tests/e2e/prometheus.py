"""A real Prometheus server on a loopback port, for as long as a `with` block lasts."""

import json
import re
import shutil
import socket
import subprocess
import tempfile
import urllib.error
import urllib.parse
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import yaml

from tests.doubles import wait_until

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address(host="127.0.0.1"):
    """A loopback HOST:PORT on which nothing listens now."""
    with socket.create_server((host, 0)) as probe:
        return f"{host}:{probe.getsockname()[1]}"


def status(url):
    """The HTTP status of a GET, or None while nothing answers."""
    try:
        with _DIRECT.open(url, timeout=60) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.code
    except OSError:
        return None


class Prometheus:
    """Scrapes `targets` (HOST:PORT each) as the job `nvlinkmon`, and evaluates `rule_files`.

    Both happen every `interval` seconds. `job` adds keys to the scrape config, such as
    `scheme`, and `config` to the whole file. The first scrape comes some 5 s after the start: wait
    for the data that you need.
    """

    def __init__(self, targets, interval=1.0, rule_files=(), job=None, config=None):
        every = f"{round(interval * 1000)}ms"
        scrape = {"job_name": "nvlinkmon", "static_configs": [{"targets": list(targets)}]}
        self._config = {
            "global": {"scrape_interval": every, "evaluation_interval": every},
            "rule_files": [str(path) for path in rule_files],
            "scrape_configs": [scrape | (job or {})],
        } | (config or {})

    def __enter__(self):
        assert shutil.which("prometheus"), "prometheus is missing: run ./install-deps.sh --test"
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder / "prometheus.yml").write_text(yaml.safe_dump(self._config))
            self._log = folder / "log"
            self._process = subprocess.Popen(
                [
                    "prometheus",
                    f"--config.file={folder}/prometheus.yml",
                    f"--storage.tsdb.path={folder}/data",
                    "--web.listen-address=127.0.0.1:0",
                ],
                stdin=subprocess.DEVNULL,
                stderr=stack.enter_context(self._log.open("w")),
            )
            stack.callback(self._process.wait)
            stack.callback(self._process.kill)
            self.address = wait_until(self._ready, timeout=60)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def _ready(self):
        log = self._log.read_text()
        assert self._process.poll() is None, log
        found = re.search(r'Listening on".* address=(\S+)\s', log)
        return "Server is ready" in log and found and found[1]

    def api(self, path, **parameters):
        """The `data` of an answer under /api/v1/. A refused request fails the test."""
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        try:
            with _DIRECT.open(url, timeout=60) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            with error:
                raise AssertionError(f"{parameters}: {error.read().decode()}") from None

    def query(self, expr):
        """The instant vector of `expr`, as a list of (labels, value)."""
        result = self.api("query", query=expr)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def firing(self):
        """The alerts that fire now, each with its `labels` and `annotations`."""
        return [alert for alert in self.api("alerts")["alerts"] if alert["state"] == "firing"]
