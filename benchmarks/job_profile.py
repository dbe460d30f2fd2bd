"""`nvlinkmon run` on the NVML double, with 8 GPUs of 18 links: its rate, totals and memory.

python -m benchmarks.job_profile    # or some of: rate totals marks day
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from nvlinkmon.api import Profile
from nvlinkmon.sources.readings import Sums
from nvlinkmon.tools.summary import Summarizer
from tests.doubles import Machine
from tests.e2e.profiled import ProfiledJob, flow, sending
from tests.unit.made_machines import switched
from tests.unit.nvlinkmon.profile.made_job import START, MadeJob, waves

DRIVERS = {
    "fields are free": {},
    "200 µs a field": {"field_cost_us": 200},
    "200 µs, 100 ms late": {"field_cost_us": 200, "counter_refresh_ms": 100},
}


def children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def profiled(m, work):
    """Return the profile, the waits before and after the job, and the CPU time of all of it."""
    with tempfile.TemporaryDirectory() as folder:
        cpu, began = children_seconds(), time.monotonic()
        job = ProfiledJob(m, Path(folder))
        started = time.monotonic()
        work()
        ended = time.monotonic()
        profile = job.finish()
    return profile, started - began, time.monotonic() - ended, children_seconds() - cpu


def rate():
    print("Readings a second of the slowest GPU, in a job of 30 s")
    for name in list(DRIVERS)[:2]:
        with Machine("h100_switch", nvml=DRIVERS[name]) as m:
            *_, fixed = profiled(m, lambda: None)
            profile, before, after, cpu = profiled(m, lambda: time.sleep(30))
        sums, links, pcie = (
            1 / max(gpu[f"{prefix}resolution_seconds"] for gpu in profile["gpus"])
            for prefix in ("", "link_", "pcie_")
        )
        print(
            f"  {name:20} sums {sums:.1f}, links {links:.1f}, PCIe {pcie:.1f}; "
            f"{(cpu - fixed) / 30:.0%} of a core; waits {before:.2f} s and {after:.2f} s"
        )


def totals():
    print("The worst error of any GPU's total, in five jobs of 1 s")
    for name, nvml in DRIVERS.items():
        errors = {"NVLink": [], "PCIe": []}
        for _ in range(5):
            with Machine("h100_switch", traffic=None, nvml=nvml) as m:
                counters = [counter for gpu in m.gpus for counter in (*sending(gpu), gpu.pcie.tx)]
                profile, *_ = profiled(m, lambda counters=counters: flow(counters, 20e9, 1))
                for gpu, seen in zip(m.gpus, profile["gpus"], strict=True):
                    errors["NVLink"].append(seen["tx_bytes"] / sum(c.total for c in sending(gpu)))
                    errors["PCIe"].append(seen["pcie_tx_bytes"] / gpu.pcie.tx.total)
        worst = (f"{path} {max(abs(e - 1) for e in ratios):.3%}" for path, ratios in errors.items())
        print(f"  {name:20} {', '.join(worst)}")


def marks():
    with Profile(demo=True) as profile:
        began = time.perf_counter()
        for _ in range(5000):
            with profile.phase("step"):
                pass
        seconds = time.perf_counter() - began
    [phase] = profile.summary().phases
    print(f"A phase costs its job {seconds / phase.count * 1e6:.1f} µs")


def day():
    """The readings are made up, and come as fast as they can be taken."""
    print("Resident memory over a day of readings at 100 Hz, from two GPUs")
    traffic, pcie = waves(0.7, 0.2, 300e9), waves(0.7, 0.1, 20e9)
    job = MadeJob(86400, switched(2), traffic, pcie, pcie, link_ticks=12, pcie_counts=True)
    summary, hours = Summarizer("nvml", None), [1, 6, 12, 24]
    for reading in job.readings():
        summary.take(reading)
        if hours and type(reading.value) is Sums and reading.time - START >= 3600 * hours[0]:
            pages = int(Path("/proc/self/statm").read_text().split()[1])
            print(f"  after {hours.pop(0):2} h: {pages * resource.getpagesize() / 1e6:.1f} MB")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("rate", "totals", "marks", "day"):
        {"rate": rate, "totals": totals, "marks": marks, "day": day}[name]()
