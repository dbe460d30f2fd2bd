"""Counter tracks, alone and on the clock of PyTorch's profiler."""

import gzip
import json
from contextlib import closing
from itertools import pairwise

import pytest

from nvlinkmon.common.errors import UsageError
from nvlinkmon.profile import trace as trace_module
from nvlinkmon.profile.torch_trace import TorchTrace
from nvlinkmon.profile.trace import Trace
from tests.unit.made_machines import switched
from tests.unit.nvlinkmon.profile.made_job import BOOT, START, MadeJob, bursts, waves

JOB = MadeJob(30, switched(1), bursts((2, 3, 100e9), (20, 20.5, 200e9)), phases=[('a"b', 2, 3)])
TRACK = "GPU 0 NVLink GB/s"


def written(path, merge=None, job=JOB):
    with closing(Trace(path, "nvml")) as trace:
        job.profile(trace=trace)
        trace.check_overlap(merge)
        problems = trace.write(merge)
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data), problems


def track(trace, name=TRACK):
    """Each sample's time in seconds of the job, and the GB/s sent."""
    base = trace.get("baseTimeNanoseconds", 0) / 1e9 - BOOT - START
    events = [event for event in trace["traceEvents"] if event["name"] == name]
    return [(base + event["ts"] / 1e6, event["args"]["sent"]) for event in events]


def torch_file(path, base, second=20):
    copy = {"ph": "X", "name": "Memcpy", "pid": 0, "tid": 7, "dur": 500_000}
    copy["ts"] = (BOOT + START + second - base) * 1e6
    keys = {"baseTimeNanoseconds": base * 10**9} if base else {}
    data = json.dumps({"schemaVersion": 1, "traceEvents": [copy], "traceName": "t"} | keys).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return copy


@pytest.mark.parametrize("name", ["t.json", "t.json.gz"])
def test_the_area_under_a_track_is_the_bytes(tmp_path, name):
    trace, problems = written(tmp_path / name)
    samples = track(trace)
    area = sum(rate * (end - start) for (start, rate), (end, _) in pairwise(samples))
    assert (area, problems) == (pytest.approx(200, rel=1e-3), [])
    assert (samples[0][0], samples[-1][0]) == pytest.approx((0, 30), abs=1e-3)
    assert len(samples) < 20
    [phase] = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    assert (phase["name"], phase["dur"]) == ('a"b', 1_000_000)
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize(("name", "base"), [("t.json", 1_783_000_000), ("t.json.gz", 0)])
def test_a_burst_lines_up_with_the_profilers_copy(tmp_path, name, base):
    copy = torch_file(tmp_path / name, base)
    trace, _ = written(tmp_path / "merged.json", TorchTrace.read(tmp_path / name))
    assert (trace["traceEvents"][0], trace["traceName"]) == (copy, "t")
    samples = track(trace)
    assert next(time for time, rate in samples if rate) == pytest.approx(20, abs=0.01)
    assert (samples[0][0], samples[-1][0]) == pytest.approx((19, 21.5), abs=1e-3)
    again, _ = written(tmp_path / "again.json", TorchTrace.read(tmp_path / "merged.json"))
    assert again == trace


def test_a_trace_of_another_time_is_refused(tmp_path):
    torch_file(tmp_path / "old.json", 1_783_000_000, second=-60)
    with pytest.raises(UsageError, match="another time"):
        written(tmp_path / "merged.json", TorchTrace.read(tmp_path / "old.json"))


@pytest.mark.parametrize(
    "text", ["", "[]", "{}", '{"traceEvents": []}', '{"traceEvents": [3]}', '{"traceEvents": [{"ts']
)
@pytest.mark.parametrize("name", ["t.json", "t.json.gz"])
def test_what_is_no_trace_is_refused(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(UsageError, match="export_chrome_trace"):
        TorchTrace.read(tmp_path / name)


def test_a_trace_stops_at_its_limit_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(trace_module, "MOST_EVENTS", 100)
    job = MadeJob(60, switched(1), waves(0.3, 0.1, 100e9))
    trace, [problem] = written(tmp_path / "t.json", job=job)
    assert f"ends after {track(trace)[-1][0]:.0f} s" in problem
    assert track(trace)[-1][0] < 20
