"""The end of each command's `--help`: its examples and its exit statuses."""

from collections.abc import Mapping, Sequence

from nvlinkmon.common.errors import EXIT_BUG, HardwareError, UnavailableError, UsageError

_KEEP_LINES = "\b\n"
"""Typer does not rewrap a paragraph that starts with this."""


def epilog(
    *examples: str,
    done: str = "done",
    failed: str | None = None,
    unavailable: str = "not possible on this machine",
    interruptible: bool = True,
) -> str:
    """`failed` is the meaning of status 1. Leave it out if the command never exits with 1."""
    meanings = {
        "0": done,
        str(HardwareError.exit_code): failed,
        str(UsageError.exit_code): "a wrong option or input file",
        str(UnavailableError.exit_code): unavailable,
        str(EXIT_BUG): "a bug in this program",
        "130, 143": "interrupted by Ctrl-C or SIGTERM (129: SIGHUP)" if interruptible else None,
    }
    return epilog_of(examples, meanings)


def epilog_of(examples: Sequence[str], meanings: Mapping[str, str | None]) -> str:
    statuses = [f"{status:8}  {meaning}" for status, meaning in meanings.items() if meaning]
    sections = {"Examples:": examples, "Exit status:": statuses}
    return "\n\n".join(
        _KEEP_LINES + "\n  ".join([title, *lines]) for title, lines in sections.items()
    )
