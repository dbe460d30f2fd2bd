"""How people name GPUs: by nvidia-smi's index, or by UUID."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nvlinkmon.common.errors import UnavailableError, UsageError
from nvlinkmon.hardware.model import Gpu

Selector = int | str
"""An index, or a UUID or the start of one."""


def parse_gpu(text: str) -> Selector:
    text = text.strip()
    if re.fullmatch(r"[0-9]{1,6}", text):
        return int(text)
    if re.fullmatch(r"(?i)GPU-[0-9a-f][0-9a-f-]{0,35}", text):
        return "GPU-" + text[4:].lower()
    raise UsageError(
        f"{text!r} is not a GPU: give an index such as 0, or a UUID as `nvidia-smi -L` shows it."
    )


def parse_gpus(text: str) -> tuple[Selector, ...]:
    """Parse a list such as `0,1` or `0-3`. `all` gives the empty tuple, which means every GPU."""
    if text.strip().lower() == "all":
        return ()
    selectors: list[Selector] = []
    for word in text.replace(",", " ").split() or [text]:
        span = re.fullmatch(r"([0-9]{1,3})-([0-9]{1,3})", word)
        if span and int(span[1]) <= int(span[2]):
            selectors += range(int(span[1]), int(span[2]) + 1)
        else:
            selectors.append(parse_gpu(word))
    return tuple(dict.fromkeys(selectors))


def matches(selector: Selector, gpu: Gpu) -> bool:
    if isinstance(selector, int):
        return gpu.index == selector
    return gpu.uuid is not None and gpu.uuid.startswith(selector)


def find_gpu(selector: Selector, gpus: Sequence[Gpu]) -> Gpu:
    found = [gpu for gpu in gpus if matches(selector, gpu)]
    if len(found) == 1:
        return found[0]
    if found:
        raise UsageError(f"{selector} is the start of {len(found)} UUIDs: give more of it.")
    by_index = isinstance(selector, int)
    choices = ", ".join(str(gpu.index if by_index else gpu.uuid or gpu.index) for gpu in gpus)
    raise UnavailableError(f"there is no GPU {selector}. The GPUs here are: {choices}.")


class GpuSelection:
    """Keeps to the GPUs that were selected first, although indices shift when one is lost."""

    def __init__(self, selectors: Sequence[Selector]) -> None:
        self._selectors = selectors
        self._first: list[Gpu] = []

    def among(self, gpus: Sequence[Gpu]) -> list[Gpu]:
        if not self._selectors:
            return list(gpus)
        self._first = self._first or [find_gpu(selector, gpus) for selector in self._selectors]
        listed = {gpu.uuid for gpu in gpus} - {None}

        def same(first: Gpu, gpu: Gpu) -> bool:
            if first.uuid in listed or (first.uuid and gpu.uuid):
                return first.uuid == gpu.uuid
            return first.index == gpu.index  # a GPU that does not answer has only its index

        return [gpu for gpu in gpus if any(same(first, gpu) for first in self._first)]


class VisibleDevices(NamedTuple):
    """What CUDA would show a job, worked out without starting CUDA."""

    listed: str
    """The value of CUDA_VISIBLE_DEVICES."""
    by_bus_id: bool
    """Whether CUDA_DEVICE_ORDER makes CUDA number the GPUs as nvidia-smi does."""

    @classmethod
    def of(cls, environment: Mapping[str, str]) -> "VisibleDevices | None":
        listed = environment.get("CUDA_VISIBLE_DEVICES")
        by_bus_id = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        return None if listed is None else cls(listed, by_bus_id)

    def among(self, gpus: Sequence[Gpu]) -> tuple[Selector, ...]:
        """`gpus` are those that this process may open. The empty tuple means all of them.

        CUDA puts the fastest GPU first, so the numbers of unlike GPUs tell nothing. Nor does the
        name of a MIG instance. CUDA ignores the entries after one that names no GPU.
        """
        alike = len({gpu.name for gpu in gpus} - {None}) <= 1
        chosen: list[Selector] = []
        for entry in map(str.strip, self.listed.split(",")):
            numbered = bool(re.fullmatch(r"[0-9]{1,6}", entry))
            if entry.startswith("MIG-") or (numbered and not (alike or self.by_bus_id)):
                return ()
            if numbered:
                found = list(gpus[int(entry) :][:1])
            else:
                found = [gpu for gpu in gpus if entry.startswith("GPU-") and matches(entry, gpu)]
            if len(found) != 1:
                break
            chosen.append(found[0].index)
        if not chosen:
            raise UnavailableError(
                f"CUDA_VISIBLE_DEVICES={self.listed[:60]!r} shows the job no GPU.",
                "Change it, or name the GPUs to watch.",
            )
        return tuple(chosen)
