"""A snapshot as Prometheus metrics. Whatever is unknown has no series."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from prometheus_client import Metric, generate_latest

from nvlinkmon import __version__
from nvlinkmon.hardware.model import C2C_PREFIX, RX, TX
from nvlinkmon.health.naming import jobs_of, part_name
from nvlinkmon.health.verdict import End, Finding, Scope, Verdict
from nvlinkmon.memory.remembered import Remembered
from nvlinkmon.outputs.totals import BUSES, GpuTotals, Totals
from nvlinkmon.tracker.snapshot import GpuState, Snapshot

METRICS = {
    "nvlink_transmit_bytes_total": "Payload sent on the link, as the driver counts it.",
    "nvlink_receive_bytes_total": "Payload received on the link, as the driver counts it.",
    "nvlink_transmit_peak_bytes_per_second": "The GPU's highest sending rate of the last minute.",
    "nvlink_receive_peak_bytes_per_second": "The GPU's highest receiving rate of the last minute.",
    "nvlink_link_up": "1 if the link is active or asleep, 0 if it should be and is not.",
    "nvlink_link_capacity_bytes_per_second": "The link's nominal speed, one way.",
    "nvlink_link_info": "The link's version and far end.",
    "nvlink_link_transitions_total": "Changes of nvlink_link_up.",
    "nvlink_errors_total": "The link's errors, as the driver counts them.",
    "nvlink_bit_error_rate": "The link's effective bit error rate.",
    "nvlink_symbol_error_rate": "The link's rate of errors that no correction mended.",
    "nvlink_links_expected": "How many links the GPU should have up.",
    "nvlink_gpu_transmit_bytes_total": "Payload sent on all of the GPU's links.",
    "nvlink_gpu_receive_bytes_total": "Payload received on all of the GPU's links.",
    "nvlink_gpu_errors_total": "The GPU's errors of every type, on all links of one bus.",
    "nvlink_gpu_links_up": "How many of the GPU's links are active or asleep.",
    "nvlink_gpu_capacity_bytes_per_second": "The nominal speed of the links that are up, one way.",
    "nvlink_pcie_transmit_bytes_total": "Sent over PCIe, with protocol overhead.",
    "nvlink_pcie_receive_bytes_total": "Received over PCIe, with protocol overhead.",
    "nvlink_pcie_errors_total": "The GPU's PCIe errors, as the driver counts them.",
    "nvlink_c2c_errors_total": "The errors of the GPU's C2C links, as the driver counts them.",
    "nvlink_xid_events_total": "Xid events of the GPU.",
    "nvlink_switch_sxid_events_total": "SXid events of the switch, from the kernel log.",
    "nvlink_fabric_info": "The GPU's registration with the NVSwitch fabric.",
    "nvlink_gpu_up": "1 if the GPU answers, 0 if it is lost or hung.",
    "nvlink_gpu_info": "The GPU's identity.",
    "nvlink_gpu_workload_info": "A Slurm job or Kubernetes pod with a process on the GPU.",
    "nvlink_finding": "1 while a finding of the health rules stands.",
    "nvlink_finding_info": "One series for each finding, with its part and the jobs that used it.",
    "nvlink_checks_total": "Runs of nvlink-bw check that the memory has counted.",
    "nvlink_health_verdict": "1 for the present verdict of the health rules.",
    "nvlink_health_links_judged": "How many links that verdict covers.",
    "nvlinkmon_up": "1 if the monitor holds the driver and the driver answers.",
    "nvlinkmon_memory_up": "1 if the memory is whole and can be written.",
    "nvlinkmon_last_sample_timestamp_seconds": "When a GPU last answered a sample.",
    "nvlinkmon_sample_duration_seconds": "How long that sample took.",
    "nvlinkmon_samples_total": "Samples taken.",
    "nvlinkmon_missed_samples_total": "Samples skipped because the sampler was late.",
    "nvlinkmon_lost_lines_total": "Lines that could not be written.",
    "nvlinkmon_build_info": "The monitor's version, and where its readings come from.",
}
"""The help text of each metric. Those that end in _total are counters, and the rest gauges."""

_BYTES = {TX: "nvlink_transmit_bytes_total", RX: "nvlink_receive_bytes_total"}
_GPU_BYTES = {TX: "nvlink_gpu_transmit_bytes_total", RX: "nvlink_gpu_receive_bytes_total"}

_Labels = Mapping[str, str]
_Series = tuple[str, _Labels, float | None]


@dataclass(frozen=True)
class Exposition:
    """A collector of one snapshot."""

    snapshot: Snapshot
    source: str
    lost_lines: int = 0
    brief: bool = False
    """Leave out the totals that we add up ourselves, which would restart with each short run."""
    compact: bool = False
    """Give totals by GPU, and a link's series only while the link is bad."""
    remembered: Remembered | None = None
    totals: Totals = field(default_factory=Totals)
    """All snapshots of one run must share it."""

    def render(self) -> bytes:
        return generate_latest(self)  # type: ignore[arg-type, unused-ignore]

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        for name, labels, value in self._series():
            if value is not None:
                if name not in families:
                    kind = "counter" if name.endswith("_total") else "gauge"
                    families[name] = Metric(name.removesuffix("_total"), METRICS[name], kind)
                families[name].add_sample(name, dict(labels), value)
        return (families[name] for name in METRICS if name in families)

    def _series(self) -> Iterator[_Series]:
        snapshot = self.snapshot
        yield "nvlinkmon_up", {}, snapshot.up
        yield "nvlinkmon_build_info", {"version": __version__, "source": self.source}, 1
        yield "nvlinkmon_last_sample_timestamp_seconds", {}, snapshot.sampled_at
        yield "nvlinkmon_sample_duration_seconds", {}, snapshot.sample_seconds
        yield "nvlinkmon_samples_total", {}, snapshot.samples
        yield "nvlinkmon_missed_samples_total", {}, snapshot.missed
        yield "nvlinkmon_lost_lines_total", {}, self.lost_lines
        for (bus_id, code), count in snapshot.switch_xids.items():
            yield "nvlink_switch_sxid_events_total", _labels(pci_bus_id=bus_id, sxid=code), count
        verdict = snapshot.verdict()
        if remembered := self.remembered:
            verdict = remembered.added_to(verdict)
            yield "nvlinkmon_memory_up", {}, remembered.up
            for outcome, count in remembered.checks.items():
                yield "nvlink_checks_total", {"outcome": outcome}, count
        yield from _verdict_series(verdict)
        totals = self.totals.of(snapshot) if self.compact else None
        for position, state in enumerate(snapshot.gpus):
            gpu = state.gpu
            labels = _labels(gpu=gpu.index, uuid=gpu.uuid)
            about = _labels(name=gpu.name, pci_bus_id=gpu.pci_bus_id, driver=snapshot.driver)
            yield "nvlink_gpu_info", labels | about, 1
            yield from _gpu_series(state, labels)
            if totals:
                yield from self._compact_series(state, labels, totals[position], verdict)
            else:
                yield from _full_series(state, labels)
            if not self.brief:
                yield "nvlink_pcie_transmit_bytes_total", labels, state.pcie_bytes.tx
                yield "nvlink_pcie_receive_bytes_total", labels, state.pcie_bytes.rx

    def _compact_series(
        self, state: GpuState, gpu: dict[str, str], sums: GpuTotals, verdict: Verdict
    ) -> Iterator[_Series]:
        """A bad link's bytes are left out, or a query would take them for the GPU's."""
        yield "nvlink_gpu_links_up", gpu, state.wiring.links_up
        yield "nvlink_gpu_capacity_bytes_per_second", gpu, state.wiring.capacity
        for name, total in () if self.brief else sums.totals.items():
            if name in BUSES:
                yield "nvlink_gpu_errors_total", gpu | {"bus": name}, total
            else:
                yield _GPU_BYTES[name], gpu, total
        for code, count in state.xids.items():
            yield "nvlink_xid_events_total", gpu | {"xid": str(code)}, count or None
        ends = (end for finding in verdict.findings for end in finding.ends)
        named = {end.link for end in ends if end.uuid == state.gpu.uuid}
        down = {link.number for link in state.wiring.links if link.state.up is False}
        yield from _link_series(state, gpu, named | down | sums.erring)


