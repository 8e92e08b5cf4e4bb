"""Every noised release that a device has been part of, over all training sessions."""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from edgefed_common.errors import EdgefedError
from edgefed_server.privacy.accountant import composed_epsilon

FORMAT = 1

_TABLE = """
CREATE TABLE IF NOT EXISTS charges (
    session TEXT NOT NULL,
    device TEXT NOT NULL,
    noise_multiplier REAL NOT NULL,
    releases INTEGER NOT NULL,
    PRIMARY KEY (session, device)
)"""


class Ledger:
    """An SQLite file. With no path it lives in memory, which suits a simulation."""

    def __init__(self, path: Path | None = None) -> None:
        self._lock = threading.Lock()
        self._db = _connect(path or ":memory:")

    def close(self) -> None:
        self._db.close()

    def charge(self, session: str, devices: Iterable[str], noise_multiplier: float) -> None:
        """Returns once the charge is on disk. Call it before the release, never after."""
        with self._lock, self._db:
            self._db.executemany(
                "INSERT INTO charges VALUES (?, ?, ?, 1)"
                " ON CONFLICT (session, device) DO UPDATE SET releases = releases + 1",
                [(session, device, noise_multiplier) for device in devices],
            )

    def releases(self, session: str) -> dict[str, int]:
        with self._lock:
            query = "SELECT device, releases FROM charges WHERE session = ?"
            return dict(self._db.execute(query, (session,)))

    def totals(self, delta: float) -> dict[str, float]:
        """Each device's epsilon over all training sessions."""
        multipliers = defaultdict(list)
        with self._lock:
            query = "SELECT device, noise_multiplier, releases FROM charges"
            for device, noise_multiplier, releases in self._db.execute(query):
                multipliers[device].append(noise_multiplier / releases**0.5)
        return {device: composed_epsilon(spent, delta) for device, spent in multipliers.items()}

    def absorb(self, path: Path) -> None:
        """Take in another copy's charges, so that restoring an old backup forgets none."""
        with closing(_connect(path)) as other, self._lock, self._db:
            self._db.executemany(
                "INSERT INTO charges VALUES (?, ?, ?, ?) ON CONFLICT (session, device)"
                " DO UPDATE SET releases = max(releases, excluded.releases)",
                other.execute("SELECT session, device, noise_multiplier, releases FROM charges"),
            )


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, check_same_thread=False)
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > FORMAT:
        db.close()
        raise EdgefedError(f"{path} was written by a newer edgefed; upgrade to open it")
    db.execute("PRAGMA synchronous = EXTRA")
    if not found:
        db.execute(_TABLE)
        db.execute(f"PRAGMA user_version = {FORMAT}")
    return db
