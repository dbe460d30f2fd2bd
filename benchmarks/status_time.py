"""The CPU time of `nvlinkmon status`, beside a Python that only imports typer and sqlite3.

python -m benchmarks.status_time
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nvlinkmon.health import catalogue
from nvlinkmon.health.events import Event, Level
from nvlinkmon.health.verdict import End, Scope, Verdict
from nvlinkmon.memory.ledger import add_failures
from nvlinkmon.memory.model import Failure, Report
from nvlinkmon.memory.store import MOST_EVENTS, Store

RUNS = 15


def cpu_seconds(command):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def status_of(folder, events, failed_links):
    ends = (End(n // 18, f"GPU-{n // 18}", n % 18, f"slot {n // 18}") for n in range(failed_links))
    findings = [catalogue.LINK_DOWN.finding(Scope.LINK, [end], "It is down.") for end in ends]
    with Store(folder).changing() as change:
        change.memory.check = Report(time.time(), Verdict(covered=("the states of 144 links",)))
        add_failures(change.memory, [Failure(finding, time.time()) for finding in findings])
        change.events += [Event(time.time(), Level.WARN, "xid", "x" * 200)] * events
    return [sys.executable, "-m", "nvlinkmon", "status", "--state-dir", folder]


def main():
    with tempfile.TemporaryDirectory() as folder:
        commands = {
            "imports alone": [sys.executable, "-c", "import typer, sqlite3"],
            "a quiet machine": status_of(Path(folder, "quiet"), 10, 0),
            "all events, 144 failures": status_of(Path(folder, "full"), MOST_EVENTS, 144),
        }
        runs = [[cpu_seconds(command) for command in commands.values()] for _ in range(RUNS)]
        size = Path(folder, "full", "memory.db").stat().st_size
    medians = [statistics.median(column) for column in zip(*runs, strict=True)]
    for name, seconds in zip(commands, medians, strict=True):
        print(f"{name:26} {seconds:.3f} s  {seconds / medians[0]:.1f}×")
    print(f"the full file has {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
