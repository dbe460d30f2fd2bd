"""`nvlinkmon run` beside PyTorch, on a real GPU: its cost, its bytes and its clock.

python -m benchmarks.job_profile_torch [FOLDER]    # the folder gets the traces
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

JOB = (sys.executable, "-m", __spec__.name, "--job")
RUN = (sys.executable, "-m", "nvlinkmon", "run")
COPY_BYTES = 2**30


def loops():
    """Steps that are limited by the GPU, by launches, and by the driver's allocator."""
    import torch

    layers = [torch.nn.Linear(4096, 4096) for _ in range(4)]
    model = torch.nn.Sequential(*layers).cuda().bfloat16()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    batch = torch.randn(8192, 4096, device="cuda", dtype=torch.bfloat16)
    small = torch.zeros(16, device="cuda")

    def train():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    def launch():
        for _ in range(100):
            small.add_(1)

    def allocate():
        torch.empty(2**26, dtype=torch.uint8, device="cuda")
        torch.cuda.empty_cache()

    return {"training": train, "launches": launch, "allocations": allocate}


def steps_a_second(step, seconds):
    import torch

    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        step()
        torch.cuda.synchronize()
        count += 1
    return count / (time.perf_counter() - start)


def job_train():
    train = loops()["training"]
    steps_a_second(train, 1)
    print(steps_a_second(train, 3))


def job_alternate():
    """Suspend the sampling process by turns, which leaves out the noise between processes."""
    steps, parent = loops(), os.getppid()
    children = Path(f"/proc/{parent}/task/{parent}/children").read_text().split()
    [sampler] = (pid for pid in map(int, children) if os.getsid(pid) == pid)
    for name, step in steps.items():
        steps_a_second(step, 1)
        ratios = []
        for turn in range(30):
            speeds = {}
            for number in (signal.SIGSTOP, signal.SIGCONT)[:: (-1) ** turn]:
                os.kill(sampler, number)
                speeds[number] = steps_a_second(step, 0.15)
            ratios.append(speeds[signal.SIGCONT] / speeds[signal.SIGSTOP])
        os.kill(sampler, signal.SIGCONT)
        error = 2 * statistics.stdev(ratios) / len(ratios) ** 0.5
        print(f"  {name}, sampled / suspended: {statistics.mean(ratios):.4f} ± {error:.4f}")


def job_copy(trace):
    import torch

    host = torch.empty(COPY_BYTES, dtype=torch.uint8, pin_memory=True)
    device = torch.empty_like(host, device="cuda")
    with torch.profiler.profile() as profiler:
        for burst in range(8):
            time.sleep(0.53)
            source, target = (device, host) if burst % 2 else (host, device)
            for _ in range(12):
                target.copy_(source)
        time.sleep(0.5)
    profiler.export_chrome_trace(trace)


def spread(values):
    return f"{statistics.median(values):.4f} (from {min(values):.4f} to {max(values):.4f})"


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def cost():
    ratios = [
        float(output_of(*RUN, *JOB, "train")) / float(output_of(*JOB, "train")) for _ in range(3)
    ]
    print(f"steps a second\n  training, under run / alone: {spread(ratios)}", flush=True)
    print(output_of(*RUN, *JOB, "alternate"), end="")


def copies(folder):
    torch_trace, merged, saved = (
        folder / f"{name}.json" for name in ("torch", "merged", "profile")
    )
    files = ("--save", saved, "--trace", merged, "--merge", torch_trace)
    subprocess.run([*RUN, *files, *JOB, "copy", torch_trace], check=True)
    [gpu] = json.loads(saved.read_text())["gpus"]
    events = json.loads(merged.read_text())["traceEvents"]
    samples = [event for event in events if event.get("name") == "GPU 0 PCIe GB/s"]
    for way, name, key in (
        ("received", "HtoD", "pcie_rx_bytes"),
        ("sent", "DtoH", "pcie_tx_bytes"),
    ):
        copied = [e for e in events if e.get("cat") == "gpu_memcpy" and name in e["name"]]
        payload = sum(event["args"]["bytes"] for event in copied)
        theirs = joined((event["ts"], event["ts"] + event["dur"]) for event in copied)
        spans = [(a["ts"], b["ts"], a["args"][way]) for a, b in pairwise(samples)]
        errors, counted = [], 0
        for start, end in theirs:
            near = [span for span in spans if start - 2e5 < span[1] and span[0] < end + 2e5]
            weights = [(last - first) * rate * 1e3 for first, last, rate in near]
            middles = [(first + last) / 2 - start for first, last, _ in near]
            middle = sum(map(float.__mul__, middles, weights)) / sum(weights)
            errors.append((middle - (end - start) / 2) / 1e3)
            counted += sum(weights)
        print(
            f"{way}: {gpu[key] / payload:.3f}× the payload in the whole job, and "
            f"{counted / payload:.3f}× around the profiler's {len(theirs)} bursts. Their middles "
            f"differ by {min(errors):+.0f} to {max(errors):+.0f} ms."
        )
    print(f"bursts in the profile: {gpu['pcie_bursts']}")


def joined(spans):
    """Join copies that are less than 0.1 s apart into bursts."""
    bursts = []
    for start, end in sorted(spans):
        if bursts and start - bursts[-1][1] < 1e5:
            start = bursts.pop()[0]
        bursts.append((start, end))
    return bursts


if __name__ == "__main__":
    if sys.argv[1:2] == ["--job"]:
        jobs = {"train": job_train, "alternate": job_alternate, "copy": job_copy}
        jobs[sys.argv[2]](*sys.argv[3:])
    else:
        with tempfile.TemporaryDirectory() as temporary:
            copies(Path(sys.argv[1] if sys.argv[1:] else temporary))
        cost()
