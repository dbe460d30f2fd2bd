"""Shows whether a service is keeping the memory up to date.

The service holds a lock on an empty file, and renews its time. The lock ends with the process, and
the time can be set even when the disk is full.
"""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

from nvlinkmon.memory.database import give_to_owner

STALE_SECONDS = 30.0
_NAME = "heartbeat"


class Heartbeat:
    def __init__(self, folder: Path) -> None:
        """Raise `BlockingIOError` if another monitor keeps this memory."""
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / _NAME
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        try:
            self._lock()
            give_to_owner(self._descriptor, folder)
            self.beat(current=False)  # The memory still has the verdict of the last run.
        except OSError:
            os.close(self._descriptor)
            raise

    def _lock(self) -> None:
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:  # A reader holds it for an instant, to see whether it is free.
            time.sleep(0.1)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    @property
    def removed(self) -> bool:
        return not os.fstat(self._descriptor).st_nlink

    def beat(self, *, current: bool) -> None:
        """A memory that is not `current` reads as stale at once."""
        with suppress(OSError):
            os.utime(self._descriptor, None if current else (0, 0))


def heartbeat_age(folder: Path) -> float | None:
    """Return the seconds since the last beat, or None if no service runs."""
    with suppress(OSError), (folder / _NAME).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return abs(time.time() - os.fstat(file.fileno()).st_mtime)
    return None
