"""The server's SQLite file, which the daemon and the commands share, and how any is opened."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TypeVar

import msgspec

from edgefed_common.errors import EdgefedError
from edgefed_common.files import write_atomically
from edgefed_common.stored import check_format
from edgefed_server.damage import DamagedStateError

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
_NO_FAULT_OF_THE_FILE = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOMEM,
    sqlite3.SQLITE_READONLY,
)


class Store:
    """Each transaction has a connection of its own, so any thread or process may use it."""

    def __init__(self, path: Path, migrations: Migrations = MIGRATIONS) -> None:
        self.path, self._migrations = path, migrations
        with self.reading() as database:
            version = _version(database)
        check_format(path, version, len(migrations))
        if version < len(migrations):
            with self.writing() as database:
                _migrate(database, migrations)

    @classmethod
    def create(cls, path: Path, migrations: Migrations = MIGRATIONS) -> "Store":
        create_database(path, migrations)
        return cls(path, migrations)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with explained(self.path), closing(connect(self.path)) as connection:
            connection.row_factory = sqlite3.Row
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """A transaction, which is on the disk when the block ends and undone if it raises."""
        with self.reading() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection
            connection.execute("COMMIT")

    def check(self) -> None:
        with explained(self.path), closing(connect(self.path)) as database:
            check_database(self.path, database, self._migrations)

    def decode(self, cell: str, record_type: type[Record]) -> Record:
        """A cell that holds JSON. A newer edgefed may have stored a setting that this one lacks."""
        try:
            return msgspec.json.decode(cell, type=record_type)
        except (msgspec.DecodeError, TypeError) as error:
            otherwise = f"upgrade, if a newer edgefed wrote it ({error})"
            raise DamagedStateError(self.path, otherwise) from None


def create_database(path: Path, migrations: Migrations) -> None:
    """In one step, so that an empty file is always damage and never a beginning."""
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        _migrate(database, migrations)
        write_atomically(path, database.serialize(), private=True)


def connect(path: Path) -> sqlite3.Connection:
    """Left to itself, SQLite would make a missing or emptied file into a new database."""
    address = f"{path.absolute().as_uri()}?mode=rw"
    database = sqlite3.connect(
        address, _BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False, uri=True
    )
    with ExitStack() as on_failure:
        on_failure.callback(database.close)
        if _version(database) < 1:
            raise DamagedStateError(path)
        # Below EXTRA, a power cut just after a commit can undo it.
        database.execute("PRAGMA synchronous = EXTRA")
        on_failure.pop_all()
    return database


def check_database(path: Path, database: sqlite3.Connection, migrations: Migrations) -> None:
    """Its pages and indexes agree, its tables are those that were made, and every cell reads."""
    tables = "SELECT name, sql FROM sqlite_master WHERE type = 'table'"
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as new:
        _migrate(new, migrations)
        expected = new.execute(tables).fetchall()
    whole = database.execute("PRAGMA integrity_check(1)").fetchall() == [("ok",)]
    if not (whole and {*expected} <= {*database.execute(tables)}):
        raise DamagedStateError(path)
    for name, _ in expected:
        database.execute(f"SELECT * FROM {name}").fetchall()


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Tell damage from a disk that is full, busy or failing, for which a restore is no remedy."""
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        if path.exists() and getattr(error, "sqlite_errorcode", 0) & 0xFF in _NO_FAULT_OF_THE_FILE:
            raise EdgefedError(f"cannot use {path}: {error}") from None
        raise DamagedStateError(path) from None


def _migrate(database: sqlite3.Connection, migrations: Migrations) -> None:
    for statements in migrations[_version(database) :]:
        for statement in statements:
            database.execute(statement)
    database.execute(f"PRAGMA user_version = {len(migrations)}")


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])
