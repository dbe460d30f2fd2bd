"""`nvlinkmon clear`."""

import os
from typing import Annotated

from typer import Option

from nvlinkmon.cli import options
from nvlinkmon.cli.commands import _shared
from nvlinkmon.common.files import write_stdout
from nvlinkmon.common.help import epilog
from nvlinkmon.common.options import StateDirOption
from nvlinkmon.common.text import printable
from nvlinkmon.hardware.selection import parse_gpus

EPILOG = epilog(
    "sudo nvlinkmon clear",
    "sudo nvlinkmon clear -g 3 --note 'cable replaced'",
    unavailable="there is no memory, or it cannot be written",
)


def command(
    gpus: Annotated[
        str, Option("-g", "--gpus", metavar="LIST", help="Clear only these GPUs and their links.")
    ] = "all",
    note: Annotated[
        str | None, Option(metavar="REMARK", help="Keep a remark with the event.")
    ] = None,
    state_dir: StateDirOption = None,
    config: options.Config = None,
) -> None:
    """End the standing findings after a repair. The events stay.

    A fault that is still there is found again at once.
    """
    from nvlinkmon.health.naming import headline
    from nvlinkmon.memory import updates
    from nvlinkmon.memory.recall import Recall
    from nvlinkmon.memory.store import Store

    selectors = parse_gpus(gpus)
    store = Store.existing(_shared.memory_folder(state_dir, config))
    user = os.environ.get("SUDO_USER") or f"user {os.getuid()}"
    ended = updates.clear(store, selectors, f"by {user}{f' ({note})' if note else ''}")
    lines = [f"Ended {updates.name_failure(failure)}." for failure in ended]
    status = headline(Recall(store.folder).refreshed().status())
    lines = [*(lines or ["No such failure stood."]), f"The status is now: {status}"]
    write_stdout("".join(f"{printable(line)}\n" for line in lines))
