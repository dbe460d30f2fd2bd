"""A machine with a state folder, its service, and the commands that use the memory."""

import json

from tests.doubles import wait_until
from tests.e2e.daemon import LISTEN, Daemon


class Server:
    def __init__(self, machine, folder):
        self.machine, self.folder = machine, folder
        machine.env["NVLINKMON_STATE_DIR"] = str(folder)

    @property
    def gpus(self):
        return self.machine.gpus

    def start(self, *arguments, settled=True, **options):
        """Start the service, and wait until the memory has its first verdict."""
        self.daemon = Daemon(self.machine, "-q", *LISTEN, *arguments, **options)
        if settled:
            self.daemon.scrape_until(lambda metrics: metrics.value("nvlinkmon_memory_up"))
            self.daemon.sampling(3)
            wait_until(lambda: self.status().returncode != 3)
        return self.daemon

    def run(self, *arguments, **options):
        return self.machine.run("nvlinkmon", *arguments, **options)

    def check(self, *arguments):
        return self.machine.run("nvlink-bw", "check", "-b", "1", *arguments)

    def status(self):
        return self.run("status")

    def headline(self):
        return self.status().stdout.splitlines()[0]

    def await_headline(self, text):
        wait_until(lambda: text in self.headline())

    def findings(self, *command):
        result = self.run(*(command or ["status"]), "-f", "json")
        return {finding["code"]: finding for finding in json.loads(result.stdout)["findings"]}

    def events(self, *arguments):
        lines = self.run("events", "-f", "json", *arguments).stdout.splitlines()
        return [json.loads(line) for line in lines]

    def set_link(self, state, gpu=1, link=7):
        """Change a link, and wait for the service's event."""
        code = "link_up" if state == "active" else "link_down"
        count = len(self.daemon.events(code))
        self.gpus[gpu].links[link].state = state
        self.daemon.event(code, count + 1)

    def fail_and_mend(self, gpu=1, link=7):
        """Leave a failure that only the memory still knows."""
        self.set_link("inactive", gpu, link)
        self.await_headline("FAIL")
        self.set_link("active", gpu, link)
        wait_until(lambda: any("time" in f["evidence"] for f in self.findings().values()))
