"""What `nvlinkmon run` and `nvlinkmon summary` measure, on the doubles."""

import gzip
import json
import sys
import time

import pytest

from tests.e2e.profiled import ProfiledJob, codes, flow, sending


@pytest.mark.parametrize(
    ("scenario", "nvml"),
    [("h100_switch", {}), ("h100_switch", {"field_cost_us": 200}), ("a100_switch", {})],
    ids=["quick", "slow fields", "late counters"],
)
def test_a_short_jobs_totals_are_the_doubles(machine, tmp_path, scenario, nvml):
    m = machine(scenario, traffic=None, nvml=nvml)
    job = ProfiledJob(m, tmp_path)
    counters = sending(m.gpus[7])
    before = [counter.total for counter in counters]
    flow(counters, 15e9, 0.4)
    time.sleep(0.5)
    flow(counters, 15e9, 0.4)
    profile = job.finish()
    moved = [counter.total - start for counter, start in zip(counters, before, strict=True)]
    idle, *_, busy = profile["gpus"]
    assert busy["tx_bytes"] == pytest.approx(sum(moved), rel=0.01)
    assert [link["tx_bytes"] for link in busy["links"]] == pytest.approx(moved, rel=0.01)
    assert (busy["rx_bytes"], idle["tx_bytes"], idle["bursts"]) == (0, 0, 0)
    assert 2 <= busy["bursts"] <= 3
    assert busy["pcie_tx_bytes"] == (None if scenario == "a100_switch" else 0)
    if nvml:
        assert busy["resolution_seconds"] < busy["link_resolution_seconds"]
    assert (profile["kind"], profile["schema"], profile["exit_status"]) == ("profile", 1, 0)
    assert (job.out, "Resolution: NVLink" in job.err) == ("", True)


def test_real_copies_are_counted_and_are_the_jobs_own(machine, tmp_path):
    m = machine("h100_switch", gpu_count=2, traffic=None)
    copies = (sys.executable, "-m", "bwtest", "-s", "0", "-d", "1", "-b", "8", "-i", "5", "-w", "4")
    done = m.run("nvlinkmon", "run", "--save", tmp_path / "p.json", "--", *copies)
    assert (done.returncode, "GB/s" in done.stdout) == (0, True)
    sender, receiver = json.loads((tmp_path / "p.json").read_text())["gpus"]
    sent = sum(counter.copied for counter in sending(m.gpus[0]))
    assert sent > 20 * 2**23
    assert (sender["tx_bytes"], receiver["rx_bytes"]) == pytest.approx((sent, sent), rel=0.01)
    assert sender["other_processes"] == []


def test_a_fallback_to_pcie(machine, tmp_path):
    m = machine("h100_switch", gpu_count=2, traffic=None)
    job = ProfiledJob(m, tmp_path, env={"NCCL_P2P_DISABLE": "1"})
    flow([m.gpus[0].pcie.tx, m.gpus[1].pcie.rx], 20e9, 0.5)
    profile = job.finish()
    assert profile["gpus"][0]["pcie_tx_bytes"] == pytest.approx(m.gpus[0].pcie.tx.total, rel=0.05)
    assert codes(profile) == ["pcie_fallback"]
    assert "NCCL_P2P_DISABLE=1" in job.err


def test_what_happens_in_a_jobs_last_moment_is_seen(machine, tmp_path):
    m = machine("h100_switch", traffic=None)
    job = ProfiledJob(m, tmp_path)
    m.gpus[3].links[7].errors.crc += 50
    m.gpus[4].links[2].state = "inactive"
    m.gpus[5].temperature, m.gpus[5].clock_reasons = 91, 0x20
    m.gpus[6].raise_xid(31)
    profile = job.finish()
    named = {(f["ends"][0]["gpu"], f["ends"][0]["link"]) for f in profile["findings"]}
    assert named == {(3, 7), (4, 2), (5, None)}
    assert {finding["severity"] for finding in profile["findings"]} == {"warn"}
    assert ("91 C" in job.err, "Xid 31" in job.err) == (True, True)


def test_another_process_on_a_gpu(machine, tmp_path):
    m = machine("h100_switch", gpu_count=2, traffic=None)
    other = m.start("sleep", "100")
    job = ProfiledJob(m, tmp_path)
    m.gpus[1].processes = {other.pid: 2**30}
    assert [gpu["other_processes"] for gpu in job.finish()["gpus"]] == [[], [other.pid]]
    assert f"GPU 1: shared with other processes ({other.pid})" in job.err


@pytest.mark.parametrize(
    ("options", "watched"), [((), [1, 2]), (("-g", "3"), [3]), (("-g", "all"), [0, 1, 2, 3])]
)
def test_the_gpus_that_the_job_can_see_are_watched(machine, tmp_path, options, watched):
    m = machine("h100_switch", gpu_count=4)
    job = ProfiledJob(m, tmp_path, *options, env={"CUDA_VISIBLE_DEVICES": f"2,{m.gpus[1].uuid}"})
    assert [gpu["index"] for gpu in job.finish()["gpus"]] == watched


