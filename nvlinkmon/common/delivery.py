"""Where a command's result goes: to stdout or `-o`, to `--save`, and to any other file."""

import os
from collections.abc import Callable, Iterable, Mapping
from itertools import combinations
from pathlib import Path

from nvlinkmon.common.errors import UnavailableError, UsageError
from nvlinkmon.common.files import check_replaceable, replace_file, write_stdout
from nvlinkmon.common.formats import TABLE_FORMATS, Format
from nvlinkmon.common.log import log

Renderer = Callable[[], str]


class Delivery:
    """Make one before the work starts. It checks its files, so that no long run is wasted."""

    def __init__(
        self,
        format: Format,
        output: Path | None = None,
        save: Path | None = None,
        *,
        extra_files: Mapping[str, Path | None] = {},
        inputs: Iterable[Path | None] = (),
    ) -> None:
        """`extra_files` has other files to write, by their flags. No input may be replaced."""
        self.format = format
        self.output = output
        named = {"-o": output, "--save": save, **extra_files}
        self._files = {flag: path for flag, path in named.items() if path}
        check_targets(self._files, inputs)
        if format is not Format.JSON and is_named_json(output):
            note = f"note: {str(output)!r} will hold {format}, not JSON."
            if format in TABLE_FORMATS:  # A command that writes HTML or Markdown has no -f json.
                note += " For JSON, add -f json, or use --save in place of -o."
            log(note)

    def write(
        self,
        renderers: Mapping[Format, Renderer],
        status: int = 0,
        extra_files: Mapping[str, Renderer] = {},
    ) -> int:
        """Write every target, and return the exit status.

        A failed write makes the status 3 only if it was 0, so a full disk hides no failure.
        """
        by_flag = {"--save": renderers.get(Format.JSON), **extra_files}
        targets: list[tuple[Path | None, str]] = [
            (self._files[flag], render())
            for flag, render in by_flag.items()
            if render and flag in self._files
        ]
        targets.append((self.output, renderers[self.format]()))
        written = [text for path, text in targets if _try_write(path, text)]
        if len(written) == len(targets):
            return status
        self._rescue(text for _, text in reversed(targets) if text not in written)
        return status or UnavailableError.exit_code

    def _rescue(self, texts: Iterable[str]) -> None:
        """Show what could not be written. Stdout takes one document, and stderr the others."""
        stdout_is_free = self.output is not None
        for text in dict.fromkeys(texts):
            if not (stdout_is_free and _try_write(None, text)):
                log(text.rstrip("\n"))
            stdout_is_free = False


def check_targets(targets: Mapping[str, Path], inputs: Iterable[Path | None] = ()) -> None:
    """Refuse files that cannot be written, are named twice, or are inputs. The keys are flags."""
    check_distinct(targets)
    kept = {os.path.realpath(path) for path in inputs if path}
    for flag, path in targets.items():
        # Unlike Path.is_file, os.path.isfile does not raise where it may not look.
        if os.path.realpath(path) in kept and os.path.isfile(path):  # noqa: PTH113
            raise UsageError(
                f"{flag} would replace {str(path)!r}, which is an input or is in use.",
                "Name another file.",
            )
    for path in targets.values():
        check_replaceable(path)


def check_distinct(files: Mapping[str, Path | None]) -> None:
    real = {flag: os.path.realpath(path) for flag, path in files.items() if path}
    for first, second in combinations(real, 2):
        if real[first] == real[second] != os.devnull:
            raise UsageError(
                f"{first} and {second} name the same file.",
                "Give each a file that no other option names.",
            )


def is_named_json(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".json"


def _try_write(path: Path | None, text: str) -> bool:
    """Write to the file, or to stdout for None. Report a failure and return False."""
    try:
        if path is None:
            write_stdout(text)
        else:
            replace_file(path, text)
    except UnavailableError as error:
        log(f"error: {error}")
        return False
    return True
