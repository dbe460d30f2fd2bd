import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from nvlinkmon.common.errors import HardwareError
from nvlinkmon.common.workers import Died, Returned, Worker, WorkerPool
from tests.doubles import wait_until
from tests.unit.nvlinkmon.common import jobs

WAIT = 60


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def test_messages_go_both_ways_and_the_answer_comes_last():
    with closing(Worker(jobs.double, 2)) as worker:
        assert worker.receive(WAIT) == 4
        assert worker.receive() is None
        worker.send(5)
        assert worker.receive(WAIT) == Returned(10)
        assert worker.ended
        assert worker.receive(WAIT) is None


@pytest.mark.parametrize(
    ("kind", "error", "text"),
    [("hardware", HardwareError, "wrong data"), ("bug", RuntimeError, "KeyError: 'oops'")],
)
def test_an_exception_is_handed_over(kind, error, text):
    with closing(Worker(jobs.fail, kind)) as worker:
        raised = worker.receive(WAIT).error
    assert type(raised) is error
    assert text in str(raised)


def test_a_death_is_explained():
    with closing(Worker(jobs.fail, "death")) as worker:
        assert worker.receive(WAIT) == Died("was killed by SIGKILL (last words)")
        worker.send("nobody listens")


def test_a_hung_worker_stalls_no_other_and_is_ended():
    pool = WorkerPool()
    try:
        hung, other = pool.start(jobs.hang, None), pool.start(jobs.double, 1)
        assert hung.receive(WAIT) == "started"
        assert [worker for worker, _ in pool.receive(WAIT)] == [other]
        assert hung.receive(0.1) is None
    finally:
        pool.close(WAIT)
    wait_until(lambda: not running(hung.pid))


def test_a_signal_to_the_whole_job_is_left_to_the_parent():
    with closing(Worker(jobs.double, 1)) as worker:
        os.kill(worker.pid, signal.SIGTERM)  # while its interpreter starts
        assert worker.receive(WAIT) == 2
        os.kill(worker.pid, signal.SIGTERM)
        os.kill(worker.pid, signal.SIGINT)
        os.kill(worker.pid, signal.SIGHUP)
        worker.send(3)
        assert worker.receive(WAIT) == Returned(6)


def test_a_worker_dies_with_its_parent():
    script = (
        "import os; from nvlinkmon.common.workers import Worker\n"
        "from tests.unit.nvlinkmon.common.jobs import hang\n"
        "worker = Worker(hang, None); worker.receive(60)\n"
        "print(worker.pid, flush=True); os._exit(0)"
    )
    pid = int(subprocess.check_output([sys.executable, "-c", script], timeout=WAIT))
    wait_until(lambda: not running(pid))
