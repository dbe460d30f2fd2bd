"""The numbers by which a vendor finds a part and its firmware."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from nvlinkmon.common.documents import with_kind
from nvlinkmon.common.text import name_gpus
from nvlinkmon.hardware.model import PartNumbers
from nvlinkmon.tools.bundle.outside import Excerpt
from nvlinkmon.tools.doctor.facts import Facts

_DMI = Path("/sys/class/dmi/id")
_OF_THE_SERVER = {
    "vendor": "sys_vendor",
    "model": "product_name",
    "serial": "product_serial",  # Only root may read it.
    "bios": "bios_version",
}
_IDENTITY = ("uuid", "name", "pci_bus_id", "serial")


def parts(facts: Facts) -> Excerpt:
    """Return the JSON. What a GPU does not tell is null."""
    gpus = [
        {"index": index, **{key: answers.get(key) for key in _IDENTITY}}
        | answers.get("part_numbers", asdict(PartNumbers()))
        for index, answers in facts.gpus.items()
    ]
    server = {key: _dmi(name) for key, name in _OF_THE_SERVER.items()}
    text = json.dumps(with_kind("parts", {"server": server, "gpus": gpus}), indent=2) + "\n"
    silent = [index for index, answers in facts.gpus.items() if "part_numbers" not in answers]
    if silent or not gpus:
        return Excerpt(text, f"{name_gpus(silent) if silent else 'the driver'} gave no answer.")
    return Excerpt(text)


def _dmi(name: str) -> str | None:
    with suppress(OSError):
        return (_DMI / name).read_text(errors="replace").strip() or None
    return None
