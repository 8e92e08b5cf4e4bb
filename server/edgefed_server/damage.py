"""Stored state that is not what was written. It is named, and never taken for empty state."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path

from edgefed_common.errors import EdgefedError

Check = Callable[[], object]
"""Reads something, and raises if it cannot."""

_TRUSTED_S = 3600


class DamagedStateError(EdgefedError):
    def __init__(self, path: Path, otherwise: str | None = None) -> None:
        """`otherwise` is a remedy for someone who has no backup."""
        remedy = f"restore a backup, or {otherwise}" if otherwise else "restore a backup"
        super().__init__(f"{path} is missing or damaged; {remedy}")


def findings(checks: Iterable[Check]) -> list[str]:
    found = []
    for check in checks:
        try:
            check()
        except EdgefedError as error:
            found.append(str(error))
        except OSError as error:
            found.append(f"cannot use {error.filename or 'the state folder'}: {error.strerror}")
    return list(dict.fromkeys(found))


class Inspector:
    """Spares files that passed a check, until they change or an hour is up: SD cards rot."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._passed: dict[Path, object] = {}
        self._since = time.monotonic()

    def run(self, path: Path, check: Check) -> None:
        """`path` is a file, or a folder of files."""
        if time.monotonic() - self._since > _TRUSTED_S:
            self.forget()
        stamp = _stamp(path)
        if stamp is None or self._passed.get(path) != stamp:
            check()
            self._passed[path] = stamp


def _stamp(path: Path) -> object:
    try:
        files = sorted(path.iterdir()) if path.is_dir() else [path]
        return [(s.st_ino, s.st_size, s.st_ctime_ns) for s in map(Path.stat, files)]
    except OSError:
        return None
