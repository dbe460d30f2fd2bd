"""A job under `nvlinkmon run` that lasts until the test ends it."""

import json
import time

WAITS = ("sh", "-c", "echo started; read line")


class ProfiledJob:
    def __init__(self, host, folder, *options, command=WAITS, **start):
        self.saved = folder / "profile.json"
        arguments = ("run", "--save", self.saved, *options, "--", *command)
        self.process = host.start("nvlinkmon", *arguments, stdin=-1, **start)
        assert self.process.stdout.readline() == "started\n"

    def finish(self):
        """End the job, and return its profile, if there is one."""
        self.out, self.err = self.process.communicate("\n", timeout=60)
        assert self.process.returncode == 0, self.err
        return json.loads(self.saved.read_text()) if self.saved.is_file() else None


def flow(counters, rate, seconds):
    """Move `rate` bytes a second on each of the double's counters, for a while."""
    for counter in counters:
        counter.rate = rate
    time.sleep(seconds)
    for counter in counters:
        counter.rate = 0


def sending(gpu):
    return [gpu.links[number].tx for number in range(gpu.link_count)]


def codes(profile):
    return [finding["code"] for finding in profile["findings"]]
