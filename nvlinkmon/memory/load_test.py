"""Which standing failures a test under load has shown to be gone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nvlinkmon.hardware.expected import up_links
from nvlinkmon.hardware.model import Gpu
from nvlinkmon.health import catalogue
from nvlinkmon.health.kinds import Explains
from nvlinkmon.health.verdict import End, Finding, Scope, Severity, Verdict
from nvlinkmon.memory.model import BurnLoad, Failure

ENOUGH_BURN_SECONDS = 600.0
"""A burn of this length ends what any longer one found."""


@dataclass(frozen=True)
class LoadTest:
    """What a check or a burn did. A GPU's number is its index."""

    started: float
    ended: float
    verdict: Verdict
    machine: Sequence[Gpu]
    """Every GPU, tested or not."""
    tested: Collection[int]
    """The GPUs that did their work, while no other process used them."""
    linked_pairs: Collection[frozenset[int]]
    """The pairs that exchanged verified data over NVLink."""
    burn: BurnLoad | None = None
    copy_bytes: int = 0
    """The size of a check's copies."""

    @property
    def name(self) -> str:
        return "burn" if self.burn else "check"

    def failures(self, boot_id: str | None) -> list[Failure]:
        slots = tuple(gpu.pci_bus_id or "" for gpu in self.machine if gpu.index in self.tested)
        return [
            Failure(
                finding,
                self.ended,
                boot_id,
                self.burn,
                tested_with=slots,
                copy_bytes=self.copy_bytes,
            )
            for finding in self.verdict.findings
        ]

    def passed_everything(self) -> bool:
        return bool(self.machine) and self._passed(self.machine, all_links=True)

    def disproves(self, failure: Failure) -> bool:
        finding = failure.finding
        # A failure from the future was found before the clock was set back.
        if self.started < failure.wall <= self.ended or not self._as_hard_as(failure):
            return False
        found = [(end, self._gpu_at(end)) for end in finding.ends]
        if any(end.gpu is not None and not gpu for end, gpu in found):
            return False
        ports = [(gpu, end.link) for end, gpu in found if gpu]
        if not ports:
            return finding.scope in (Scope.SWITCH, Scope.HOST) and self.passed_everything()
        numbered = [(gpu, link) for gpu, link in ports if link is not None]
        if any(link not in self._loaded_links(gpu) for gpu, link in numbered):
            return False
        without_links = _reach(finding) is Explains.LATER_PCIE or (
            failure.burn and not failure.burn.copies
        )
        return self._passed([gpu for gpu, _ in ports], all_links=not (numbered or without_links))

    def _as_hard_as(self, failure: Failure) -> bool:
        """Unless a link is to blame, a fault may show only with some peers, or in large copies."""
        finding, other = failure.finding, failure.burn
        peers = {gpu.index for gpu in self.machine if gpu.pci_bus_id in failure.tested_with}
        if finding.scope not in (Scope.LINK, Scope.PAIR) and not peers.issubset(self.tested):
            return False
        if finding.code == catalogue.SLOW.code and self.copy_bytes < failure.copy_bytes:
            return False
        if not other or not self.burn:
            return not other
        long_enough = self.burn.seconds >= min(other.seconds, ENOUGH_BURN_SECONDS)
        return long_enough and self.burn.computes >= other.computes

    def _passed(self, gpus: Sequence[Gpu], *, all_links: bool) -> bool:
        indices = {gpu.index for gpu in gpus}
        if not self.verdict.conclusive or not indices.issubset(self.tested):
            return False
        if all_links and any(up_links(gpu) - self._loaded_links(gpu) for gpu in gpus):
            return False
        doubts = (
            finding
            for finding in self.verdict.findings
            if finding.severity is Severity.FAIL or _reach(finding) is Explains.LATER_NVLINK
        )
        named = ({end.gpu for end in finding.ends} - {None} for finding in doubts)
        return not any(not suspects or suspects & indices for suspects in named)

    def _gpu_at(self, end: End) -> Gpu | None:
        """Find the same GPU, or else the one that has replaced it in its slot."""
        candidates = (
            *(gpu for gpu in self.machine if end.uuid and gpu.uuid == end.uuid),
            *(gpu for gpu in self.machine if end.pci_bus_id and gpu.pci_bus_id == end.pci_bus_id),
            # A GPU that never answered is known by its index alone.
            *(gpu for gpu in self.machine if not end.pci_bus_id and gpu.index == end.gpu),
        )
        return next(iter(candidates), None)

    def _loaded_links(self, gpu: Gpu) -> set[int]:
        """A link to another GPU carries only that pair's copies. One to a switch carries all."""
        peers = {index for pair in self.linked_pairs if gpu.index in pair for index in pair}
        slots = {peer.pci_bus_id for peer in self.machine if peer.index in peers}
        return {
            link.number
            for link in gpu.links
            if link.state.up
            and peers
            and (link.remote_type != "gpu" or link.remote_pci_bus_id in slots)
        }


def _reach(finding: Finding) -> Explains | None:
    kind = catalogue.lookup(finding.code)
    return kind.explains if kind else None
