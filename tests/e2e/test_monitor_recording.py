"""--record and --replay."""

import gzip
import json
import signal

import pytest

from tests.doubles import Machine
from tests.e2e.daemon import LISTEN, Daemon, Metrics
from tests.e2e.ops import after_samples


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A recording with a little of everything, and the lines that were written live."""
    path = tmp_path_factory.mktemp("case") / "case.jsonl"
    with Machine("blackwell", gpu_count=3) as m:
        daemon = Daemon(m, "-i", "0.1", "--record", path, "--workloads")
        daemon.sample()
        m.gpus[0].links[7].state = "inactive"
        m.gpus[1].raise_xid(149)
        m.gpus[1].links[0].tx.total = 0
        daemon.event("link_down")
        daemon.event("xid")
        daemon.process.send_signal(signal.SIGUSR1)
        daemon.event("driver_released")
        daemon.process.send_signal(signal.SIGUSR2)
        daemon.sample()
        m.gpus[2].result = 15
        daemon.event("gpu_lost")
        daemon.sample(15)
        assert daemon.stop() == 0
    return path, [json.loads(line) | {"source": "replay"} for line in daemon.out]


@pytest.fixture
def bare(machine):
    return machine("h100_switch", driver_installed=False)


def replayed(host, path, *arguments):
    done = host.run("nvlinkmon", "--replay", path, "-f", "json", *arguments)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def test_a_replay_gives_the_same_lines_without_a_driver(bare, case):
    assert replayed(bare, case[0])[0] == case[1]


def test_a_recording_may_be_in_gzip_and_on_stdin(bare, case, tmp_path):
    packed = tmp_path / "case.jsonl.gz"
    packed.write_bytes(gzip.compress(case[0].read_bytes()))
    assert replayed(bare, packed)[0] == case[1]
    plain = bare.run("nvlinkmon", "health", "--replay", case[0])
    piped = bare.run("nvlinkmon", "health", "--replay", "-", input=case[0].read_text())
    with packed.open("rb") as stdin:
        unpacked = bare.run("nvlinkmon", "health", "--replay", "-", stdin=stdin)
    for done in (piped, unpacked):
        assert (done.returncode, done.stdout) == (1, plain.stdout)


def test_a_signal_and_the_end_of_a_replay_write_the_last_part_of_a_log_interval(machine, tmp_path):
    m, path = machine("h100_switch", gpu_count=1), tmp_path / "r.jsonl"
    hourly = ("--log-interval", "1h")
    daemon = Daemon(m, "-i", "0.05", *hourly, "--record", path)
    after_samples(m.gpus[0], 8)
    assert daemon.stop() == 0
    [sample] = daemon.documents("sample")
    rate = sample["gpus"][0]["links"][0]["tx_bytes_per_second"]
    assert rate == pytest.approx(m.gpus[0].links[0].tx.rate, rel=0.2)
    assert replayed(m, path, *hourly)[0] == [sample | {"source": "replay"}]


def test_a_replay_reaches_the_other_outputs(bare, case, tmp_path):
    done = bare.run("nvlinkmon", "--replay", case[0], "-g", "0", "--textfile", tmp_path / "a.prom")
    assert all(" [replay] " in line for line in done.stdout.splitlines())
    assert "gpu=1" not in done.stdout
    metrics = Metrics((tmp_path / "a.prom").read_text())
    assert metrics.value("nvlink_link_up", link=7) == 0
    assert metrics.all("nvlinkmon_build_info", source="replay")


def test_a_listening_replay_keeps_the_recordings_pace(bare, tmp_path):
    path = tmp_path / "slow.jsonl"
    bare.run("nvlinkmon", "--demo", "-qn", "2", "-i", "0.05", "--record", path)
    *lines, last = path.read_text().splitlines()
    later = json.loads(last)
    later["time"] += 50
    path.write_text("\n".join([*lines, json.dumps(later)]))
    daemon = Daemon(bare, "--replay", path, *LISTEN)
    metrics = daemon.scrape_until(lambda m: m.value("nvlinkmon_samples_total") == 2)
    assert metrics.all("nvlinkmon_build_info", source="demo")
    assert daemon.stop() == 0


def test_a_cut_recording_plays_up_to_the_cut_and_can_be_appended_to(bare, machine, case, tmp_path):
    path, data = tmp_path / "cut.jsonl", case[0].read_bytes()
    path.write_bytes(data[: data.rindex(b"\n", 0, len(data) * 3 // 4) + 30])
    lines, stderr = replayed(bare, path)
    assert "cut off" in stderr
    assert 3 < len(lines) < len(case[1])
    assert lines == case[1][: len(lines)]
    machine("blackwell", gpu_count=3).run("nvlinkmon", "--once", "-i", "0.1", "--record", path)
    longer = replayed(bare, path)[0]
    assert longer[: len(lines)] == lines
    assert [line["kind"] for line in longer[len(lines) :]].count("sample") == 1


def test_another_file_is_never_recorded_into(bare, tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("mine\n")
    assert bare.run("nvlinkmon", "--demo", "--once", "--record", path).returncode == 2
    assert path.read_text() == "mine\n"


def test_a_wrong_file_is_exit_2_and_one_line(bare, tmp_path):
    (tmp_path / "r").write_text('{"schema":1,"kind":"sample"}\n')
    done = bare.run("nvlinkmon", "--replay", tmp_path / "r")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "not a recording" in done.stderr


def test_a_rotated_recording_stands_alone_and_knows_of_a_gpu_that_was_lost_before(
    machine, tmp_path
):
    m, path = machine("h100_switch", gpu_count=2), tmp_path / "r.jsonl"
    daemon = Daemon(m, "-i", "0.1", "--record", path)
    daemon.sample()
    m.gpus[1].result = 15
    daemon.event("gpu_lost")
    daemon.sample(5)
    path.rename(tmp_path / "r.jsonl.1")
    daemon.sample(20)  # past the next reading of the errors
    daemon.stop()
    last = replayed(m, path)[0][-1]
    live = json.loads(daemon.out[-1])
    assert (last["time"], last["gpus"][0]) == (live["time"], live["gpus"][0])
    assert [gpu["up"] for gpu in last["gpus"]] == [True, False]
    assert m.run("nvlinkmon", "health", "--replay", path).returncode == 1


def test_a_recording_that_is_rotated_while_there_is_no_driver_is_still_one(machine, tmp_path):
    m, path = machine("h100_switch", gpu_count=1, nvml={"init_result": 9}), tmp_path / "r.jsonl"
    daemon = Daemon(m, "-i", "0.1", "--record", path, *LISTEN)
    daemon.wait(lambda: path.exists() and "driver_down" in path.read_text())
    path.rename(tmp_path / "r.jsonl.1")
    daemon.process.send_signal(signal.SIGUSR1)
    daemon.wait(lambda: path.exists() and path.read_text())
    m.nvml.init_result = 0
    daemon.process.send_signal(signal.SIGUSR2)
    daemon.sample()
    daemon.stop()
    assert replayed(m, path)[0][-1]["kind"] == "sample"


def test_runs_of_different_gpus_in_one_file_lose_none(machine, tmp_path):
    m, path = machine("h100_switch", gpu_count=2), tmp_path / "r.jsonl"
    for gpu in "01":
        m.run("nvlinkmon", "--once", "-i", "0.1", "-g", gpu, "--record", path)
    assert m.run("nvlinkmon", "health", "--replay", path).returncode == 0


def test_a_replay_shows_the_loss_of_a_chosen_gpu_that_is_no_longer_listed(machine, tmp_path):
    m, path = machine("h100_switch", gpu_count=2), tmp_path / "r.jsonl"
    daemon = Daemon(m, "-i", "0.1", "--record", path)
    daemon.sample()
    daemon.process.send_signal(signal.SIGUSR1)
    daemon.event("driver_released")
    m.gpu_count = 1
    daemon.process.send_signal(signal.SIGUSR2)
    daemon.event("gpu_lost")
    daemon.sample()
    daemon.stop()
    assert [gpu["up"] for gpu in replayed(m, path, "-g", "1")[0][-1]["gpus"]] == [False]
