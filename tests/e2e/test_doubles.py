"""The doubles themselves: a test on them proves nothing unless they do what their README says."""

import sys
from uuid import UUID

import pynvml
import pytest

from tests.doubles import SCENARIOS, wait_until
from tests.doubles.cublas import add_cublas
from tests.e2e.remote_python import RemotePython

NOT_SUPPORTED, INVALID_ARGUMENT = pynvml.NVML_ERROR_NOT_SUPPORTED, 2
SIZE = 2**20

NVML = """
import ctypes
from pynvml import *

nvmlInit()
gpu = nvmlDeviceGetHandleByIndex(0)

def fields(*questions):
    values = nvmlDeviceGetFieldValues(gpu, list(questions))
    return [(v.nvmlReturn, None if v.nvmlReturn else v.valueType) for v in values]

def values(*questions):
    answers = nvmlDeviceGetFieldValues(gpu, list(questions))
    assert not any(v.nvmlReturn for v in answers)
    return [v.value.uiVal if v.valueType == 1 else v.value.ullVal for v in answers]

def code(function, *arguments):
    try:
        function(*arguments)
    except NVMLError as error:
        return error.value
    return 0
"""

DRIVER = """
from cuda.bindings import driver

def call(function, *arguments):
    status, *values = function(*arguments)
    assert not status, status
    return values[0] if values else None

call(driver.cuInit, 0)
"""

CUDA = f"""{DRIVER}
contexts = [call(driver.cuDevicePrimaryCtxRetain, ordinal) for ordinal in range(2)]
buffers = []
for context, peer in zip(contexts, reversed(contexts)):
    call(driver.cuCtxSetCurrent, context)
    call(driver.cuCtxEnablePeerAccess, peer, 0)
    buffers.append(call(driver.cuMemAlloc, {SIZE}))

def copy(src, dst):
    'The offsets of the bytes that arrive wrong.'
    call(driver.cuCtxSetCurrent, contexts[src])
    call(driver.cuMemsetD8, buffers[src], 0, {SIZE})
    call(driver.cuMemcpyPeer, buffers[dst], contexts[dst], buffers[src], contexts[src], {SIZE})
    arrived = bytearray({SIZE})
    call(driver.cuMemcpyDtoH, arrived, buffers[dst], {SIZE})
    return [] if not any(arrived) else [at for at, byte in enumerate(arrived) if byte]
"""


def spans(*pairs):
    return [field for first, last in pairs for field in range(first, last + 1)]


# What an H100 with NVLink off answered on driver 580.178.04.
CAPTURED_32_BIT = spans((94, 95), (169, 169), (173, 183), (197, 198), (228, 229))
CAPTURED_UNSUPPORTED = spans(
    *((32, 73), (84, 91), (96, 141), (146, 146), (148, 168), (170, 172), (200, 225)),
    *((231, 250), (294, 295)),
)
CAPTURED_TOO_NEW = spans((289, 293), (296, 296))
CAPTURED_FIELDS = (
    dict.fromkeys(CAPTURED_32_BIT, (0, pynvml.NVML_VALUE_TYPE_UNSIGNED_INT))
    | dict.fromkeys(CAPTURED_UNSUPPORTED, (NOT_SUPPORTED, None))
    | {147: (0, pynvml.NVML_VALUE_TYPE_DOUBLE)}
)


def test_a_gpu_with_nvlink_off_answers_as_the_captured_one(one_gpu):
    python = RemotePython(one_gpu, NVML)
    if python("code(nvmlDeviceGetNvLinkState, gpu, 0)") == 0:
        pytest.skip("this GPU has NVLink")
    assert {field: python(f"fields({field})")[0] for field in CAPTURED_FIELDS} == CAPTURED_FIELDS
    scoped = [(f, scope) for f in (138, 161, 164, 165) for scope in (0, 17, 18, 35, 36, 2**32 - 1)]
    assert set(python(f"fields(*{scoped})")) == {(NOT_SUPPORTED, None)}
    for question in ("State", "Version", "RemoteDeviceType", "RemotePciInfo"):
        codes = python(f"{{code(nvmlDeviceGetNvLink{question}, gpu, n) for n in range(20)}}")
        assert codes == {NOT_SUPPORTED}
    assert python("code(nvmlDeviceGetNvLinkErrorCounter, gpu, 0, 0)") == NOT_SUPPORTED
    python.run("info = c_nvmlGpuFabricInfoV_t()")
    assert python("nvmlDeviceGetGpuFabricInfoV(gpu, ctypes.byref(info)), info.state") == (0, 0)
    assert python("nvmlGpmQueryDeviceSupport(gpu).isSupportedDevice") == 1


