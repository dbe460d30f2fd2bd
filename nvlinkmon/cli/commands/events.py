"""`nvlinkmon events`."""

import time
from typing import Annotated

import typer
from typer import Option

from nvlinkmon.cli import options
from nvlinkmon.cli.commands import _shared
from nvlinkmon.common.delivery import Delivery
from nvlinkmon.common.durations import DAY
from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.common.formats import Format
from nvlinkmon.common.help import epilog
from nvlinkmon.common.options import (
    DocumentFormatOption,
    OutputOption,
    SaveOption,
    StateDirOption,
    count_option,
    duration_option,
)
from nvlinkmon.config import config_path
from nvlinkmon.hardware.selection import matches, parse_gpus

EPILOG = epilog(
    "nvlinkmon events --since 7d",
    "nvlinkmon events -g 3 --link 7 -f json",
    unavailable="there is no memory, or only a part of it could be read",
)


def command(
    since: Annotated[
        float | None,
        duration_option(
            "--since", shortest=1, longest=3650 * DAY, help="Go back this far, not to the oldest."
        ),
    ] = None,
    gpus: Annotated[
        str, Option("-g", "--gpus", metavar="LIST", help="Show only these GPUs' events.")
    ] = "all",
    link: Annotated[
        int | None, count_option("--link", least=0, most=63, help="Show only this link's events.")
    ] = None,
    format: DocumentFormatOption = Format.TEXT,
    output: OutputOption = None,
    save: SaveOption = None,
    state_dir: StateDirOption = None,
    config: options.Config = None,
) -> None:
    """Show the events in the service's memory, oldest first, as the monitor writes them."""
    from nvlinkmon.memory.store import Store
    from nvlinkmon.outputs.lines import JsonLines, TextLines

    selectors = parse_gpus(gpus)
    store = Store.existing(_shared.memory_folder(state_dir, config))
    delivery = Delivery(format, output, save, inputs=[config_path(config), store.path])
    stored, whole = store.events(time.time() - since if since else 0.0)
    events = [
        event
        for event in stored
        if link in (None, event.link)
        and (not selectors or any(event.gpu and matches(gpu, event.gpu) for gpu in selectors))
    ]
    if not whole:
        _shared.say("warning", "the memory is damaged. These are the events that can be read.")
    elif not events:
        _shared.say("note", "the memory has no such event.")
    renderers = {
        Format.TEXT: lambda: "".join(map(TextLines("nvml").event, events)),
        Format.JSON: lambda: "".join(map(JsonLines("nvml").event, events)),
    }
    raise typer.Exit(delivery.write(renderers, 0 if whole else UnavailableError.exit_code))
