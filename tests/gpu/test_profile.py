"""A profile of real copies over PCIe. Run with -s to see the figures."""

import json
import sys

import pytest

IN_PHASES = """
import json, time
from cuda.bindings import driver as cuda
from nvlinkmon.api import Profile

cuda.cuInit(0)
cuda.cuCtxSetCurrent(cuda.cuDevicePrimaryCtxRetain(0)[1])
size = 2**30
(_, host), (_, device) = cuda.cuMemAllocHost(size), cuda.cuMemAlloc(size)
with Profile() as whole:
    with whole.phase("up"):
        for _ in range(50):
            cuda.cuMemcpyHtoD(device, host, size)
    with whole.phase("idle"):
        time.sleep(1)
    with whole.phase("down"):
        for _ in range(50):
            cuda.cuMemcpyDtoH(host, device, size)
with Profile() as brief:
    cuda.cuMemcpyHtoD(device, host, size)
print(json.dumps([whole.summary().as_dict(), brief.summary().as_dict()]))
"""


def test_phases_and_a_brief_block_have_their_bytes(real_gpu):
    done = real_gpu.run("python", "-c", IN_PHASES)
    assert done.returncode == 0, done.stderr
    whole, brief = json.loads(done.stdout)
    up, idle, down = (phase["gpus"][0] for phase in whole["phases"])
    ratios = {
        "up": up["pcie_rx_bytes"] / (50 * 2**30),
        "down": down["pcie_tx_bytes"] / (50 * 2**30),
        "brief": brief["gpus"][0]["pcie_rx_bytes"] / 2**30,
    }
    print(ratios)
    assert all(1 < ratio < 1.2 for ratio in ratios.values()), ratios
    assert idle["pcie_rx_bytes"] < 0.02 * up["pcie_rx_bytes"]
    assert whole["gpus"][0]["pcie_bursts"] == 2


@pytest.mark.parametrize("shared", [False, True])
def test_the_jobs_own_processes_are_told_from_others(real_gpu, tmp_path, shared):
    holds_the_gpu = (
        "from cuda.bindings import driver as cuda; import sys, time; cuda.cuInit(0); "
        "cuda.cuDevicePrimaryCtxRetain(0); print(flush=True); time.sleep(float(sys.argv[1]))"
    )
    others = [real_gpu.start("python", "-c", holds_the_gpu, 60)] if shared else []
    for other in others:
        other.stdout.readline()
    job = ("sh", "-c", '"$@"; true', "sh", sys.executable, "-c", holds_the_gpu, 2.5)
    real_gpu.run("nvlinkmon", "run", "--save", tmp_path / "p.json", *job, check=True)
    [gpu] = json.loads((tmp_path / "p.json").read_text())["gpus"]
    assert gpu["other_processes"] == [other.pid for other in others]
