import gzip
import json
import os
import re
import socket
import tarfile

import pytest

from tests.doubles import Machine
from tests.e2e.memory import Server
from tests.e2e.ops import document, refusal

XID = "NVRM: Xid (PCI:0000:1a:00): 74, pid=1, NVLink: fatal error"
CLUSTER = "7d00c1e4-52a6-4b0f-9a31-00e8f2b6c905"


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "kernel"
    path.write_text(f"6,1,1000000,-;usb 1-1: a private device\n3,2,2500000,-;{XID}\n")
    return path


@pytest.fixture
def bundle(tmp_path, log):
    """Runs the command, and gives the archive's files by name."""

    def run(m, *args, env=None):
        options = ("-t", 1, "--kernel-log", log, "-o", tmp_path / "b.tar.gz")
        options += ("--fabric-log", tmp_path / "fabricmanager.log")
        result = m.run("nvlinkmon", "bundle", *options, *args, env=env)
        assert result.returncode == 0, result.stderr
        with tarfile.open(tmp_path / "b.tar.gz") as archive:
            assert {(member.uid, member.uname, member.gname) for member in archive} == {(0, "", "")}
            return {
                member.name.partition("/")[2]: archive.extractfile(member).read().decode()
                for member in archive
            }

    return run


@pytest.fixture
def programs(tmp_path):
    """Puts shell scripts in place of nvidia-smi and journalctl, and gives their environment."""

    def install(script):
        (folder := tmp_path / "bin").mkdir(exist_ok=True)
        for name in ("nvidia-smi", "journalctl"):
            (folder / name).write_text(f"#!/bin/sh\n{script}\n")
            (folder / name).chmod(0o755)
        return {"PATH": f"{folder}:{os.environ['PATH']}"}

    return install


def missing(files):
    return {gap["what"]: gap["reason"] for gap in json.loads(files["manifest.json"])["missing"]}


def replay(m, tmp_path, files, command, code=0):
    path = tmp_path / "recording.jsonl"
    path.write_text(files["recording.jsonl"])
    return document(m.run("nvlinkmon", command, "-f", "json", "--replay", path), code)


def test_it_holds_the_evidence(machine, bundle, programs, tmp_path):
    m = machine("h100_switch", gpu_count=2)
    m.gpus[1].links[7].state = "inactive"
    m.gpus[0].links[2].errors.crc = 41
    results = [tmp_path / "r.json", tmp_path / "older/r.json"]
    for path in results:
        path.parent.mkdir(exist_ok=True)
        path.write_text(str(path))
    m.gpus[1].inforom = ""
    for name in ("fabricmanager.log", "nvlsm.log"):
        (tmp_path / name).write_text(f"this is {name}\n")
    files = bundle(m, *results, env=programs('echo "$*"'))
    assert "FAIL link_down" in files["health.txt"]
    assert "serial 1650000000001" in files["topology.txt"]
    assert json.loads(files["counters.json"])["gpus"][0]["links"][2]["errors"]["crc"] == 41
    assert "580.178.04" in files["doctor.txt"]
    assert files["kernel.log"] == f"[    2.500000] {XID}\n"
    assert [files["files/r.json"], files["files/2-r.json"]] == list(map(str, results))
    assert files["nvidia-smi.query.txt"] == "-q\n"
    assert "-u nvidia-fabricmanager" in files["fabricmanager.journal.txt"]
    assert all(files[name] == f"this is {name}\n" for name in ("fabricmanager.log", "nvlsm.log"))
    assert json.loads(files["parts.json"])["gpus"][1] == {
        "index": 1,
        "uuid": m.gpus[1].uuid,
        "name": "NVIDIA H100 80GB HBM3",
        "pci_bus_id": "00000000:2A:00.0",
        "serial": "1650000000001",
        "part_number": "692-2G520-0200-000",
        "module_id": 6,
        "vbios": "96.00.74.00.01",
        "inforom": None,
    }
    assert [*missing(files)] == ["status and events"]
    unlisted = {name for name in files if name not in files["README.txt"] and "/" not in name}
    assert unlisted == {"README.txt", "manifest.json"}