def test_a_gpu_without_nvlink(one_gpu, tmp_path):
    job = ProfiledJob(one_gpu, tmp_path)
    time.sleep(0.5)
    [gpu] = job.finish()["gpus"]
    assert (gpu["links_up"], gpu["tx_bytes"], gpu["bursts"]) == (0, None, None)
    assert gpu["pcie_rx_bytes"] >= 0
    assert gpu["max_celsius"] > 0
    assert "no NVLink is active" in job.err


def test_a_recording_gives_the_same_summary_and_trace(machine, tmp_path):
    m = machine("h100_switch", gpu_count=2, nvml={"field_cost_us": 200})
    recording, traces = tmp_path / "job.jsonl", (tmp_path / "a.json", tmp_path / "b.json")
    job = ProfiledJob(m, tmp_path, "--record", recording, "--trace", traces[0])
    flow(sending(m.gpus[0]), 10e9, 0.3)
    profile = job.finish()
    packed = gzip.compress(recording.read_bytes())
    arguments = ("summary", "-", "-f", "json", "--trace", traces[1])
    done = m.run("nvlinkmon", *arguments, input=packed, text=False)
    assert (done.returncode, done.stderr) == (0, b"")
    assert json.loads(done.stdout) == profile | {"source": "replay"}
    assert traces[0].read_text() == traces[1].read_text()
    assert "GPU 1 PCIe GB/s" in {
        e["name"] for e in json.loads(traces[0].read_text())["traceEvents"]
    }
    one = m.run("nvlinkmon", "summary", recording, "-g", "1").stdout
    assert ("  1  NVLink" in one, "  0  NVLink" in one) == (True, False)
    assert m.run("nvlinkmon", "health", "--replay", recording).returncode in (0, 3)


WRITES_A_TRACE = """
import json, sys, time
event = {"ph": "X", "name": "step", "pid": 1, "tid": 1, "ts": time.time() * 1e6, "dur": 1000}
json.dump({"traceEvents": [event | json.loads(sys.argv[2])]}, open(sys.argv[1], "w"))
"""


@pytest.mark.parametrize(
    ("written", "merge", "event", "names", "warning"),
    [
        ("torch.json", ["--merge", "torch.json"], {}, {"step", "process_name"}, ""),
        ("out.json", [], {}, {"step", "process_name"}, ""),
        ("other.json", ["--merge", "torch.json"], {}, {"process_name"}, "only our tracks"),
        ("out.json", [], {"ts": 5}, {"step"}, "another time"),
    ],
)
def test_a_trace_that_the_job_wrote_is_merged_and_never_lost(
    machine, tmp_path, written, merge, event, names, warning
):
    m = machine("h100_switch", gpu_count=1)
    command = (sys.executable, "-c", WRITES_A_TRACE, written, json.dumps(event))
    done = m.run("nvlinkmon", "run", "--trace", "out.json", *merge, *command, cwd=tmp_path)
    events = json.loads((tmp_path / "out.json").read_text())["traceEvents"]
    assert {event["name"] for event in events if event["ph"] != "C"} == names
    assert (done.returncode, "warning" in done.stderr) == (0, bool(warning))
    assert warning in done.stderr


def test_files_may_be_pipes(machine):
    m = machine("h100_switch", gpu_count=1)
    traced = m.run("nvlinkmon", "run", "--trace", "/dev/stdout", "true")
    assert json.loads(traced.stdout)["traceEvents"]
    recording = m.run("nvlinkmon", "run", "--record", "/dev/stdout", "true").stdout
    assert "`true` ran" in m.run("nvlinkmon", "summary", "-", input=recording).stdout
    header, _, *rest = recording.splitlines(keepends=True)
    done = m.run("nvlinkmon", "summary", "-", input="".join([header, *rest]))
    assert (done.returncode, "describes no GPU" in done.stderr) == (2, True)


def test_the_demo_is_marked(machine):
    done = machine("h100_switch", driver_installed=False).run("nvlinkmon", "run", "--demo", "true")
    assert (done.returncode, "[demo] `true` ran" in done.stderr) == (0, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "Missing argument"),
        (["run", "-i", "5", "true"], "from 1ms to 1s"),
        (["run", "--merge", "a", "true"], "--merge needs --trace"),
        (["run", "--save", "a", "--record", "a", "true"], "name the same file"),
        (["summary", "absent.jsonl"], "cannot read the recording"),
        (["summary", __file__], "--record"),
        (["summary", __file__, "--trace", __file__], "is an input"),
    ],
)
def test_wrong_input(machine, tmp_path, arguments, words):
    done = machine("h100_switch", gpu_count=1).run("nvlinkmon", *arguments, cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