def test_the_captured_scenario_is_the_captured_card(machine):
    python = RemotePython(machine("captured_h100"), NVML)
    assert python("nvmlDeviceGetCount(), nvmlSystemGetDriverVersion()") == (1, "580.178.04")
    assert python("nvmlDeviceGetName(gpu)") == "NVIDIA H100 80GB HBM3"
    assert python("nvmlDeviceGetMigMode(gpu), nvmlDeviceGetVirtualizationMode(gpu)") == ([0, 0], 1)
    assert python("nvmlDeviceGetSupportedEventTypes(gpu)") == 65439
    assert set(python(f"fields(*{CAPTURED_TOO_NEW})")) == {(INVALID_ARGUMENT, None)}
    totals = python("[v.value.uiVal for v in nvmlDeviceGetFieldValues(gpu, [169, 175, 176, 177])]")
    assert totals == [51, 2, 3, 2]


def test_the_traps_are_set(machine):
    m = machine("h100_switch", gpu_count=1, traffic=None)
    m.gpus[0].links[0].state = "sleep"
    m.gpus[0].links[0].errors.crc = 5
    m.gpus[0].pcie.tx.total = 2**32 + 7
    python = RemotePython(m, NVML)
    assert python("nvmlDeviceGetNvLinkState(gpu, 0)") == 0
    assert python("nvmlDeviceGetNvLinkErrorCounter(gpu, 0, 2)") == 0
    python.run("value = nvmlDeviceGetFieldValues(gpu, [197])[0].value")
    assert python("value.uiVal") == 7 != python("value.ullVal")
    assert python("fields((138, 17), (138, 18))") == [(0, 3), (INVALID_ARGUMENT, None)]
    m.gpus[0].blank_batches_with(163)
    assert python("fields(161, 163)") == [(NOT_SUPPORTED, None)] * 2


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_every_cable_has_two_ends_that_agree(machine, scenario):
    gpus = machine(scenario).gpus
    assert len({gpu.uuid for gpu in gpus}) == len({gpu.bus_id for gpu in gpus}) == len(gpus)
    for index, gpu in enumerate(gpus):
        for number, link in enumerate(gpu.links):
            if link.state == "active" and link.peer >= 0:
                far = gpus[link.peer].links[link.remote_link]
                assert (far.peer, far.remote_link, far.remote_bus_id) == (index, number, gpu.bus_id)


def down(m):
    return {
        (index, number)
        for index, gpu in enumerate(m.gpus)
        for number, link in enumerate(gpu.links)
        if link.state == "inactive"
    }


def test_a_cable_drops_at_both_ends(machine):
    m = machine("pcie_bridged")
    m.gpus[0].links[6].cable_state = "inactive"
    assert down(m) == {(0, 6), (1, 8)}


@pytest.mark.parametrize(
    ("scenario", "hidden", "links"),
    [
        ("h100_switch", False, range(4, 9)),
        ("h100_switch", True, range(4, 9)),
        ("blackwell", 1, [5]),
    ],
)
def test_a_switch_takes_its_links_on_every_gpu(machine, scenario, hidden, links):
    m = machine(scenario, gpu_count=3, hide_far_ends=hidden)
    m.gpus[1].links[5].switch_state = "inactive"
    assert down(m) == {(gpu, link) for gpu in range(3) for link in links}


def test_faults_come_on_schedule(machine):
    faults = [
        {"at": 0, "gpu": 0, "link": 6, "cable_state": "inactive"},
        {"at": 0, "gpu": 1, "xid": 74},
        {"at": 600, "gpu": 1, "xid": 79},
    ]
    m = machine("pcie_bridged", faults=faults)
    wait_until(lambda: len(down(m)) == 2 and m.gpus[1].xid_count)
    assert (m.gpus[1].xid, m.gpus[1].xid_count) == (74, 1)


def test_a_misspelt_control_is_an_error(machine):
    with pytest.raises(AttributeError):
        machine("captured_h100").gpus[0].temprature = 90
    with pytest.raises(TypeError):
        machine("captured_h100", gpu_cuont=2)


