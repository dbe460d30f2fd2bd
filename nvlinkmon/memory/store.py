"""Reads and changes the memory in a state folder. Several processes may do so at once."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from nvlinkmon.common.durations import DAY
from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.health.events import Event, Level
from nvlinkmon.memory import codec
from nvlinkmon.memory.database import (
    READ_ERRORS,
    DamageError,
    connected,
    drafted,
    is_damage,
    readable_rows,
    verify,
)
from nvlinkmon.memory.ledger import forget_old
from nvlinkmon.memory.location import no_memory
from nvlinkmon.memory.model import Memory

EVENT_SECONDS = 90 * DAY
MOST_EVENTS = 20_000
_ROOM_TO_MAKE = 1000
_DAMAGED_COPIES = 3
_LEAST_FREE_BYTES = 2**17
DISK_FULL = "the memory's disk is full, so a new failure may not be kept"


@dataclass
class Change:
    """The memory to edit, and the events to add to it."""

    memory: Memory
    events: list[Event] = field(default_factory=list)


class Store:
    """Every method raises `UnavailableError` if the file cannot be used."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "memory.db"

    @classmethod
    def existing(cls, folder: Path | None) -> "Store":
        """For a command that needs a memory, and must not make one."""
        if not folder or cls(folder).read() is None:
            raise UnavailableError(f"{no_memory(folder)}.")
        return cls(folder)

    @property
    def disk_is_full(self) -> bool:
        with suppress(OSError):
            usage = os.statvfs(self.folder)
            return bool(usage.f_blocks) and usage.f_bavail * usage.f_frsize < _LEAST_FREE_BYTES
        return False

    def read(self) -> Memory | None:
        """Return None if there is no memory. Of a damaged one, return what can be read."""
        with self._explained("read"):
            if not self.path.exists():
                return None
            with self._unless_damaged(), self._transaction("BEGIN") as database:
                return _decode(dict(database.execute("SELECT * FROM state")))
            return self._salvaged_memory()

    def events(self, since: float = 0.0) -> tuple[list[Event], bool]:
        """Return the events from that time on, and whether the file is whole."""
        with self._explained("read"):
            with self._unless_damaged(), self._transaction("BEGIN") as database:
                query = "SELECT body FROM events WHERE time >= ?"
                bodies = [body for (body,) in database.execute(query, [since])]
                events = list(_decodable(bodies))
                return sorted(events, key=lambda event: event.wall), len(events) == len(bodies)
            return [event for event in self._salvaged_events() if event.wall >= since], False

    @contextmanager
    def changing(self, *, thoroughly: bool = True) -> Iterator[Change]:
        """Commit the block's edits as one. A missing or damaged file is replaced first."""
        with self._explained("write"):
            if not self.path.exists():
                self._create()
            elif not self._is_whole(thoroughly):
                self._replace_damaged()
            with self._transaction("BEGIN IMMEDIATE", thoroughly=False) as database:
                before = dict(database.execute("SELECT * FROM state"))
                change = Change(_decode(before))
                yield change
                _save(database, change, before)
                database.execute("COMMIT")

    @contextmanager
    def _transaction(self, begin: str, *, thoroughly: bool = True) -> Iterator[sqlite3.Connection]:
        with connected(self.path) as database:
            database.execute(begin)
            verify(database, self.path, thoroughly=thoroughly)
            yield database

    def _is_whole(self, thoroughly: bool) -> bool:
        with self._unless_damaged(), self._transaction("BEGIN", thoroughly=thoroughly) as database:
            _decode(dict(database.execute("SELECT * FROM state")))
            return True
        return False

    def _create(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with drafted(self.path) as (_, draft), suppress(FileExistsError):  # Another was faster.
            os.link(draft, self.path)

    def _replace_damaged(self) -> None:
        with self.path.open("r+b") as damaged:
            fcntl.flock(damaged, fcntl.LOCK_EX | fcntl.LOCK_NB)  # Only one process repairs it.
            if not os.path.samestat(os.fstat(damaged.fileno()), self.path.stat()):
                return
            copy = self.folder / f"damaged-{time.time_ns()}.db"
            message = (
                f"the memory was damaged, and may have lost a failure. What could be read is "
                f"kept, and the old file is {copy}."
            )
            event = Event(time.time(), Level.WARN, "memory_damaged", message)
            with drafted(self.path) as (database, draft):
                database.execute("BEGIN")
                _save(database, Change(self._salvaged_memory(), [*self._salvaged_events(), event]))
                database.execute("COMMIT")
                os.link(self.path, copy)
                draft.replace(self.path)
        for old in sorted(self.folder.glob("damaged-*.db"))[:-_DAMAGED_COPIES]:
            old.unlink()

    def _salvaged_memory(self) -> Memory:
        memory = Memory()
        for row in readable_rows(self.path, "state"):
            with suppress(*codec.MALFORMED):
                codec.decode_into(memory, *row)
        memory.damaged = time.time()
        return memory

    def _salvaged_events(self) -> list[Event]:
        bodies = (row[-1] for row in readable_rows(self.path, "events"))
        return sorted(_decodable(bodies), key=lambda event: event.wall)

    @contextmanager
    def _unless_damaged(self) -> Iterator[None]:
        """Leave the block quietly at damage, so that the code after it can salvage."""
        try:
            yield
        except READ_ERRORS as error:
            if not is_damage(error):
                raise

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, *READ_ERRORS) as error:
            cause = getattr(error, "strerror", None) or str(error) or "it is damaged"
            raise UnavailableError(
                f"cannot {verb} the memory {str(self.path)!r}: {cause}.",
                "Run as root, and check --state-dir and the free space there.",
            ) from None


def _decode(rows: dict[str, str]) -> Memory:
    memory = Memory()
    try:
        for name, body in rows.items():
            codec.decode_into(memory, name, body)
    except codec.MALFORMED:
        raise DamageError from None
    return memory


def _decodable(bodies: Iterable[str]) -> Iterator[Event]:
    for body in bodies:
        with suppress(*codec.MALFORMED):
            yield codec.decode_event(body)


def _save(database: sqlite3.Connection, change: Change, before: dict[str, str] = {}) -> None:  # noqa: B006
    """Write only what has changed, so that a quiet machine's disk stays idle."""
    forget_old(change.memory, time.time())
    after = codec.encode_memory(change.memory)
    database.executemany("REPLACE INTO state VALUES (?, ?)", after.items() - before.items())
    gone = ([name] for name in before.keys() - after.keys())
    database.executemany("DELETE FROM state WHERE name = ?", gone)
    if change.events:
        rows = ((event.wall, event.code, codec.encode_event(event)) for event in change.events)
        database.executemany("INSERT INTO events VALUES (?, ?, ?)", rows)
        _prune(database)


def _prune(database: sqlite3.Connection) -> None:
    """Over the limit, the most frequent kind of event loses its oldest, so a storm hides none."""
    database.execute("DELETE FROM events WHERE time < ?", [time.time() - EVENT_SECONDS])
    while database.execute("SELECT count(*) FROM events").fetchone()[0] > MOST_EVENTS:
        database.execute(
            "DELETE FROM events WHERE rowid IN (SELECT rowid FROM events WHERE code = "
            "(SELECT code FROM events GROUP BY code ORDER BY count(*) DESC LIMIT 1) "
            "ORDER BY time LIMIT ?)",
            [_ROOM_TO_MAKE],
        )
