"""Turns a scenario file into the state of a machine."""

import uuid
from itertools import product
from pathlib import Path

import yaml

from .layout import LIMITS
from .state import CPU, NOT_SUPPORTED, NOWHERE, SWITCH

_DIRECTORY = Path(__file__).with_name("scenarios")
_REMOTE_GPU, _REMOTE_OTHERS = 0, {CPU: 1, SWITCH: 2}
_HIDDEN = "FFFFFFFF:FF:FF.0"

SCENARIOS = sorted(path.stem for path in _DIRECTORY.glob("[!_]*.yaml"))


def load(name, overrides):
    defaults, named = (
        yaml.safe_load((_DIRECTORY / f"{stem}.yaml").read_text()) for stem in ("_defaults", name)
    )
    scenario = _merge(_merge(defaults, named), overrides)
    if unknown := scenario.keys() - defaults.keys():
        raise TypeError(f"unknown scenario keys {sorted(unknown)}; there are {sorted(defaults)}")
    if scenario["gpu_count"] > LIMITS["MAX_GPUS"]:
        raise ValueError(f"a machine has at most {LIMITS['MAX_GPUS']} GPUs")
    return scenario


def lay_out(state, scenario):
    state.update({key: scenario[key] for key in ("gpu_count", "nvml", "cuda")})
    gpus = state.gpus[: state.gpu_count]
    for index, gpu in enumerate(gpus):
        _identify(gpu, index)
        gpu.update(_merge(scenario["gpu"], scenario["gpus"].get(index, {})))
        gpu.full_speed_mbps = scenario["gpu"]["link_speed_mbps"]
        for fields, code in scenario["refuse"].items():
            gpu.refuse(*_numbers(fields), code=code)
        for link in gpu.links:
            link.peer = NOWHERE
            link.update(scenario["link"])
            link.state = "inactive"
            link.state = NOT_SUPPORTED
        _wire_switches(gpu, index, scenario["switches"])
        _wire_cpu(gpu, index, scenario["cpu_links"])
    _wire_cables(gpus, scenario["cables"])
    _lay_out_pairs(state, gpus, scenario)
    for index, gpu in enumerate(gpus):
        _start_traffic(gpu, index, scenario["traffic"] or {})
        for link in gpu.links if scenario["hide_far_ends"] else ():
            link.remote_bus_id = _HIDDEN


def _merge(base, changes):
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def _numbers(text):
    """Expands "0-2,7" to 0, 1, 2, 7."""
    spans = (part.split("-") for part in str(text).split(","))
    return [number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)]


def _identify(gpu, index):
    gpu.uuid = f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, str(index))}"
    gpu.mig_uuid = f"MIG-{uuid.uuid5(uuid.NAMESPACE_OID, gpu.uuid)}"
    gpu.serial = str(1650000000000 + index)
    gpu.module_id = (index + 4) % 8 + 1  # A baseboard does not count in the order of the bus.
    gpu.bus_id = f"{index // 8:08X}:{0x1A + 0x10 * (index % 8):02X}:00.0"


def _connect(link, peer, remote_bus_id, remote_link):
    link.peer, link.remote_bus_id, link.remote_link = peer, remote_bus_id, remote_link
    link.remote_type = _REMOTE_OTHERS.get(peer, _REMOTE_GPU)
    link.state = "active"


def _wire_switches(gpu, index, switches):
    for switch, (bus_id, links) in enumerate(switches.items()):
        numbers = _numbers(links)
        for port, number in enumerate(numbers, start=index * len(numbers)):
            _connect(gpu.ports[number], SWITCH, bus_id, port)
            # A rack's switches are all hidden, and each takes one link of every GPU.
            gpu.ports[number].switch_number = number if bus_id == _HIDDEN else switch


def _wire_cpu(gpu, index, links):
    """Each link ends in a PCI function of its own, on the NPU of the GPU's socket."""
    for port, number in enumerate(_numbers(links) if links else ()):
        _connect(gpu.ports[number], CPU, f"{6 + index // 2:08X}:00:{index % 2:02X}.{port}", port)


def _wire_cables(gpus, cables):
    for a, a_links, b, b_links in cables:
        if max(a, b) < len(gpus):
            for a_link, b_link in zip(_numbers(a_links), _numbers(b_links), strict=True):
                _connect(gpus[a].ports[a_link], b, gpus[b].bus_id, b_link)
                _connect(gpus[b].ports[b_link], a, gpus[a].bus_id, a_link)


def _lay_out_pairs(state, gpus, scenario):
    indices = range(len(gpus))
    for src, dst in product([*indices, "host"], repeat=2):
        state.pair(src, dst).update({"speed_factor": 1, "corrupt_at": -1, "error_times": -1})
    for src, gpu in enumerate(gpus):
        peers = {link.peer for link in gpu.links if link.state == "active"}
        if src in scenario["pcie_peers"]:
            peers.update(scenario["pcie_peers"])
        for dst in set(indices) - {src}:
            pair = state.pair(src, dst)
            pair.peer_access = dst in peers or SWITCH in peers
            pair.speed_factor = 1 - scenario["asymmetry"] * ((3 * src + 5 * dst) % 16) / 15


def _start_traffic(gpu, index, traffic):
    """Neighbouring GPUs, links and directions differ widely, so that a swapped label shows."""
    for_gpu = 1 + 0.31 * (index % 8) + 0.01 * (index // 8)
    ends = [(gpu.pcie, float(traffic.get("pcie", 0)))]
    for number, link in enumerate(gpu.links):
        ends.append((link, float(traffic.get("link", 0)) * (1 + 0.13 * number)))
    for end, rate in ends:
        end.tx.rate = rate * for_gpu
        end.rx.rate = rate * for_gpu * 0.6
