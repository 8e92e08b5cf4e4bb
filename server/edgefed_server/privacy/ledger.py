"""Every noised release that a device has been part of, over all training sessions."""

import sqlite3
import threading
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from edgefed_common.stored import check_format
from edgefed_server import store
from edgefed_server.damage import DamagedStateError
from edgefed_server.privacy.accountant import composed_epsilon

_TABLE = """
CREATE TABLE IF NOT EXISTS charges (
    session TEXT NOT NULL,
    device TEXT NOT NULL,
    noise_multiplier REAL NOT NULL,
    releases INTEGER NOT NULL,
    PRIMARY KEY (session, device)
)"""
_MIGRATIONS = ((_TABLE,),)
_CHARGES = "SELECT session, device, noise_multiplier, releases FROM charges ORDER BY rowid"


class Ledger:
    """An SQLite file, which is checked when it is opened and made if it is not there.

    With no path it lives in memory, which suits a simulation. A server opens its own through
    `ServerState.ledger`, which knows whether there should be a file.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._lock = threading.Lock()
        self._path = path or Path(":memory:")
        if path is None:
            self._db = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            self._db.execute(_TABLE)
            return
        if not path.exists():
            store.create_database(path, _MIGRATIONS)
        with store.explained(path):
            self._db = store.connect(path)
        try:
            with self._transaction():
                check_format(path, self._header("user_version"), len(_MIGRATIONS))
                store.check_database(path, self._db, _MIGRATIONS)
                self._check_seal()
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        self._db.close()

    def charge(self, session: str, devices: Iterable[str], noise_multiplier: float) -> None:
        """Returns once the charge is on disk. Call it before the release, never after."""
        rows = [(session, device, noise_multiplier, 1) for device in devices]
        self._add(rows, "releases + 1")

    def releases(self, session: str) -> dict[str, int]:
        with self._transaction():
            query = "SELECT device, releases FROM charges WHERE session = ?"
            return dict(self._db.execute(query, (session,)))

    def totals(self, delta: float) -> dict[str, float]:
        """Each device's epsilon over all training sessions."""
        multipliers = defaultdict(list)
        for _, device, noise_multiplier, releases in self._charges():
            multipliers[device].append(noise_multiplier / releases**0.5)
        return {device: composed_epsilon(spent, delta) for device, spent in multipliers.items()}

    def absorb(self, path: Path) -> None:
        """Take in another copy's charges, so that restoring an old backup forgets none."""
        with closing(Ledger(path)) as other:
            self._add(other._charges(), "max(releases, excluded.releases)")

    def _charges(self) -> list[tuple[str, str, float, int]]:
        with self._transaction():
            return self._db.execute(_CHARGES).fetchall()

    def _add(self, rows: list[tuple[str, str, float, int]], releases_if_known: str) -> None:
        with self._transaction("IMMEDIATE"):
            self._check_seal()
            self._db.executemany(
                "INSERT INTO charges VALUES (?, ?, ?, ?)"
                f" ON CONFLICT (session, device) DO UPDATE SET releases = {releases_if_known}",
                rows,
            )
            self._db.execute(f"PRAGMA application_id = {self._checksum()}")

    def _check_seal(self) -> None:
        """SQLite would not notice a changed number. 0 is the seal of a new file, or of 0.1.0's."""
        if self._header("application_id") not in (0, self._checksum()):
            raise DamagedStateError(self._path)

    def _checksum(self) -> int:
        return zlib.crc32(msgspec.msgpack.encode(self._db.execute(_CHARGES).fetchall())) >> 1

    def _header(self, field: str) -> int:
        return int(self._db.execute(f"PRAGMA {field}").fetchone()[0])

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[None]:
        with self._lock, store.explained(self._path), self._db:
            self._db.execute(f"BEGIN {kind}")
            yield
