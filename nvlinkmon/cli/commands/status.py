"""`nvlinkmon status`."""

from functools import partial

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
