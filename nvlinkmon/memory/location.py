"""Where the memory is."""

import os
from pathlib import Path

DEFAULT_FOLDER = Path("/var/lib/nvlinkmon")


def state_folder(given: Path | None) -> Path | None:
    """Return None if there is no memory. Giving /dev/null turns it off."""
    if given:
        return None if str(given) == os.devnull else given
    return DEFAULT_FOLDER if os.path.isdir(DEFAULT_FOLDER) else None  # noqa: PTH112 - it may raise


def no_memory(folder: Path | None) -> str:
    where = f" in {folder}" if folder else ""
    return f"there is no memory{where}. Start the service, or pass --state-dir"
