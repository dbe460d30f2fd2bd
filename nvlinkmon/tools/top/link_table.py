"""The rate of each link, below the GPUs' rows, for a terminal that is tall but not wide."""

from collections.abc import Sequence

from rich.text import Text

from nvlinkmon.hardware.model import RX, TX
from nvlinkmon.tools.top.columns import NUMBERS_HEADING, number_ruler
from nvlinkmon.tools.top.marks import NUMBER_WIDTH
from nvlinkmon.tools.top.rows import Row

_CORNER = "GPU   "


def link_table(rows: Sequence[Row], ports: int, width: int, room: int) -> list[Text]:
    """If not every GPU fits, those with a link that stands out come first."""
    across = (width - len(_CORNER)) // NUMBER_WIDTH
    rows = [row for row in rows if row.gpu.rates and row.gpu.state.wiring.links]
    if not rows or not ports or across < 1:
        return []
    parts = [range(start, min(start + across, ports)) for start in range(0, ports, across)]
    fitting = max(0, ((room - 1) // len(parts) - 1) // 2)
    chosen = sorted(rows, key=_lowest_share)[:fitting]
    if not chosen:
        return []
    some = f", for {len(chosen)} of {len(rows)} GPUs" if len(chosen) < len(rows) else ""
    lines = [Text(" " * len(_CORNER) + f" {NUMBERS_HEADING}{some}", "bold")]
    for part in parts:
        lines.append(Text(_CORNER + number_ruler(part), "bold"))
        for row in (row for row in rows if row in chosen):
            for label, direction in ((str(row.gpu.state.gpu.index), TX), ("", RX)):
                start = ((f"{label:>3} ", "bold"), (direction, "dim"))
                lines.append(Text.assemble(*start, row.links[direction].numbers(part)))
    return lines


def _lowest_share(row: Row) -> float:
    """It is rounded, so that GPUs that are alike keep their order."""
    wiring = row.gpu.state.wiring
    if len(wiring.up) < len(wiring.links):
        return 0
    return round(min([1, *row.gpu.odd.values()]), 1)
