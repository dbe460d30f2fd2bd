"""How one link is shown: as a mark of one character, or as its rate."""

from collections.abc import Container
from typing import NamedTuple

from rich.text import Text

from nvlinkmon.common.text import UNKNOWN, gigabytes
from nvlinkmon.hardware.model import TX, Link, LinkState
from nvlinkmon.tools.top.siblings import LEAST_RATE
from nvlinkmon.tools.top.view import GpuView

NUMBER_WIDTH = len(" 21.9<")

_DOWN, _ERRORS = Text("X", "bold white on red"), Text("!", "bold black on yellow")
_ASLEEP, _STATE_UNKNOWN = Text("z", "dim"), Text("?", "magenta")
_ABOVE, _BELOW_STYLE = Text(">", "bold cyan"), "bold reverse yellow"


class Glyphs(NamedTuple):
    idle: str
    busy: str
    bars: str
    """From idle to full. The steps differ in shape, so they read without colour."""
    celsius: str


BLOCKS = Glyphs("·", "●", "_▁▂▃▄▅▆▇█", "°C")
ASCII = Glyphs(".", "=", "_.-=*#", "C")


def legend(glyphs: Glyphs, *, numbers: bool) -> list[Text]:
    """The marks with their meanings, the most needed first."""
    busy = [(Text(glyphs.busy, "green"), "busy"), (Text(glyphs.idle, "dim"), "idle")]
    below = (Text("<", _BELOW_STYLE), "below its siblings")
    entries = [
        *([below] if numbers else [(Text("6", _BELOW_STYLE), "at 60% of siblings"), *busy]),
        (_DOWN, "down"),
        (_ERRORS, "errors"),
        (_ASLEEP, "asleep"),
        (_STATE_UNKNOWN, UNKNOWN),
        (_ABOVE, "above its siblings"),
    ]
    return [Text.assemble(mark, f" {meaning}") for mark, meaning in entries]


class LinkCells:
    """One direction of a GPU's links."""

    def __init__(self, gpu: GpuView, direction: str, noisy: Container[int]) -> None:
        self._gpu, self._direction = gpu, direction
        self._links = {link.number: link for link in gpu.state.wiring.links}
        # Errors show on the tx line only, so that the rx line still shows the load.
        self._noisy = noisy if direction == TX else ()

    def marks(self, ports: range, glyphs: Glyphs) -> Text:
        line = Text()
        for number in ports:
            link = self._links.get(number)
            line.append(self._mark(link, glyphs) if link else " ")
        return line

    def numbers(self, ports: range) -> Text:
        line = Text()
        for number in ports:
            link = self._links.get(number)
            cell = self._number(link) if link else Text()
            cell.align("right", NUMBER_WIDTH)
            line.append(cell)
        return line

    def _mark(self, link: Link, glyphs: Glyphs) -> Text:
        if state := self._state(link):
            return state
        if link.number in self._noisy:
            return _ERRORS
        key = link.number, self._direction
        share = self._gpu.odd.get(key)
        if share is not None:
            return _ABOVE if share > 1 else Text(str(round(10 * share)), _BELOW_STYLE)
        busy = self._gpu.rates[key] >= LEAST_RATE
        return Text(glyphs.busy, "green") if busy else Text(glyphs.idle, "dim")

    def _number(self, link: Link) -> Text:
        if state := self._state(link):
            return Text.assemble(state, " ")
        key = link.number, self._direction
        rate, share = self._gpu.rates[key], self._gpu.odd.get(key)
        mark = Text(" ", "dim" if rate < LEAST_RATE else "")
        if link.number in self._noisy:
            mark = _ERRORS
        elif share is not None:
            mark = _ABOVE if share > 1 else Text("<", _BELOW_STYLE)
        return Text.assemble((_three_digits(rate) + mark.plain, str(mark.style)))

    def _state(self, link: Link) -> Text | None:
        """The mark of a link that has no rate to show."""
        rate = self._gpu.rates.get((link.number, self._direction))
        if link.state.up is False:
            return _DOWN
        if link.state is LinkState.SLEEP and (rate or 0) < LEAST_RATE:
            mark = _ASLEEP
        elif rate is None or link.state.up is None:
            mark = _STATE_UNKNOWN
        else:
            return None
        return _ERRORS if link.number in self._noisy else mark


def _three_digits(rate: float) -> str:
    """Spell GB/s in at most four characters."""
    spellings = (gigabytes(rate), f"{rate / 1e9:.1f}")
    return next((text for text in spellings if len(text) <= 4), f"{rate / 1e9:.0f}")
