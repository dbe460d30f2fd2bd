"""What stands out in a profile. We do not know what the job meant to do, so each only warns."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from nvlinkmon.common.text import byte_count, name_gpus, ranges
from nvlinkmon.hardware.model import NORMAL_THROTTLING
from nvlinkmon.health import catalogue
from nvlinkmon.health.balance import is_uneven, link_shares, may_be_between_gpus
from nvlinkmon.health.criteria import (
    BYPASS_LOAD,
    IDLE_LINK_LOAD,
    LEAST_JOB_BYTES,
    LEAST_OF_SIBLINGS,
)
from nvlinkmon.health.steps import Step, advice
from nvlinkmon.health.thresholds import LOADED_BYTES_PER_SECOND
from nvlinkmon.health.verdict import End, Finding, Scope, Severity, scope_of
from nvlinkmon.profile.document import GpuProfile
from nvlinkmon.profile.gpu import GpuAccount

Gpus = Sequence[tuple[GpuAccount, GpuProfile]]


def hints(gpus: Gpus, findings: Sequence[Finding], nccl: Mapping[str, str]) -> tuple[Finding, ...]:
    """`findings` are those of the health rules, for the same time."""
    fallback = list(_fallback(gpus, nccl))
    behind = list(_behind(gpus))
    explained = {finding.ends[0].gpu for finding in behind}
    throttled = _throttled([pair for pair in gpus if pair[1].index not in explained])
    return (*fallback, *behind, *throttled, *_uneven(gpus), *map(_as_hint, findings))


def _as_hint(finding: Finding) -> Finding:
    step = Step.JUDGE_NOW if finding.severity is Severity.FAIL else Step.CHECK_WHEN_IDLE
    return replace(finding, severity=Severity.WARN, action=advice(step))


def _nvlink_bytes(gpu: GpuProfile) -> float:
    return (gpu.tx_bytes or 0) + (gpu.rx_bytes or 0)


def _nvlink_rate(gpu: GpuProfile) -> float:
    """Unlike the bytes, this holds for a GPU that was read for only part of the time."""
    return (gpu.mean_tx_bytes_per_second or 0) + (gpu.mean_rx_bytes_per_second or 0)


def _pcie_bytes(gpu: GpuProfile) -> float:
    return (gpu.pcie_tx_bytes or 0) + (gpu.pcie_rx_bytes or 0)


def bypassing(gpus: Gpus) -> Gpus:
    """Return the GPUs whose links were up and next to idle, while their PCIe carried much."""
    return [
        (account, gpu)
        for account, gpu in gpus
        if gpu.links_up and gpu.tx_bytes is not None and gpu.pcie_bursts
        if _pcie_bytes(gpu) >= LEAST_JOB_BYTES
        if _nvlink_bytes(gpu) < BYPASS_LOAD * _pcie_bytes(gpu)
    ]


def may_have_fallen_back(idle: Gpus, watched: Gpus) -> bool:
    pcie = [(gpu.pcie_tx_bytes or 0, gpu.pcie_rx_bytes or 0) for _, gpu in idle]
    return may_be_between_gpus(pcie, len(watched))


def _fallback(gpus: Gpus, nccl: Mapping[str, str]) -> Iterator[Finding]:
    if not (idle := bypassing(gpus)) or not may_have_fallen_back(idle, gpus):
        return
    nvlink, pcie = (sum(add(gpu) for _, gpu in idle) for add in (_nvlink_bytes, _pcie_bytes))
    message = (
        f"NVLink was idle on {name_gpus([gpu.index for _, gpu in idle])}, while PCIe carried "
        f"{byte_count(pcie)}. If that was data between GPUs, the job fell back to PCIe."
    )
    if nccl:
        message += f" It ran with {' '.join(f'{name}={value}' for name, value in nccl.items())}."
    yield catalogue.PCIE_FALLBACK.finding(
        scope_of(idle),
        [End.of(account.gpu) for account, _ in idle],
        message,
        {"nvlink_bytes": nvlink, "pcie_bytes": pcie, "nccl_settings": dict(nccl)},
    )


def _behind(gpus: Gpus) -> Iterator[Finding]:
    """A GPU that had neither a process nor a burst was no part of the job, and is no sibling."""
    used = [
        (account, gpu)
        for account, gpu in gpus
        if gpu.tx_bytes is not None and gpu.links_up and (account.in_use or gpu.bursts)
    ]
    for account, gpu in used:
        siblings = [other for _, other in used if other is not gpu]
        # The lower median, because the root of a broadcast moves more than all the others.
        usual = statistics.median_low(map(_nvlink_rate, siblings)) if siblings else 0
        much = usual * account.nvlink.figures.seconds >= LEAST_JOB_BYTES
        if not (much and any(sibling.bursts for sibling in siblings)):
            continue
        if (share := _nvlink_rate(gpu) / usual) < LEAST_OF_SIBLINGS:
            text = f"moved {share:.0%} of the NVLink bytes of its siblings. {_heat(gpu, siblings)}"
            yield catalogue.GPU_BEHIND.about_gpu(
                account.gpu, text, share=share, celsius=gpu.max_celsius, reasons=gpu.throttled_by
            )


def _heat(gpu: GpuProfile, siblings: Sequence[GpuProfile]) -> str:
    if gpu.throttled_by is None:
        throttling = "Its throttling is unknown."
    elif gpu.throttled_by:
        throttling = f"It was throttled by {', '.join(gpu.throttled_by).replace('_', ' ')}."
    else:
        throttling = "It was not throttled."
    return f"{throttling} {_temperature(gpu, siblings)}"


def _temperature(gpu: GpuProfile, others: Sequence[GpuProfile]) -> str:
    if gpu.max_celsius is None:
        return "Its temperature is unknown."
    known = [other.max_celsius for other in others if other.max_celsius is not None]
    beside = f", and the others {statistics.median(known):.0f} C" if known else ""
    return f"It reached {gpu.max_celsius} C{beside}."


def _throttled(gpus: Gpus) -> Iterator[Finding]:
    """In a collective every GPU waits for the slowest, so all move the same bytes."""
    for account, gpu in gpus:
        if reasons := sorted(set(gpu.throttled_by or ()) - NORMAL_THROTTLING):
            others = [other for _, other in gpus if other is not gpu]
            share = max(gpu.throttled_share or 0, 0.01)
            text = (
                f"was throttled by {', '.join(reasons).replace('_', ' ')} in {share:.0%} of the "
                f"readings. {_temperature(gpu, others)}"
            )
            yield catalogue.THROTTLED.about_gpu(account.gpu, text, reasons=reasons)


def _uneven(gpus: Gpus) -> Iterator[Finding]:
    """A link that was down for a while carried less for that reason, and has its own finding."""
    for account, gpu in gpus:
        links = [link for link in account.gpu.links if link.number in account.always_up]
        shares: dict[int, float] = {}
        for field in ("tx_bytes", "rx_bytes") if gpu.bursts else ():
            loads = {
                link.link: size for link in gpu.links if (size := getattr(link, field)) is not None
            }
            # At least a second of real load, and far more than the links count while idle.
            least = LOADED_BYTES_PER_SECOND * max(1, account.links.seconds / 10)
            for number, share in link_shares(links, loads, least).items():
                if is_uneven(share):
                    shares[number] = min(share, shares.get(number, share))
        if shares:
            share = statistics.median(shares.values())
            amount = "next to nothing of" if share < IDLE_LINK_LOAD else f"{share:.0%} of"
            yield catalogue.LINK_UNEVEN.finding(
                Scope.LINK if len(shares) == 1 else Scope.GPU,
                [End.of(account.gpu, number) for number in sorted(shares)],
                f"GPU {gpu.index} link{'s' if len(shares) > 1 else ''} {ranges(shares)} carried "
                f"{amount} what the parallel links carried.",
                {"share": share},
            )
