"""`nvlinkmon.api`, in a process of its own that loads the doubles."""

import json
import re
import textwrap
import time

import pytest

from nvlinkmon import api
from nvlinkmon.tools.run.marks import MarkReader, MarkWriter, parse_marks
from tests.e2e.profiled import flow, sending
from tests.e2e.shipped import DOCS


def python(code):
    return "python", "-W", "error", "-c", f"from nvlinkmon.api import *\n{textwrap.dedent(code)}"


def test_phases_rows_and_files(machine, tmp_path):
    m = machine("h100_switch", gpu_count=2, traffic=None)
    code = """
        import json, sys, time
        with Profile(1, trace="t.json", record="r.jsonl") as p:
            for name in ("forward", "backward", "forward"):
                time.sleep(0.3)
                with p.phase(name):
                    print(flush=True)
                    input()
        s = p.summary()
        s.save("p.json")
        loaded = [*sys.modules.keys() & ("pynvml", "cuda.bindings.driver", "numpy")]
        rows = s.rows(), s.link_rows(), s.phase_rows()
        print(json.dumps([*rows, str(s), s._repr_html_(), loaded]))
    """
    job, counters, moved = m.start(*python(code), stdin=-1, cwd=tmp_path), sending(m.gpus[1]), []
    for rate in (1e9, 10e9, 2e9):
        job.stdout.readline()
        before = sum(counter.total for counter in counters)
        time.sleep(0.3)
        flow(counters, rate, 0.3)
        moved.append(sum(counter.total for counter in counters) - before)
        time.sleep(0.3)
        print(file=job.stdin, flush=True)
    out, err = job.communicate()
    assert (job.returncode, err) == (0, "")
    [row], links, (forward, backward), text, html, loaded = json.loads(out)
    assert (row["index"], row["tx_bytes"]) == (1, pytest.approx(sum(moved), rel=0.01))
    assert (len(links), links[4]["link"], loaded) == (18, 4, [])
    assert (forward["phase"], forward["count"]) == ("forward", 2)
    assert forward["tx_bytes"] == pytest.approx(moved[0] + moved[2], rel=0.01)
    assert backward["tx_bytes"] == pytest.approx(moved[1], rel=0.01)
    assert ("backward" in text, "<td>backward</td>" in html) == (True, True)
    assert (tmp_path / "t.json").read_text().count('"ph": "X"') == 3
    replayed = m.run("nvlinkmon", "summary", "r.jsonl", "-f", "json", cwd=tmp_path).stdout
    assert json.loads(replayed)["phases"] == json.loads((tmp_path / "p.json").read_text())["phases"]


def test_sampling_goes_on_while_the_job_holds_the_gil(machine):
    m = machine("h100_switch", gpu_count=1)
    code = """
        import ctypes
        with Profile() as p:
            ctypes.PyDLL(None).sleep(2)
        print(p.summary().gpus[0].resolution_seconds, "libcuda" in open("/proc/self/maps").read())
    """
    resolution, has_cuda = m.run(*python(code)).stdout.split()
    assert (float(resolution) < 0.5, has_cuda) == (True, "False")


def test_the_block_runs_without_a_driver(machine):
    code = """
        with Profile() as p, p.phase("work"):
            print("ran")
        try:
            p.summary()
        except UnavailableError as error:
            print(error)
    """
    done = machine("h100_switch", driver_installed=False).run(*python(code))
    assert (done.stdout.startswith("ran\nthe NVIDIA driver's library"), done.stderr) == (True, "")


def test_an_error_in_the_block_passes_and_leaves_a_summary_and_no_process(machine):
    code = """
        import os
        descriptors = os.listdir("/proc/self/fd")
        try:
            with Profile() as p, p.phase("doomed"):
                raise KeyError
        except KeyError:
            children = open(f"/proc/self/task/{os.getpid()}/children").read()
            print(p.summary().phases[0].name, repr(children))
        print(os.listdir("/proc/self/fd") == descriptors)
    """
    assert machine("h100_switch", gpu_count=1).run(*python(code)).stdout == "doomed ''\nTrue\n"


def test_a_forked_child_and_a_signal_handler_meet_no_surprise(machine):
    code = """
        import os, signal, sys, time
        with Profile() as p:
            if not (child := os.fork()):
                sys.exit()
            os.waitpid(child, 0)
        print(len(p.summary().gpus), flush=True)

        def too_late(*_):
            raise TimeoutError
        signal.signal(signal.SIGALRM, too_late)
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        try:
            with Profile():
                print("ran")
        except TimeoutError:
            print("timed out")
    """
    done = machine("h100_switch", gpu_count=1).run(*python(code))
    assert done.stdout == "1\ntimed out\n", done.stderr


def test_the_manuals_example_runs(machine, tmp_path):
    [example] = re.findall(r"(?s)```python\n(.*?)```", (DOCS / "reference/profile.md").read_text())
    stand_ins = """
        import sys
        from unittest.mock import MagicMock
        sys.modules["pandas"] = sys.modules["torch"] = model = MagicMock()
        batches = range(3)
    """
    code = textwrap.dedent(stand_ins) + example
    done = machine("h100_switch", gpu_count=1).run(*python(code), cwd=tmp_path)
    assert re.search(r"backward +3 ", done.stdout), done.stderr


@pytest.mark.parametrize(
    "arguments",
    [{"gpus": "cuda:0"}, {"gpus": []}, {"interval": 0}, {"interval": "1s"}, {"merge": "t.json"}],
)
def test_wrong_arguments(arguments):
    with pytest.raises(api.UsageError):
        api.Profile(**arguments)


def test_there_is_no_summary_before_the_end():
    profile = api.Profile()
    with profile.phase("ignored"), pytest.raises(api.UsageError, match="after the with block"):
        profile.summary()


def test_the_exported_names_are_documented():
    assert all(getattr(api, name).__doc__ for name in api.__all__)
    assert {"Profile", "Summary", "NvlinkmonError"} <= set(api.__all__)


def test_a_full_pipe_loses_whole_phases_and_never_blocks():
    writer, name = MarkWriter(), "\N{ROCKET}" * 200
    sent = 0
    while writer.enter(name):
        sent += 1
    for _ in range(sent):
        writer.leave(name)
    reader = MarkReader(writer.reading_end.fileno())
    marks = reader.read() + parse_marks(b"".join(writer.held))
    assert [mark.value.entered for mark in marks] == [True] * sent + [False] * sent
    assert (writer.lost, marks[0].value.name) == (1, name)
    writer.close()
