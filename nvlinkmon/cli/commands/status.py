"""`nvlinkmon status`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import typer

from nvlinkmon.cli import options
from nvlinkmon.cli.commands import _shared
from nvlinkmon.common.delivery import Delivery
from nvlinkmon.common.formats import Format
from nvlinkmon.common.help import epilog
from nvlinkmon.common.options import DocumentFormatOption, OutputOption, SaveOption, StateDirOption
from nvlinkmon.config import config_path

EPILOG = epilog(
    "nvlinkmon status",
    "nvlinkmon status -f json",
    done="a pass or a warning",
    failed="a failure stands",
    unavailable="the memory is absent, stale or damaged, or the service has no driver",
)


def command(
    format: DocumentFormatOption = Format.TEXT,
    output: OutputOption = None,
    save: SaveOption = None,
    state_dir: StateDirOption = None,
    config: options.Config = None,
) -> None:
    """Show the standing verdict from the service's memory, with no driver call.

    The first line has at most 80 characters, and starts with the faulty part if there is one.
    """
    from nvlinkmon.memory.recall import Recall
    from nvlinkmon.memory.store import Store
    from nvlinkmon.tools import status

    recall = Recall(folder := _shared.memory_folder(state_dir, config))
    in_use = [config_path(config), Store(folder).path if folder else None]
    delivery = Delivery(format, output, save, inputs=in_use)
    verdict = recall.status()
    renderers = {
        Format.TEXT: partial(status.as_text, verdict),
        Format.JSON: partial(status.as_json, verdict, recall.memory),
    }
    raise typer.Exit(delivery.write(renderers, verdict.exit_code))


def parse_usual(arguments: list[str]) -> Callable[[], None] | None:
    """Read the command lines that a scheduler repeats, and leave all others to Typer.

    Typer's parser imports pydantic, which would take as long as all the rest of `status`.
    """
    if arguments[:1] != ["status"] or len(arguments) % 2 == 0:
        return None
    settings: dict[str, Any] = {}
    for flag, value in zip(arguments[1::2], arguments[2::2], strict=True):
        if flag in ("--state-dir", "--config"):
            settings[flag[2:].replace("-", "_")] = Path(value)
        elif flag in ("-f", "--format") and value in ("text", "json"):
            settings["format"] = Format(value)
        else:
            return None
    return partial(command, **settings)
