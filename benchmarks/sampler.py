"""What the daemon costs, on the NVML double: `python -m benchmarks.sampler [PART…]`.

The parts are cpu, ticks, crowd, memory and scale. It needs the `bench` extra and an idle machine.
"""

import argparse
import ctypes
import os
import socket
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.doubles import Machine
from tests.e2e.daemon import LISTEN, Daemon, fetch

PEERS = Path(__file__).with_name("sampler_peers.py")
IMPORTS = "import pynvml, prometheus_client, typer, yaml, pydantic; print(flush=True); input()"
QUIET = ("-q", *LISTEN)
LINES = ("-f", "text", "-o", os.devnull, *LISTEN)


def cpu_seconds(pid):
    """Return the CPU time of all the process's threads, to the nanosecond."""
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    return time.clock_gettime(clock.value)


def resident_megabytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


@contextmanager
def running(interval, arguments=QUIET, *, latency_us=0, gpus=8):
    """Start the daemon with everything on: rules, a baseline, Xids, workloads and a memory."""
    with Machine("h100_switch", gpu_count=gpus) as m, tempfile.TemporaryDirectory() as folder:
        baseline = Path(folder, "baseline.json")
        m.run("nvlinkmon", "baseline", "-o", baseline, check=True)
        m.nvml.latency_us = latency_us
        everything = ("--baseline", baseline, "--workloads", "--state-dir", folder)
        daemon = Daemon(m, "-i", interval, *everything, *arguments)
        daemon.sampling()
        yield m, daemon


def daemon_cpu(interval, seconds, arguments=QUIET, **machine):
    with running(interval, arguments, **machine) as (m, daemon):
        time.sleep(interval / 2)
        batches, cpu = m.gpus[0].traffic_batches, cpu_seconds(daemon.process.pid)
        time.sleep(seconds)
        return (cpu_seconds(daemon.process.pid) - cpu) / (m.gpus[0].traffic_batches - batches)


def peer_cpu(peer, interval, seconds, latency_us):
    with Machine("h100_switch", nvml={"latency_us": latency_us}) as m:
        samples = min(round(seconds / interval), 40 if latency_us else 1000)
        return float(m.run("python", PEERS, peer, interval, samples, check=True).stdout)


def cpu():
    print("CPU for one sample of 8 × 18 links, in µs; median of three alternating runs")
    for interval, latency_us, seconds in ((0.01, 0, 4), (0.01, 200, 4), (1, 0, 8)):
        runs = [
            (
                daemon_cpu(interval, seconds, QUIET, latency_us=latency_us),
                daemon_cpu(interval, seconds, LINES, latency_us=latency_us),
                peer_cpu("pynvml", interval, seconds, latency_us),
                peer_cpu("nvitop", interval, seconds, latency_us),
            )
            for _ in range(3)
        ]
        quiet, lines, plain, nvitop = (
            1e6 * statistics.median(run) for run in zip(*runs, strict=True)
        )
        print(
            f"  -i {interval}, {latency_us} µs a call: pynvml loop {plain:.0f}, nvitop {nvitop:.0f}"
        )
        for name, ours in (("-q", quiet), ("text lines", lines)):
            print(
                f"    {name}: {ours:.0f} = {ours / plain:.2f}× pynvml, {ours / nvitop:.2f}× nvitop"
            )


def kept(daemon, disturb):
    """Return the share of ticks that the daemon keeps while `disturb` runs."""
    names = ("nvlinkmon_samples_total", "nvlinkmon_missed_samples_total")
    before = fetch_counts(daemon, names)
    disturb()
    taken, missed = (b - a for a, b in zip(before, fetch_counts(daemon, names), strict=True))
    return taken / (taken + missed)


def fetch_counts(daemon, names):
    lines = fetch(f"{daemon.url}/metrics").decode().splitlines()
    return [
        float(next(line for line in lines if line.startswith(name)).split()[1]) for name in names
    ]


def ticks():
    print("Ticks kept at 200 µs a call, scraped every 5 s")
    for interval, scrapes in ((0.01, 13), (0.007, 5), (0.005, 5), (0.004, 5), (0.003, 5)):
        with running(interval, latency_us=200) as (_, daemon):

            def scrape(scrapes=scrapes, daemon=daemon):
                for _ in range(scrapes):
                    fetch(f"{daemon.url}/metrics", headers={"Accept-Encoding": "gzip"})
                    time.sleep(5)

            print(f"  -i {interval}: {kept(daemon, scrape):.2%}")


def crowd():
    print("200 idle connections, and 50 scrapers at once ten times over, at 200 µs a call")
    for interval in (1, 0.1, 0.01):
        with running(interval, latency_us=200) as (_, daemon), ExitStack() as stack:
            pool, pages = stack.enter_context(ThreadPoolExecutor(50)), []

            def storm(daemon=daemon, pool=pool, pages=pages):
                host, _, port = daemon.address.rpartition(":")
                for _ in range(200):
                    stack.enter_context(socket.create_connection((host, int(port))))
                for _ in range(10):
                    pages.extend(map(len, pool.map(fetch, [f"{daemon.url}/metrics"] * 50)))
                    time.sleep(1)

            share = kept(daemon, storm)
            print(f"  -i {interval}: {share:.2%} of ticks kept, {len(pages)} scrapes answered")


def memory():
    with Machine("h100_switch") as m:
        bare = m.start("python", "-c", IMPORTS, stdin=-1)
        bare.stdout.readline()
        floor = resident_megabytes(bare.pid)
    print(f"Resident memory, scraped every 5 s. The imports alone: {floor:.1f} MB")
    with running(0.000001) as (m, daemon):
        for mark in (50_000, 250_000, 500_000, 750_000, 1_000_000):
            while m.gpus[0].traffic_batches < mark:
                fetch(f"{daemon.url}/metrics")
                time.sleep(5)
            size = resident_megabytes(daemon.process.pid)
            print(f"  {m.gpus[0].traffic_batches:>9,} samples: {size:.1f} MB = {size / floor:.2f}×")


def scale():
    print("Cost by number of GPUs, at -i 0.02")
    for gpus in (8, 20, 40, 80):
        sample = 1e6 * daemon_cpu(0.02, 5, gpus=gpus)
        with running(1, gpus=gpus) as (_, daemon):
            costs = []
            for _ in range(9):
                before = cpu_seconds(daemon.process.pid)
                fetch(f"{daemon.url}/metrics")
                costs.append(1e3 * (cpu_seconds(daemon.process.pid) - before))
            scrape, size = statistics.median(costs), resident_megabytes(daemon.process.pid)
        print(
            f"  {gpus:>2} GPUs: {sample / gpus:.0f} µs a sample and {scrape / gpus:.1f} ms a scrape"
            f" for each GPU; {size:.0f} MB"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cpu, ticks, crowd, memory, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"no part named {', '.join(unknown)}")
    for name in chosen:
        parts[name]()