def _verdict_series(verdict: Verdict) -> Iterator[_Series]:
    for outcome in ("pass", "warn", "fail", "unknown"):
        yield "nvlink_health_verdict", {"verdict": outcome}, verdict.outcome == outcome
    yield "nvlink_health_links_judged", {}, verdict.links_judged
    places = dict.fromkeys(
        (finding.severity.value, finding.code, finding.scope.value, end.gpu, end.uuid, end.link)
        for finding in verdict.findings
        for end in _named_ends(finding)
    )
    for severity, code, scope, gpu, uuid, link in places:
        labels = _labels(severity=severity, code=code, scope=scope, gpu=gpu, uuid=uuid, link=link)
        yield "nvlink_finding", labels, 1
    causes = {
        (finding.severity.value, finding.code, finding.scope.value, part_name(finding)): finding
        for finding in verdict.findings
    }
    for (severity, code, scope, part), finding in causes.items():
        labels = _labels(severity=severity, code=code, scope=scope, part=part)
        yield "nvlink_finding_info", labels | _place(finding) | {"jobs": jobs_of(finding)}, 1


def _place(finding: Finding) -> dict[str, str]:
    """The labels of the GPU and the link that `part_name` names, if it names only one."""
    ends = _named_ends(finding) if finding.scope in (Scope.GPU, Scope.LINK) else [End()]
    first = min(ends, key=lambda end: end.gpu or 0)
    links = {end.link for end in ends if end.gpu == first.gpu}
    link = first.link if finding.scope is Scope.LINK and len(links) == 1 else None
    return _labels(gpu=first.gpu, uuid=first.uuid, link=link)