@pytest.fixture
def two_gpus(machine):
    def make(scenario="h100_switch"):
        m = machine(scenario, gpu_count=2, traffic=None, asymmetry=0, cuda={"first_gpu": 0})
        return m, RemotePython(m, CUDA)

    return make


@pytest.mark.parametrize("share", [1, 0.4, 0])
def test_with_adaptive_striping_a_link_carries_its_share(two_gpus, share):
    m, python = two_gpus()
    m.cuda.adaptive_striping = True
    m.gpus[0].links[7].share = share
    assert python("copy(0, 1)") == []
    sent = [link.tx.total for link in m.gpus[0].links]
    assert sum(sent) == sum(link.rx.total for link in m.gpus[1].links) == SIZE
    assert sent[7] == pytest.approx(sent[0] * share, abs=1)
    assert m.pair(0, 1).last_rate == pytest.approx(21.9e9 * (17 + share))


def test_a_cable_that_carries_nothing_shows_at_both_ends(two_gpus):
    m, python = two_gpus("pcie_bridged")
    m.gpus[0].links[6].share = 0
    python("copy(1, 0)")
    assert m.gpus[1].links[8].tx.total == m.gpus[0].links[6].rx.total == 0
    assert m.gpus[1].links[9].tx.total == pytest.approx(SIZE / 11, abs=1)


@pytest.mark.parametrize(("scenario", "kind"), [("h100_switch", "crc"), ("blackwell", "effective")])
def test_errors_rise_with_the_bytes_carried(two_gpus, scenario, kind):
    m, python = two_gpus(scenario)
    link = m.gpus[1].links[3]
    link.errors_per_gigabyte = 1e5
    assert getattr(link.errors, kind) == 0
    python("copy(0, 1), copy(0, 1)")
    counts = [getattr(link.errors, kind) for link in m.gpus[1].links]
    assert sum(counts) == counts[3] == int(2 * SIZE / 18 * 1e-4)


