"""Other programs' output and logs, each within a limit of time and of size."""

import os
import shlex
import stat
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nvlinkmon.common.threads import call_all
from nvlinkmon.tools.doctor.children import Child

MOST_BYTES = 4 * 2**20
_HEAD_BYTES = 2**20


class Excerpt(NamedTuple):
    text: str = ""
    gap: str | None = None
    """Why the text is absent or incomplete."""


def outputs_of(commands: Mapping[str, Sequence[str]], timeout: float) -> dict[str, Excerpt]:
    """Run the commands at once, so that a hung driver costs one timeout and not one for each."""
    excerpts, children = {}, {}
    with ExitStack() as stack:
        for name, command in commands.items():
            try:
                children[name] = stack.enter_context(Child(*command))
            except OSError as error:
                excerpts[name] = Excerpt(gap=f"cannot run {command[0]}: {error.strerror}.")
        for name, child in children.items():
            excerpts[name] = _output(child, shlex.join(commands[name]), timeout)
    return excerpts


def _output(child: Child, command: str, timeout: float) -> Excerpt:
    text = child.output(timeout, MOST_BYTES)
    if child.overflowed:
        return Excerpt(_whole_lines(text), f"`{command}` printed over {MOST_BYTES >> 20} MiB.")
    if child.status is None:
        return Excerpt(_whole_lines(text), f"`{command}` did not end in {timeout:g} s.")
    if child.status:
        return Excerpt(text, f"`{command}` ended with status {child.status}.")
    return Excerpt(text, None if text.strip() else f"`{command}` printed nothing.")


def log_excerpt(path: Path, timeout: float) -> Excerpt:
    reading = call_all({path: partial(_both_ends, path)}, timeout)[path]
    if not reading.done():
        return Excerpt(gap=f"{str(path)!r} was not read in {timeout:g} s.")
    try:
        return reading.result()
    except OSError as error:
        return Excerpt(gap=f"cannot read {str(path)!r}: {error.strerror}.")


def _both_ends(path: Path) -> Excerpt:
    """Of a long log, keep the start, where the fabric was set up, and the end."""
    if not stat.S_ISREG(path.stat().st_mode):
        return Excerpt(gap=f"{str(path)!r} is not a regular file.")
    with path.open("rb") as log:
        data = log.read(MOST_BYTES + 1)
        if len(data) <= MOST_BYTES:
            text = data.decode(errors="replace")
            return Excerpt(text, None if text else f"{str(path)!r} is empty.")
        log.seek(_HEAD_BYTES - MOST_BYTES, os.SEEK_END)
        tail = log.read(MOST_BYTES - _HEAD_BYTES).partition(b"\n")[2].decode(errors="replace")
    head = _whole_lines(data[:_HEAD_BYTES].decode(errors="replace"))
    return Excerpt(f"{head}# the middle of the log is left out here\n{tail}")


def _whole_lines(text: str) -> str:
    """Half of a name would escape the redaction."""
    return text[: text.rfind("\n") + 1]