def _named_ends(finding: Finding) -> list[End]:
    """A finding that names no GPU, as about a switch, still has one series."""
    ends = [
        end
        for end in finding.ends
        # A link's far GPU is named for people; it is not a second faulty part.
        if end.gpu is not None and (finding.scope.value != "link" or end.link is not None)
    ]
    return ends or [End()]


def _gpu_series(state: GpuState, gpu: dict[str, str]) -> Iterator[_Series]:
    yield "nvlink_gpu_up", gpu, None if state.stalled else not state.lost
    yield "nvlink_links_expected", gpu, state.wiring.expected
    yield "nvlink_transmit_peak_bytes_per_second", gpu, state.peak.tx
    yield "nvlink_receive_peak_bytes_per_second", gpu, state.peak.rx
    if fabric := state.condition.fabric:
        about = _labels(state=fabric.state, cluster_uuid=fabric.cluster_uuid, clique=fabric.clique)
        yield "nvlink_fabric_info", gpu | about, 1
    for workload in state.users.workloads:
        yield "nvlink_gpu_workload_info", gpu | _labels(**workload._asdict()), 1


def _full_series(state: GpuState, gpu: dict[str, str]) -> Iterator[_Series]:
    for name, total in state.pcie_errors[-1].items() if state.pcie_errors else ():
        metric = (
            "nvlink_c2c_errors_total" if name.startswith(C2C_PREFIX) else "nvlink_pcie_errors_total"
        )
        yield metric, gpu | {"type": name.removeprefix(C2C_PREFIX)}, total
    for code, count in state.xids.items():
        yield "nvlink_xid_events_total", gpu | {"xid": str(code)}, count
    links = {link.number for link in state.wiring.links}
    if traffic := state.traffic:
        for (number, direction), count in zip(traffic.keys, traffic.values, strict=True):
            if number in links:
                yield _BYTES[direction], gpu | {"link": str(number)}, count * traffic.unit
    yield from _link_series(state, gpu, links)


def _link_series(
    state: GpuState, gpu: dict[str, str], numbers: Collection[int | None]
) -> Iterator[_Series]:
    shown = [link for link in state.wiring.links if link.number in numbers]
    links = {link.number: gpu | {"link": str(link.number)} for link in shown}
    for link in shown:
        labels = links[link.number]
        about = _labels(
            version=link.version,
            remote_type=link.remote_type,
            remote_pci_bus_id=link.remote_pci_bus_id,
        )
        yield "nvlink_link_up", labels, link.state.up
        yield "nvlink_link_info", labels | about, 1
        capacity = 0 if link.number in state.asleep else link.capacity
        yield "nvlink_link_capacity_bytes_per_second", labels, capacity
        yield "nvlink_link_transitions_total", labels, state.transitions.get(link.number, 0)
        yield "nvlink_bit_error_rate", labels, state.condition.bit_error_rates.get(link.number)
        yield (
            "nvlink_symbol_error_rate",
            labels,
            state.condition.symbol_error_rates.get(link.number),
        )
    for (number, name), total in state.statuses[-1].errors.items() if state.statuses else ():
        if number in links:
            yield "nvlink_errors_total", links[number] | {"type": name}, total


def _labels(**values: object) -> dict[str, str]:
    """To Prometheus, an empty label is no label."""
    return {name: "" if value is None else str(value) for name, value in values.items()}
