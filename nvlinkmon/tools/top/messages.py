"""The findings, hints and events below the GPUs, as whole as the room allows."""

import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from rich.text import Text

from nvlinkmon.common.text import printable, timestamp
from nvlinkmon.health.events import Event
from nvlinkmon.health.steps import advice_lines
from nvlinkmon.tools.top.hints import hints
from nvlinkmon.tools.top.view import View

STYLES = {
    "pass": "green",
    "info": "green",
    "hint": "cyan",
    "warn": "yellow",
    "fail": "bold red",
    "unknown": "dim",
}
_NEXT = "     next: "
_SAME_STEPS = "the same steps as above."


class _Message(NamedTuple):
    start: Text
    text: str
    action: str = ""

    def line(self) -> Text:
        return Text.assemble(self.start, printable(self.text))

    def wrapped(self, width: int) -> list[Text]:
        return _hanging(self.start, self.text, width)


def clock(wall: float) -> str:
    return timestamp(wall).partition("T")[2][: len("00:00:00")]


def standing_lines(view: View, width: int, room: int) -> list[Text]:
    """What is amiss at present, worst first.

    Each message gets a line. Spare lines go to the rest of the findings' text, then to their
    steps, and then in the same way to the hints.
    """
    messages = [_Message(Text(), view.problem)] if view.problem else []
    for finding in view.verdict.worst_first():
        messages.append(_Message(_label(finding.severity.value), finding.message, finding.action))
    findings = len(messages)
    messages += (_Message(_label("hint"), *hint) for hint in hints(view.gpus))
    if len(messages) > room > 1:
        where = ": nvlinkmon health" if findings >= room else " in a taller terminal"
        more = Text(f"and {len(messages) - room + 1} more{where}")
        return [*(message.line() for message in messages[: room - 1]), more]

    blocks = [[message.line()] for message in messages[:room]]

    def grow(number: int, block: list[Text]) -> bool:
        fits = sum(map(len, blocks)) - len(blocks[number]) + len(block) <= room
        if fits:
            blocks[number] = block
        return fits

    numbers, last_action = range(len(blocks)), ""
    for group in (numbers[:findings], numbers[findings:]):
        for number in [n for n in group if grow(n, messages[n].wrapped(width))]:
            action = messages[number].action
            repeated = action == last_action and len(advice_lines("", action)) > 1
            steps = _steps(_SAME_STEPS if repeated else action, width)
            if action and grow(number, blocks[number] + steps):
                last_action = action
    return [line for block in blocks for line in block]


def event_lines(events: Sequence[Event], width: int, room: int) -> list[Text]:
    """As many of the latest events as fit. The oldest of them may be cut to one line."""
    lines: list[Text] = []
    for event in reversed(events):
        if len(lines) >= room:
            break
        start = Text.assemble((f"{clock(event.wall)} ", "dim"), _label(event.level.value))
        message = _Message(start, event.message)
        whole = message.wrapped(width)
        lines[:0] = whole if len(lines) + len(whole) <= room else [message.line()]
    return lines


def _label(level: str) -> Text:
    return Text.assemble((level.upper(), STYLES[level]), " ")


def _steps(action: str, width: int) -> list[Text]:
    return [
        line
        for step in advice_lines(_NEXT, action)
        for line in _hanging(Text(step[: len(_NEXT)], "dim"), step[len(_NEXT) :], width)
    ]


def _hanging(start: Text, text: str, width: int) -> list[Text]:
    """Wrap the text beside `start`. A command's options stay in one piece."""
    first, *rest = textwrap.wrap(
        printable(text), max(1, width - len(start)), break_on_hyphens=False
    ) or [""]
    return [Text.assemble(start, first), *(Text(" " * len(start) + line) for line in rest)]
