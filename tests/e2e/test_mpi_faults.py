"""Hardware that fails under MPI, and ranks that die or hang."""

import json
import os
import signal

import pytest

from tests.doubles import wait_until
from tests.e2e.bw import debug_lines, results_of
from tests.e2e.mpi import QUICK, by_ranks, complaint, is_gone, parsed, rack, rank_of, worker_of

ENDLESS = ("--mpi", *QUICK, "-i", "1000000")


def copying(cluster, *args, **options):
    job = cluster.launch(*args, **options)
    wait_until(lambda: cluster.way((0, 0), (1, 0)).copies, 100)
    return job


def test_a_failed_pair_exits_1_and_the_other_is_still_measured():
    with rack() as cluster:
        cluster.set_way((0, 0), (1, 0), writes_nothing=True)
        results = by_ranks(parsed(cluster, "--mpi", "matrix", *QUICK, status=1))
    assert "offset 0" in results[0, 1]["failure"]
    assert (results[0, 1]["verified"], results[1, 0]["verified"]) == (False, True)


def test_a_contained_error_on_another_rank_is_retested_and_debug_shows_why():
    with rack() as cluster:
        cluster.set_way((1, 0), (0, 0), error=226, error_times=1)
        done = cluster.mpirun("--mpi", *QUICK, "-s", "1", "-f", "json", "--debug")
    (result,) = results_of(done)
    assert (result["verified"], result["retested"]) == (True, True)
    lines = debug_lines(done.stderr)
    (worker,) = {pid for pid, text in lines if text.startswith("CUDA error 226 in cu")}
    (rank_0,) = {pid for pid, text in lines if "RETEST" in text}
    assert worker != rank_0
    assert any("rank 1 on node1: CUDA error 226" in text for _, text in lines)


def test_a_notice_that_never_arrives_ends_the_ping_pong():
    with rack() as cluster:
        cluster.set_way((1, 0), (0, 0), writes_nothing=True)
        done = cluster.mpirun("--mpi", "latency", "-t", "ping-pong", "-b", "8B")
    assert done.returncode == 1
    assert "a notice from rank 1 (node1 GPU 0) never reached rank 0 (node0 GPU 0)" in done.stderr


def test_a_copy_that_hangs_names_its_host():
    with rack() as cluster:
        cluster.set_way((1, 0), (0, 0), delay_us=10**9)
        done = cluster.mpirun("--mpi", *QUICK, "-s", "1", "--timeout", "5")
        assert "rank 1 on node1: no progress in 5 s" in complaint(done, 3)
        wait_until(lambda: is_gone(worker_of(cluster.nodes[1])))


def test_a_hang_does_not_hide_a_failure_in_the_same_round():
    with rack(gpus=2) as cluster:
        cluster.set_way((0, 0), (1, 1), delay_us=10**9)
        cluster.set_way((0, 1), (1, 0), corrupt_at=5)
        cluster.set_way((1, 0), (0, 1), corrupt_at=5)
        done = cluster.mpirun("--mpi", "matrix", *QUICK, "--timeout", "5", "-f", "json")
    assert (done.returncode, "no progress in 5 s" in done.stderr) == (1, True), done.stderr
    assert any(result["failure"] for result in json.loads(done.stdout)["results"])


def test_a_worker_that_dies_names_its_host():
    with rack() as cluster:
        job = copying(cluster, *ENDLESS)
        os.kill(worker_of(cluster.nodes[1]), signal.SIGKILL)
        _, stderr = job.communicate(timeout=100)
    assert job.returncode == 3
    assert "rank 1 on node1: its worker was killed by SIGKILL" in stderr


def test_the_other_ranks_end_the_job_when_rank_0_hangs():
    with rack() as cluster:
        job = copying(cluster, *ENDLESS, "--timeout", "5")
        workers = [*map(worker_of, cluster.nodes)]
        os.kill(rank_of(cluster.nodes[0]), signal.SIGSTOP)
        _, stderr = job.communicate(timeout=100)
        wait_until(lambda: all(map(is_gone, workers)))
    assert job.returncode == 3
    assert "rank 0 on node0 has not answered for 5 s" in stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("rank", [0, 1])
def test_a_signal_to_any_rank_keeps_what_had_finished(rank, number):
    with rack() as cluster:
        cluster.set_way((1, 0), (0, 0), delay_us=10**9)
        job = copying(cluster, "--mpi", "matrix", *QUICK, "-f", "json")
        wait_until(lambda: cluster.nodes[1].cuda.copy.calls > 3, 100)
        os.kill(rank_of(cluster.nodes[rank]), number)
        stdout, _ = job.communicate(timeout=100)
    document = json.loads(stdout)
    assert job.returncode == 128 + number
    assert (document["complete"], [*by_ranks(document)]) == (False, [(0, 1)])


def test_a_worker_that_dies_while_idle_is_named_when_its_turn_comes():
    with rack(3) as cluster:
        cluster.set_way((0, 0), (1, 0), delay_us=300_000)
        job = copying(cluster, "--mpi", "matrix", "--serial", *QUICK)
        os.kill(worker_of(cluster.nodes[2]), signal.SIGKILL)
        _, stderr = job.communicate(timeout=100)
    assert job.returncode == 3, stderr
    assert "rank 2 on node2: its worker was killed by SIGKILL" in stderr


@pytest.mark.parametrize("rank", [0, 1])
def test_a_gpu_that_falls_off_the_bus_midway_is_a_failure(rank):
    with rack(2, 2) as cluster:
        job = copying(cluster, *ENDLESS, ranks=1)
        cluster.nodes[rank].gpus[0].result = 15
        cluster.set_way((0, 0), (1, 0), error=719)
        _, stderr = job.communicate(timeout=100)
    assert job.returncode == 1, stderr
    assert f"rank {rank} on node{rank}: GPU 0 was lost: it has fallen off the bus" in stderr


def test_a_hosts_only_gpu_that_falls_off_the_bus_is_a_failure():
    with rack() as cluster:
        job = copying(cluster, *ENDLESS)
        cluster.nodes[1].gpus[0].result = 15
        cluster.set_way((0, 0), (1, 0), error=719)
        _, stderr = job.communicate(timeout=100)
    assert (job.returncode, "rank 1 on node1: GPU 0 was lost" in stderr) == (1, True), stderr