def test_it_holds_what_only_the_service_remembers(machine, bundle, tmp_path):
    m = machine("h100_switch", gpu_count=2, traffic=None)
    server = Server(m, tmp_path / "state")
    (tmp_path / "config").write_text("thresholds: {errors-warn-count: 7}")
    server.start("--config", tmp_path / "config")
    server.fail_and_mend()
    events = server.events()
    del m.env["NVLINKMON_STATE_DIR"]

    files = bundle(m, "--state-dir", server.folder)
    assert files["status.txt"].startswith("GPU 1 link 7: FAIL link_down")
    assert "FAIL link_down" in files["health.txt"]
    assert "The service's thresholds apply: errors-warn-count 7." in files["health.txt"]
    assert [*map(json.loads, files["events.jsonl"].splitlines())][: len(events)] == events
    assert "link_down" in {event["event"] for event in events}

    server.daemon.stop()
    m.nvml.init_result = 9
    files = bundle(m, "--state-dir", server.folder, "--redact")
    assert json.loads(files["status.json"])["verdict"] == "fail"
    assert "GPU 1 link 7" in files["events.txt"]
    assert not any(m.gpus[1].uuid in text for text in files.values())
    refused = m.run(
        "nvlinkmon", "bundle", "--state-dir", server.folder, "-o", server.folder / "memory.db"
    )
    assert "in use" in refusal(refused)


