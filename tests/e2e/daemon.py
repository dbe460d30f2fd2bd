"""A running monitor, with what it has written and what it serves."""

import json
import os
import re
import signal
import threading
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.doubles import wait_until

LISTEN = ("--listen", "127.0.0.1:0")
MODES = {"full": (), "compact": ("--compact-metrics",)}


def fetch(url, context=None, headers=None):
    handlers = (urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))
    request = urllib.request.Request(url, headers=headers or {})
    with urllib.request.build_opener(*handlers).open(request, timeout=60) as response:
        return response.read()


class Metrics:
    def __init__(self, text):
        self.text = text
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    def all(self, name, /, **labels):
        wanted = {key: str(value) for key, value in labels.items()}.items()
        return [s for s in self.samples if s.name == name and wanted <= s.labels.items()]

    def value(self, name, /, **labels):
        """The value of the one series that matches, or None."""
        found = self.all(name, **labels)
        assert len(found) <= 1, found
        return found[0].value if found else None


class Daemon:
    """Writes JSON lines unless the arguments say otherwise."""

    def __init__(self, host, *arguments, **options):
        self.process = host.start("nvlinkmon", "-f", "json", *arguments, **options)
        self.out, self.err = [], []
        streams = ((self.process.stdout, self.out), (self.process.stderr, self.err))
        self._readers = [self._follow(stream, lines) for stream, lines in streams if stream]

    def _follow(self, stream, lines):
        # This reads a copy of the descriptor, as the host closes the pipe when the test ends.
        def read(descriptor):
            with os.fdopen(descriptor) as file:
                for line in file:
                    lines.append(line)

        reader = threading.Thread(target=read, args=[os.dup(stream.fileno())], daemon=True)
        reader.start()
        return reader

    def wait(self, predicate, timeout=30):
        def alive_and_true():
            assert self.process.poll() is None, "".join(self.err)
            return predicate()

        return wait_until(alive_and_true, timeout)

    def documents(self, kind):
        return [line for line in map(json.loads, self.out[:]) if line["kind"] == kind]

    def events(self, code=None):
        return [event for event in self.documents("event") if code in (None, event["event"])]

    def event(self, code, number=1):
        """Wait for that event's first occurrence, or a later one."""
        return self.wait(lambda: self.events(code)[number - 1 : number])[0]

    def sample(self, after=2):
        """Wait for a sample that covers only time from now on."""
        count = len(self.documents("sample")) + after
        return self.wait(lambda: self.documents("sample")[count - 1 :])[-1]

    @property
    def url(self):
        return self.wait(lambda: re.search(r"serving (\S+)/metrics", "".join(self.err)))[1]

    @property
    def address(self):
        return self.url.partition("://")[2]

    def scrape(self):
        return Metrics(fetch(f"{self.url}/metrics").decode())

    def scrape_until(self, predicate):
        return self.wait(lambda: predicate(metrics := self.scrape()) and metrics)

    def sampling(self, more=2):
        """Wait for further samples, and scrape."""
        count = self.scrape().value("nvlinkmon_samples_total") + more
        return self.scrape_until(lambda metrics: metrics.value("nvlinkmon_samples_total") >= count)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.end()

    def end(self):
        code = self.process.wait(30)
        for reader in self._readers:
            reader.join()
        return code
