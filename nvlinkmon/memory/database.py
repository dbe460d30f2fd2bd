"""The SQLite file: its tables, how a new one is made, and how a damaged one is read."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from nvlinkmon.common.errors import UnavailableError
from nvlinkmon.common.files import draft_of

SCHEMA = 1
"""It is stored as SQLite's `user_version`."""

_TABLES = f"""
CREATE TABLE state (name TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE events (time REAL NOT NULL, code TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX events_by_time ON events (time);
PRAGMA user_version = {SCHEMA};
"""
_BUSY_SECONDS = 3.0
_LONGEST_SKIP = 2**32


class DamageError(Exception):
    """The file holds something that we never wrote."""


READ_ERRORS = (sqlite3.Error, DamageError, UnicodeDecodeError)
"""Python fails to decode SQLite's message if that quotes a damaged name."""


def is_damage(error: Exception) -> bool:
    """SQLite's plain `DatabaseError` means corruption. A full disk or a lock has a subclass."""
    unreadable = type(error) is sqlite3.OperationalError and str(error).startswith(
        ("no such", "unsupported file format")
    )
    return unreadable or type(error) in (DamageError, sqlite3.DatabaseError, UnicodeDecodeError)


@contextmanager
def connected(path: Path) -> Iterator[sqlite3.Connection]:
    """Open the file for writing where that is allowed, and else for reading. Never create it.

    The journal is SQLite's default one. In WAL mode, a reader needs write access to the folder
    whenever no writer is connected.
    """
    uri = f"{path.absolute().as_uri()}?mode=rw"
    with closing(sqlite3.connect(uri, _BUSY_SECONDS, isolation_level=None, uri=True)) as database:
        database.text_factory = lambda data: data.decode(errors="replace")
        yield database


def verify(database: sqlite3.Connection, path: Path, *, thoroughly: bool) -> None:
    (schema,) = database.execute("PRAGMA user_version").fetchone()
    if SCHEMA < schema < 1000:
        raise UnavailableError(
            f"{str(path)!r} has schema {schema}, and this release reads {SCHEMA}.",
            "Upgrade nvlinkmon, or move the file away.",
        )
    if schema != SCHEMA:  # A file is never published without its tables.
        raise DamageError
    if thoroughly and database.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
        raise DamageError


@contextmanager
def drafted(path: Path) -> Iterator[tuple[sqlite3.Connection, Path]]:
    """Yield an empty memory beside `path`, which everyone may read and the folder's owner write."""
    with draft_of(path) as (draft, _):
        with draft.open("xb") as file:
            give_to_owner(file.fileno(), path.parent)
        with connected(draft) as database:
            database.executescript(_TABLES)
            yield database, draft


def give_to_owner(descriptor: int, folder: Path) -> None:
    """A file that root makes must not lock out the service."""
    os.fchmod(descriptor, 0o644)
    with suppress(PermissionError):
        os.fchown(descriptor, folder.stat().st_uid, folder.stat().st_gid)


def readable_rows(path: Path, table: str) -> list[Any]:
    """Return each row that can still be read. A plain scan would end at the first damaged page."""
    rows = {}
    with suppress(*READ_ERRORS), connected(path) as database:
        database.execute("PRAGMA writable_schema = ON")  # SQLite then opens a file that is cut off.

        def walk(rowid: int, condition: str) -> tuple[int, bool]:
            """Collect rows from here on. Return the last rowid, and whether damage ended it."""
            query = f"SELECT rowid, * FROM {table} WHERE rowid {condition} LIMIT 1"
            try:
                while (row := database.execute(query, [rowid]).fetchone()) and row[0] not in rows:
                    rowid, rows[row[0]] = row[0], row[1:]
            except READ_ERRORS:
                return rowid, True
            return rowid, False

        start, skip = 0, 1
        while skip < _LONGEST_SKIP:
            end, damaged = walk(start, "> ? ORDER BY rowid")
            if end > start or not damaged:  # We are past the damage, and may have skipped rows.
                walk(start + 1, "< ? ORDER BY rowid DESC")
                skip = 1
            if not damaged:
                break
            start, skip = end + skip, skip + skip // 16 + 1
    return list(rows.values())
