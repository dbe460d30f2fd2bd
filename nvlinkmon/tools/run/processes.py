"""Tells a job's processes from the others on a GPU."""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nvlinkmon.sources.readings import Users

_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_MOST_REMEMBERED = 10_000


def job_root() -> int:
    """Return the process whose descendants are the job. For a rank, that is its launcher."""
    return os.getppid() if any(name in os.environ for name in _RANK_VARIABLES) else os.getpid()


class JobProcesses:
    def __init__(self, root: int) -> None:
        self._root = root
        self._is_ours: dict[int, bool] = {}
        """A process stays the job's when its parent ends, or when it has ended itself."""

    def with_strangers(self, users: Users, *, job_exists: bool) -> Users:
        """Name the processes that are not the job's.

        In a container, /proc does not know the driver's ids.
        """
        if users.pids is None:
            return users
        if len(self._is_ours) > _MOST_REMEMBERED:
            self._is_ours.clear()
        for pid in set(users.pids) - self._is_ours.keys():
            ours = self._descends(pid)
            if ours is not None or not job_exists:
                self._is_ours[pid] = bool(ours)
        strangers = tuple(pid for pid in users.pids if self._is_ours.get(pid) is False)
        known = strangers or all(pid in self._is_ours for pid in users.pids)
        return replace(users, strangers=strangers if known else None)

    def _descends(self, pid: int) -> bool | None:
        """None means that /proc does not show the process."""
        ancestor = _parent(pid)
        if ancestor is None:
            return None
        while ancestor and self._root not in (pid, ancestor):
            ancestor = _parent(ancestor)
        return self._root in (pid, ancestor)


def _parent(pid: int) -> int | None:
    with suppress(OSError):
        # The fields are the id, the name in brackets, the state and the parent's id.
        return int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
    return None
