"""Kinds of option that both commands use, so that each is read and explained in one way."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from nvlinkmon.common.choices import Choice, parse_choice
from nvlinkmon.common.durations import DAY, format_duration, parse_duration
from nvlinkmon.common.errors import UsageError
from nvlinkmon.common.formats import DOCUMENT_FORMATS, Format


def parse_value(parser: Callable[[str], Any], name: str, text: str) -> Any:
    """Run `parser`. Its `ValueError` completes a sentence that begins with `name`."""
    try:
        return parser(text.strip())
    except ValueError as error:
        raise UsageError(f"{name} {error}, not {text[:60]!r}.") from None


def file_option(*flags: str, help: str) -> Any:
    return Option(*flags, metavar="FILE", help=help)


def choice_option(*flags: str, choices: Iterable[Choice], help: str) -> Any:
    """`choices` is the enum that is the parameter's type, or some of its members."""
    return Option(*flags, help=help, **_choice_settings(max(flags, key=len), [*choices]))


def choice_argument(name: str, choices: Iterable[Choice]) -> Any:
    """The command's own help text describes the argument."""
    settings = _choice_settings(name, [*choices])
    settings["metavar"] = name
    return Argument(hidden=True, **settings)


def _choice_settings(name: str, offered: Sequence[Choice]) -> dict[str, Any]:
    names = [choice.value for choice in offered]
    return {
        "parser": _typer_parser(name, partial(parse_choice, offered=offered)),
        "metavar": "|".join(names),
        "autocompletion": lambda: names,
    }


def count_option(*flags: str, least: int, most: int, help: str, metavar: str = "N") -> Any:
    def parse(text: str) -> int:
        with suppress(ValueError):
            if least <= int(text) <= most:
                return int(text)
        raise ValueError(f"takes a whole number from {least} to {most}")

    return _parsed_option(flags, parse, metavar=metavar, help=f"{help} From {least} to {most}.")


def duration_option(*flags: str, shortest: float, longest: float = DAY, help: str) -> Any:
    parse = partial(parse_duration, shortest=shortest, longest=longest)
    limits = f"From {format_duration(shortest)} to {format_duration(longest)}."
    return _parsed_option(flags, parse, metavar="TIME", help=f"{help} {limits}")


def format_option(
    offered: Sequence[Format], *more_flags: str, help: str = "The format of the result."
) -> Any:
    return choice_option("-f", "--format", *more_flags, choices=offered, help=help)


def _parsed_option(flags: Sequence[str], parser: Callable[[str], Any], **settings: Any) -> Any:
    return Option(*flags, parser=_typer_parser(max(flags, key=len), parser), **settings)


def _typer_parser(name: str, parser: Callable[[str], Any]) -> Callable[[object], Any]:
    # Typer passes the option's default through the parser too, and that may be no string.
    return lambda value: parse_value(parser, name, str(value))


DocumentFormatOption = Annotated[Format, format_option(DOCUMENT_FORMATS)]
OutputOption = Annotated[
    Path | None, file_option("-o", "--output", help="Write the result to FILE, not to stdout.")
]
SaveOption = Annotated[
    Path | None, file_option("--save", help="Also save the result in FILE, as JSON.")
]
StateDirOption = Annotated[
    Path | None,
    Option(
        "--state-dir",
        metavar="DIR",
        help="The folder of the memory. By default /var/lib/nvlinkmon, if the service made it.",
    ),
]
TesterOption = Annotated[
    str | None, Option("--tester", metavar="NAME", help="Record who ran this in the result.")
]
NoteOption = Annotated[
    str | None, Option("--note", metavar="REMARK", help="Record a remark in the result.")
]
