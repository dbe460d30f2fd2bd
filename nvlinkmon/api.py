"""Profiles a block of Python, as docs/reference/profile.md describes. No other module is public."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nvlinkmon.common.delivery import check_distinct
from nvlinkmon.common.errors import NvlinkmonError, UnavailableError, UsageError
from nvlinkmon.common.files import replace_file
from nvlinkmon.hardware.selection import parse_gpus
from nvlinkmon.health.verdict import Finding
from nvlinkmon.profile import INTERVAL, LONGEST_INTERVAL, SHORTEST_INTERVAL
from nvlinkmon.profile.document import GpuProfile, Phase, ProfileDocument
from nvlinkmon.profile.tables import as_html, as_text
from nvlinkmon.tools.run.marks import LONGEST_NAME
from nvlinkmon.tools.run.sampling import Request
from nvlinkmon.tools.run.session import Session

__all__ = [
    "Finding",
    "GpuProfile",
    "NvlinkmonError",
    "Phase",
    "Profile",
    "Summary",
    "UnavailableError",
    "UsageError",
]

_Path = str | os.PathLike[str]


class Summary(ProfileDocument):
    """What the GPUs moved. Its attributes are the keys of the file that `save` writes.

    `print` shows it as `nvlinkmon run` does, and a notebook shows it as a table.
    """

    def rows(self) -> list[dict[str, Any]]:
        """Return a flat row for each GPU, as `pandas.DataFrame` takes them. None is unknown."""
        return [
            {name: value for name, value in vars(gpu).items() if name != "links"}
            for gpu in self.gpus
        ]

    def link_rows(self) -> list[dict[str, Any]]:
        """Return a row for each link of each GPU."""
        return [{"index": gpu.index, **asdict(link)} for gpu in self.gpus for link in gpu.links]

    def phase_rows(self) -> list[dict[str, Any]]:
        """Return a row for each phase and GPU."""
        return [
            {"phase": phase.name, "count": phase.count, "seconds": phase.seconds, **asdict(gpu)}
            for phase in self.phases
            for gpu in phase.gpus
        ]

    def save(self, path: _Path) -> None:
        """Write the JSON that `nvlink-bw report` draws."""
        replace_file(Path(path), self.as_json())

    def __repr__(self) -> str:
        return as_text(self).rstrip()

    def _repr_html_(self) -> str:
        return as_html(self)


class Profile:
    """Measures NVLink and PCIe traffic for the time of a `with` block.

    Another process takes the samples, so they never wait for this one's GIL, and no CUDA is
    started. A missing driver or a fault of ours never disturbs the block: `summary` raises it.
    """

    def __init__(
        self,
        gpus: str | int | Iterable[str | int] | None = None,
        *,
        interval: float = INTERVAL,
        trace: _Path | None = None,
        merge: _Path | None = None,
        record: _Path | None = None,
        demo: bool = False,
    ) -> None:
        """The arguments are the options of `nvlinkmon run`.

        `gpus` are nvidia-smi's indices or UUIDs. By default they are those that CUDA would show.
        """
        if not (
            isinstance(interval, int | float) and SHORTEST_INTERVAL <= interval <= LONGEST_INTERVAL
        ):
            raise UsageError(
                f"interval takes seconds from {SHORTEST_INTERVAL} to {LONGEST_INTERVAL}, "
                f"not {interval!r}."
            )
        if merge is not None and trace is None:
            raise UsageError("merge needs trace.", "Name the merged file with trace=.")
        listed = gpus if isinstance(gpus, Iterable) and not isinstance(gpus, str) else [gpus]
        selectors = None if gpus is None else parse_gpus(",".join(map(str, listed)))
        files = [None if path is None else Path(path).absolute() for path in (record, trace, merge)]
        check_distinct({"record": files[0], "trace": files[1]})
        self._request = Request(interval, selectors, demo, *files)
        self._problems: list[str] = []
        self._session: Session | None = None
        self._running = False
        self._owner = 0
        """The process that started it. A forked child that leaves the block must not end it."""

    def __enter__(self) -> "Profile":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begin, once the first readings are in. The calling thread must live until `stop`."""
        if self._session:
            raise UsageError("this profile has been started before.", "Make a new Profile.")
        self._session = session = Session(self._request, self._problems.append)
        try:
            session.open(job_exists=True)
        except BaseException:  # Ctrl-C, or an exception of one of the job's signal handlers
            session.close()
            raise
        session.begin(())
        self._running, self._owner = True, os.getpid()

    def stop(self) -> None:
        """End the profile, and wait for its last readings and its files."""
        if self._session and self._running and self._owner == os.getpid():
            self._running = False
            try:
                self._session.end(None)
            finally:
                self._session.close()

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Count the time and the bytes of a `with` block under `name`, and add up its repeats.

        CUDA works on after a call returns. So synchronise before the block ends, or its last
        copies count for the next phase. Outside a running profile this does nothing.
        """
        session = self._session
        marks = session.marks if session and self._running and not session.failure else None
        name = str(name)[:LONGEST_NAME].encode(errors="replace").decode()
        entered = marks is not None and marks.enter(name)
        try:
            yield
        finally:
            if marks and entered:
                marks.leave(name)

    def summary(self) -> Summary:
        """Return the result, or raise an `NvlinkmonError` that says why there is none."""
        if not self._session or self._running:
            raise UsageError("the profile has not ended.", "Call summary() after the with block.")
        if not (profile := self._session.profile):
            raise self._session.failure or UnavailableError("the profile was interrupted.")
        problems = (problem[:1].upper() + problem[1:] for problem in self._problems)
        return Summary(**vars(replace(profile, mentions=(*profile.mentions, *problems))))