def test_a_link_corrupts_only_what_it_carries(two_gpus):
    m, python = two_gpus()
    m.gpus[1].links[3].corrupts = True
    assert python("copy(0, 1), copy(1, 0)") == ([SIZE // 2], [SIZE // 2])
    m.gpus[1].links[3].state = "inactive"
    assert python("copy(0, 1)") == []


def test_traffic_can_miss_the_links(two_gpus):
    m, python = two_gpus()
    m.pair(0, 1).by_pcie = True
    python("copy(0, 1)")
    assert not any(link.tx.total for link in m.gpus[0].links)
    assert m.gpus[0].pcie.tx.total > SIZE
    assert m.pair(0, 1).last_path == "pcie"


def test_a_slow_gpu_is_slow_both_ways(two_gpus):
    m, python = two_gpus()
    m.gpus[1].peer_speed_factor = 0.5
    python("copy(0, 1), copy(1, 0)")
    assert m.pair(0, 1).last_rate == m.pair(1, 0).last_rate == pytest.approx(21.9e9 * 9)


@pytest.mark.parametrize("weakness", [{"share": 0.5}, {"speed_mbps": 13281}])
def test_a_weak_link_slows_its_parallel_links_alike(two_gpus, weakness):
    m, python = two_gpus()
    m.gpus[1].links[7].update(weakness)
    python("copy(0, 1)")
    assert [link.rx.total for link in m.gpus[1].links] == pytest.approx([SIZE / 18] * 18, abs=1)
    assert m.pair(0, 1).last_rate == pytest.approx(21.9e9 * 9)


@pytest.mark.parametrize("absence", [{"share": 0}, {"state": "sleep"}])
def test_a_link_outside_the_stripe_carries_nothing_and_adds_nothing(two_gpus, absence):
    m, python = two_gpus()
    m.gpus[0].links[7].update(absence)
    python("copy(0, 1)")
    assert m.gpus[0].links[7].tx.total == 0
    assert m.pair(0, 1).last_rate == pytest.approx(21.9e9 * 17)


def test_a_cable_has_the_speed_of_its_slower_end(machine):
    m = machine("pcie_bridged")
    m.gpus[1].links[8].speed_mbps = 13281
    assert RemotePython(m, NVML)("values((164, 6), (164, 7))") == [13281, 26562]


def test_retries_add_to_the_raw_count_from_then_on(machine):
    m = machine("pcie_bridged", traffic=None)
    counter = m.gpus[0].links[6].tx
    counter.copied += 800 * 1024
    m.gpus[1].links[8].raw_overhead = 0.5
    python = RemotePython(m, NVML)
    assert python("values((138, 6), (140, 6))") == [800, 900]
    counter.copied += 800 * 1024
    assert python("values((138, 6), (140, 6))") == [1600, 900 + 1350]


def test_counters_can_miscount_and_mistake_their_link(machine):
    m = machine("h100_switch", traffic=None, gpu={"counter_factor": 2, "counter_shift": 1})
    m.gpus[0].links[17].tx.total = 5 * 1024
    assert RemotePython(m, NVML)("values((138, 17), (138, 0))") == [0, 10]


def test_counters_show_a_copy_only_at_their_next_refresh(two_gpus):
    m, python = two_gpus()
    m.nvml.counter_refresh_ms = 2**32 - 1
    python.run(NVML)
    python("copy(0, 1)")
    assert python("values((138, 0))") == [0]
    m.nvml.counter_refresh_ms = 50
    assert wait_until(lambda: python("values((138, 0))")[0]) == SIZE // 18 // 1024


def test_only_a_field_that_answers_has_a_cost(machine):
    python = RemotePython(machine("captured_h100"), NVML)
    assert python("[v.latencyUsec for v in nvmlDeviceGetFieldValues(gpu, [197, 138])]") == [195, 0]


def test_a_gpu_can_have_36_ports(machine):
    m = machine("ports_36", gpu_count=1, traffic=None)
    m.gpus[0].links[35].errors.symbol = 4
    m.gpus[0].links[0].errors.symbol = 3
    python = RemotePython(m, NVML)
    assert python("values(91, (221, 35), (221, 2**32 - 1))") == [36, 4, 7]
    assert python("fields((165, 36))") == [(INVALID_ARGUMENT, None)]


def test_c2c_links_count_errors_and_the_fabric_sums_up_its_health(machine):
    m = machine("blackwell", gpu_count=1, gpu={"fabric_health_summary": 3})
    m.gpus[0].c2c.errors[2].update({"interrupt": 1, "replay": 2, "replay_b2b": 3})
    python = RemotePython(m, NVML)
    assert python("values((231, 2), (232, 2), (233, 2), (232, 0))") == [1, 2, 3, 0]
    python.run("info = c_nvmlGpuFabricInfo_v3_t()")
    python("nvmlDeviceGetGpuFabricInfoV(gpu, ctypes.byref(info))")
    assert python("info.healthSummary") == 3


@pytest.mark.parametrize(
    ("driver", "version", "unscoped"), [("470.161.03", 5, 9), ("550.54", 5, 0), ("570.86", 4, 0)]
)
def test_the_driver_decides_version_numbers_and_scopes(machine, driver, version, unscoped):
    m = machine("a100_switch", gpu_count=1, nvml={"driver_version": driver})
    m.gpus[0].links[3].errors.replay = 9
    python = RemotePython(m, NVML)
    assert python("nvmlDeviceGetNvLinkVersion(gpu, 0)") == version
    replays_of_link_3 = pynvml.NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_L3
    assert python(f"values({replays_of_link_3}, ({replays_of_link_3}, 3))") == [unscoped, 9]
    assert python("nvmlDeviceGetNvLinkErrorCounter(gpu, 3, 0)") == 9


def test_a_stall_holds_up_the_kernel_driver_but_no_copy(two_gpus):
    m, python = two_gpus()
    python.run(NVML + "from threading import Thread")
    m.nvml.stalled = True
    python.run(
        "askers = [Thread(target=nvmlDeviceGetCount), Thread(target=driver.cuMemGetInfo)]\n"
        "askers.append(Thread(target=nvmlDeviceGetName, args=[gpu]))\n"
        "for asker in askers: asker.start()"
    )
    wait_until(lambda: m.gpus[0].outstanding)
    assert python("copy(0, 1)") == []
    assert python("[asker.is_alive() for asker in askers]") == [True] * 3
    m.nvml.stalled = False
    wait_until(lambda: not python("any(asker.is_alive() for asker in askers)"))


@pytest.mark.parametrize(("overrides", "hours"), [({}, 24), ({"uptime": 60}, 0)])
def test_a_machine_has_its_own_uptime_beside_other_preloads(machine, overrides, hours):
    python = RemotePython(add_cublas(machine("captured_h100", **overrides)), "import time")
    assert python("time.clock_gettime(time.CLOCK_BOOTTIME) // 3600") == hours


def test_an_instance_hides_the_whole_gpus_unless_they_are_selected(machine):
    m = machine("h100_switch", gpu_count=3, gpus={1: {"mig": True}})

    def seen():
        python = RemotePython(m, DRIVER)
        count = python("call(driver.cuDeviceGetCount)")
        uuids = python(f"[call(driver.cuDeviceGetUuid, n).bytes for n in range({count})]")
        return [str(UUID(bytes=uuid)) for uuid in uuids]

    assert seen() == [m.gpus[1].mig_uuid.removeprefix("MIG-")]
    whole = [m.gpus[2].uuid, m.gpus[0].uuid]
    m.env["CUDA_VISIBLE_DEVICES"] = ",".join(whole)
    assert seen() == [uuid.removeprefix("GPU-") for uuid in whole]


def test_mps_lists_its_clients_and_not_its_server(machine):
    m = machine("captured_h100", cuda={"mps": True, "mps_server_pid": 7})
    m.gpus[0].processes = {8: SIZE, 9: SIZE}
    m.gpus[0].strangers[1].bypasses_mps = True
    python = RemotePython(m, NVML + DRIVER + "import os")
    own = python("os.getpid()")

    def listed(kind):
        found = f"nvmlDeviceGet{kind}ComputeRunningProcesses(gpu)"
        return python(f"{{process.pid: process.usedGpuMemory for process in {found}}}")

    assert (listed("").keys(), listed("MPS")) == ({7, 8, 9}, {8: SIZE, own: None})
    python.run("call(driver.cuDevicePrimaryCtxRetain, 0)")
    assert (listed("").keys(), listed("MPS").keys()) == ({7, 8, 9, own}, {8, own})
    assert python("nvmlSystemGetProcessName(7)") == "nvidia-cuda-mps-server"
    m.nvml.pid_offset = 100
    assert listed("MPS").keys() == {108, own + 100}
    assert python("code(nvmlSystemGetProcessName, 107)") == pynvml.NVML_ERROR_NOT_FOUND


@pytest.mark.parametrize(
    ("scenario", "allocated", "registered"),
    [("h100_switch", "host", "host"), ("blackwell", "c2c", "local"), ("power9", "cpu", "local")],
)
def test_registered_memory_migrates_where_page_tables_are_shared(
    two_gpus, scenario, allocated, registered
):
    m, python = two_gpus(scenario)
    shared = "driver.CUdevice_attribute(100)"
    assert python(f"call(driver.cuDeviceGetAttribute, {shared}, 1)") == (registered == "local")
    python.run(f"call(driver.cuMemcpy, buffers[1], call(driver.cuMemHostAlloc, {SIZE}, 0), {SIZE})")
    assert m.pair("host", 1).last_path == allocated
    assert (m.gpus[1].pcie.rx.total > 0) == (allocated == "host")
    python.run(
        f"import ctypes; pages = ctypes.create_string_buffer({SIZE})\n"
        "at = ctypes.addressof(pages)\n"
        f"call(driver.cuMemHostRegister, at, {SIZE}, 0)\n"
        f"call(driver.cuMemcpy, buffers[1], at, {SIZE})"
    )
    assert m.pair("host", 1).last_path == registered


def test_gpus_on_two_sockets_meet_through_the_cpu(machine):
    m = machine("power9", traffic=None)
    m.env["CUDA_VISIBLE_DEVICES"] = f"{m.gpus[0].uuid},{m.gpus[2].uuid}"
    python = RemotePython(m, CUDA + NVML)
    assert python("copy(0, 1), nvmlDeviceGetNvLinkRemoteDeviceType(gpu, 3)") == ([], 1)
    assert [link.tx.total > 0 for link in m.gpus[0].links] == [False] * 3 + [True] * 3
    assert (m.pair(0, 2).last_path, m.gpus[0].pcie.tx.total) == ("cpu", 0)


def test_copies_work_with_the_unlimited_stack_that_slurmd_sets(machine):
    m = machine("h100_switch", gpu_count=2, traffic=None, cuda={"first_gpu": 0})
    # Linux then maps memory elsewhere. The hard limit is as far as any user may go.
    limited = ["bash", "-c", 'ulimit -s "$(ulimit -Hs)" && exec "$@"', "-", sys.executable]
    done = m.run(*limited, "-c", f"{CUDA}\nprint(copy(0, 1))")
    assert done.stdout == "[]\n", done.stderr
