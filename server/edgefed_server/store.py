"""The server's SQLite file, which the daemon and the commands share."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from edgefed_common.errors import EdgefedError
from edgefed_common.stored import check_format

Record = TypeVar("Record")

Migrations = Sequence[Sequence[str]]
"""The statements that lead from each version to the next. Append one; never edit one."""

MIGRATIONS: Migrations = (
    (
        """CREATE TABLE invitations (
            device TEXT PRIMARY KEY, secret_sha256 BLOB NOT NULL UNIQUE,
            expires REAL NOT NULL, used INTEGER NOT NULL DEFAULT 0)""",
        """CREATE TABLE devices (
            name TEXT PRIMARY KEY, credential_sha256 BLOB NOT NULL UNIQUE, joined REAL NOT NULL,
            revoked INTEGER NOT NULL DEFAULT 0, last_seen REAL, description TEXT)""",
        """CREATE TABLE schedules (
            name TEXT PRIMARY KEY, every_s REAL NOT NULL, due REAL NOT NULL,
            job TEXT NOT NULL)""",
        "CREATE TABLE runs (id INTEGER PRIMARY KEY, entry TEXT NOT NULL)",
    ),
)

_BUSY_TIMEOUT_S = 30


class Store:
    """Each transaction has a connection of its own, so any thread or process may use it."""

    def __init__(self, path: Path, migrations: Migrations = MIGRATIONS) -> None:
        self.path = path
        path.touch(0o600)
        with self.reading() as database:
            version = _version(database)
        check_format(path, version, len(migrations))
        if version < len(migrations):
            with self.writing() as database:
                for statements in migrations[_version(database) :]:
                    for statement in statements:
                        database.execute(statement)
                database.execute(f"PRAGMA user_version = {len(migrations)}")

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        try:
            connection = sqlite3.connect(self.path, _BUSY_TIMEOUT_S, isolation_level=None)
            with closing(connection):
                connection.row_factory = sqlite3.Row
                yield connection
        except sqlite3.OperationalError as error:
            raise EdgefedError(f"cannot use {self.path}: {error}") from None
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise EdgefedError(f"{self.path} is damaged ({error}); restore a backup") from None

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction, which is on the disk when the block ends and undone if it raises."""
        with self.reading() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def decode(self, cell: str, record_type: type[Record]) -> Record:
        """A cell that holds JSON. A newer edgefed may have stored a setting that this one lacks."""
        try:
            return msgspec.json.decode(cell, type=record_type)
        except msgspec.DecodeError as error:
            raise EdgefedError(
                f"{self.path} is damaged, or was written by a newer edgefed ({error}); "
                "upgrade, or restore a backup"
            ) from None


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
