"""The bytes that each link of a profile carried, as heat maps."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from bwtest.page.blocks import HeatMap, Patch
from nvlinkmon.common.text import byte_count, name_gpus
from nvlinkmon.profile.document import GpuProfile, ProfileDocument

_GPUS_ON_A_MAP = 16
_LINKS_ON_A_MAP = 18
_PALEST_SHARE = 0.5
_LEAST_BYTES_FOR_A_COLOUR = 100e6
"""Below this, the differences between links are those of an idle GPU."""
_MARK = "▼"


class _Row(NamedTuple):
    gpu: int
    loads: dict[int, float | None]


def link_maps(prefix: str, profile: ProfileDocument) -> Iterator[HeatMap]:
    """Only the hints mark a link. A profile has no wiring, and a mesh is uneven by design."""
    hinted = {(end.gpu, end.link) for finding in profile.findings for end in finding.ends}
    gpus = [gpu for gpu in profile.gpus if gpu.links]
    ways = {"sent": _rows(gpus, "tx_bytes"), "received": _rows(gpus, "rx_bytes")}
    if all(link.tx_bytes is None and link.rx_bytes is None for gpu in gpus for link in gpu.links):
        return
    numbers = sorted({link.link for gpu in gpus for link in gpu.links})
    parts = product(range(0, len(gpus), _GPUS_ON_A_MAP), range(0, len(numbers), _LINKS_ON_A_MAP))
    for (first_gpu, first_link), way in product(parts, ways):
        rows = ways[way][first_gpu : first_gpu + _GPUS_ON_A_MAP]
        links = numbers[first_link : first_link + _LINKS_ON_A_MAP]
        patches = [[_patch(row, link, (row.gpu, link) in hinted) for link in links] for row in rows]
        marked = any(patch.tone for row in patches for patch in row)
        yield HeatMap(
            f"{prefix}Bytes {way} by each link of {name_gpus([row.gpu for row in rows])}",
            "Over the whole profile." + (f" {_MARK} A hint names this link." if marked else ""),
            [f"GPU {row.gpu}" for row in rows],
            [f"link {link}" for link in links],
            patches,
            (f"{_PALEST_SHARE:.0%} or less", "100% of the GPU's busiest link"),
        )


def _rows(gpus: Sequence[GpuProfile], key: str) -> list[_Row]:
    return [_Row(gpu.index, {link.link: getattr(link, key) for link in gpu.links}) for gpu in gpus]


def _patch(row: _Row, link: int, hinted: bool) -> Patch:
    if link not in row.loads:
        return Patch("")
    load = row.loads[link]
    mark, tone = (_MARK, "warn") if hinted else ("", "")
    text = byte_count(load)
    tip = f"GPU {row.gpu} link {link}: {text}"
    busiest = max(other or 0 for other in row.loads.values())
    if load is None or busiest < _LEAST_BYTES_FOR_A_COLOUR:
        return Patch(text + mark, None, tone, tip)
    goodness = max(0, (load / busiest - _PALEST_SHARE) / (1 - _PALEST_SHARE))
    return Patch(text + mark, goodness, tone, f"{tip}, {load / busiest:.0%} of the busiest link")