@pytest.mark.parametrize(
    ("script", "kept", "reason"),
    [
        ("echo 'GPU is lost'; exit 15", "GPU is lost\n", "ended with status 15"),
        ("printf 'whole\\nhalf'; exec sleep 600", "whole\n", "did not end in 4 s"),
        ("exec yes 123456", "123456\n" * (2**22 // 7), "printed over 4 MiB"),
        ("", None, "printed nothing"),
    ],
    ids=["fails", "hangs", "floods", "is silent"],
)
def test_a_program_that_goes_wrong_keeps_its_lines_and_is_listed(
    machine, bundle, programs, script, kept, reason
):
    files = bundle(machine("captured_h100"), "--timeout", 4, env=programs(script))
    assert files.get("nvidia-smi.query.txt") == kept
    what = "a part of nvidia-smi.query.txt" if kept else "nvidia-smi.query.txt"
    assert missing(files)[what] == f"`nvidia-smi -q` {reason}."


def test_other_programs_names_are_redacted_too(machine, bundle, programs, tmp_path):
    names = ("1821999000222", "QR47X90", "3ba54f661add0c35", "e09d7303003f3bf8", CLUSTER, "tray12")
    labels = ("Serial Number  :", "Chassis Serial Number  :", "GPU PDI  :", "GPU Fabric GUID  :")
    query = "\n".join(map(" ".join, zip(labels, names, strict=False)))
    line = f"Dec 25 10:00:00 tray12 nv-fabricmanager[29]: {' '.join(names)}\n"
    (tmp_path / "fabricmanager.log").write_text(line)
    files = bundle(machine("captured_h100"), "--redact", env=programs(f"echo '{query}'"))
    assert [name for name in names if name in "".join(files.values())] == []
    guid = files["nvidia-smi.query.txt"].split()[-1]
    assert guid in files["fabricmanager.log"].split()


def test_redaction_leaves_no_name_and_the_recording_still_replays(machine, bundle, tmp_path, log):
    m = machine("blackwell", gpu_count=3)
    m.gpus[1].links[7].state = "inactive"
    real = document(m.run("nvlinkmon", "topo", "-f", "json"))["gpus"]
    host, uuid = socket.gethostname(), real[1]["uuid"]
    log.write_text(
        f"Dec 25 10:00:00 rack9n4 kernel: NVRM: GPU at PCI:0000:2a:00: {uuid}\n"
        "Dec 25 10:00:00 rack9n4 kernel: NVRM: GPU Board Serial Number: 1321999000111\n"
    )
    given = tmp_path / f"{host}-{uuid}.json"
    facts = {"host": "peer17.corp.example", "serial": "1659999999999", "uuid": uuid}
    given.write_text(json.dumps(facts | {"command": f"nvlink-bw -s {uuid[:12]} # login2"}))

    files = bundle(m, "-g", "0,1", "--redact-host", "login2", given)

    everything = gzip.decompress((tmp_path / "b.tar.gz").read_bytes()).decode().lower()
    names = [host, "rack9n4", "peer17", "corp.example", "login2", "1321999000111", CLUSTER[:8]]
    names += ["1659999999999", *(gpu["serial"] for gpu in real), *(g["uuid"][4:12] for g in real)]
    words = set(re.findall(r"\w+", everything))
    assert [name for name in names if name in words or (len(name) > 7 and name in everything)] == []
    shown = json.loads(files["topology.json"])
    stand_in = shown["gpus"][1]["uuid"]
    copy = json.loads(files[f"files/{shown['host']}-{stand_in}.json"])
    assert (copy["uuid"], copy["command"].split()[2]) == (stand_in, stand_in[:12])
    assert stand_in in files["kernel.log"]
    assert replay(m, tmp_path, files, "topo")["gpus"] == shown["gpus"]
    (finding,) = replay(m, tmp_path, files, "health", code=1)["findings"]
    assert finding["message"] == json.loads(files["health.json"])["findings"][0]["message"]
    assert finding["ends"][0]["uuid"] == stand_in


def test_without_a_driver_or_a_kernel_log_the_gaps_are_noted(machine, bundle, log):
    log.unlink()
    files = bundle(machine("h100_switch", driver_installed=False), env={"PATH": str(log.parent)})
    assert "cannot run nvidia-smi" in missing(files)["nvidia-smi.query.txt"]
    assert "No such file" in missing(files)["fabricmanager.log"]
    assert "no memory" in missing(files)["status and events"]
    assert "PROBLEM" in files["doctor.txt"]
    assert "MISSING kernel: cannot read the kernel log" in files["README.txt"]
    assert "libnvidia-ml" in missing(files)["health, topology, counters and recording"]


def test_a_hung_driver_or_a_broken_pynvml_still_gives_the_kernels_lines(machine, bundle, tmp_path):
    m = machine("captured_h100")
    (tmp_path / "pynvml.py").write_text("raise RuntimeError('mangled')")
    assert "mangled" in bundle(m, env={"PYTHONPATH": str(tmp_path)})["README.txt"]
    m.nvml.hang_init = True
    files = bundle(m, "--timeout", 2)
    assert XID in files["kernel.log"]
    assert "the driver hangs" in files["README.txt"]


def test_a_hung_gpu_is_in_it_as_lost(machine, bundle):
    m = machine("h100_switch", gpu_count=2)
    m.gpus[1].hang = True
    files = bundle(m, "--timeout", 3)
    assert "FAIL gpu_lost" in files["health.txt"]
    assert missing(files)["a part of parts.json"] == "GPU 1 gave no answer."
    assert [gpu["module_id"] for gpu in json.loads(files["parts.json"])["gpus"]] == [5, None]


def test_the_demo_is_marked_and_the_default_name_is_printed(machine, tmp_path):
    m = machine("h100_switch", driver_installed=False)
    del m.env["NVLINKMON_KERNEL_LOG"]
    result = m.run("nvlinkmon", "bundle", "--demo", "-g", 0, "-t", 1, cwd=tmp_path)
    with tarfile.open(tmp_path / result.stdout.strip()) as archive:
        texts = [archive.extractfile(member).read() for member in archive]
    assert len(texts) == 10
    assert all(b"demo" in text for text in texts)


def test_files_that_cannot_go_in_are_refused_before_any_work(machine, tmp_path, log):
    m = machine("captured_h100")
    packed = tmp_path / "r.json.gz"
    packed.write_bytes(gzip.compress(b"{}"))
    for args, words in (
        (("absent.json",), "cannot read"),
        (("--redact", packed), "cannot be redacted"),
        (("-o", packed, packed), "in use"),
    ):
        result = m.run("nvlinkmon", "bundle", "--kernel-log", log, *args, cwd=tmp_path)
        assert words in refusal(result)
    assert m.nvml.inits == 0
    assert set(tmp_path.iterdir()) == {packed, log}


def test_one_gpu_is_bundled_whole_and_redacted(one_gpu, bundle, tmp_path):
    gpu = document(one_gpu.run("nvlinkmon", "topo", "-f", "json"))["gpus"][0]
    files = bundle(one_gpu, "--redact")
    assert {"health.json", "parts.json", "kernel.log", "doctor.json"} <= files.keys()
    labelled = re.findall(r"(?:Serial Number|GUID|PDI) +: (\S+)", "".join(files.values()))
    assert [name for name in labelled if not re.match(r"redacted-|N/A|(0x)?0+$", name)] == []
    for secret in (name for name in (gpu["uuid"], gpu["serial"]) if len(name or "") > 3):
        assert not any(secret in text for text in files.values())
    assert replay(one_gpu, tmp_path, files, "topo")["gpus"][0]["name"] == gpu["name"]


def test_one_gpu_has_the_part_numbers_that_nvidia_smi_shows(one_gpu, bundle):
    files = bundle(one_gpu)
    gpu = json.loads(files["parts.json"])["gpus"][0]
    assert re.fullmatch(r"[0-9A-F]{2}(\.[0-9A-F]{2}){4}", gpu["vbios"])
    assert gpu["module_id"] >= 0
    if not isinstance(one_gpu, Machine):  # The doubles have no nvidia-smi.
        for label, key in (
            ("VBIOS Version", "vbios"),
            ("Board Part Number", "part_number"),
            ("Module Id", "module_id"),
            ("Image Version", "inforom"),
        ):
            shown = re.search(rf"(?i){label} +: (.*)", files["nvidia-smi.query.txt"])[1]
            assert shown == str("N/A" if gpu[key] is None else gpu[key])
