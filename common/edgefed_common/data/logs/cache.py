"""Converted rows on disk, which are mapped and so take no memory of the process's own.

`KEY.rows` holds a record for each row, and `KEY.table` describes it. `KEY.session` names the bytes
that a training session took. Each has a checksum, and all can be made again from the data.
"""

import fcntl
import hashlib
import logging
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from edgefed_common.data.formats.files import BLOCK_BYTES
from edgefed_common.data.limits import CACHE_BYTES, MAX_ROWS
from edgefed_common.data.reading import Reading
from edgefed_common.data.table import Outline, Table
from edgefed_common.errors import EdgefedError
from edgefed_common.files import write_atomically

log = logging.getLogger(__name__)

T = TypeVar("T")

_FORMAT = 9
"""Part of every key, so that another version's files are never opened, and age out.
It changes whenever the same bytes may come to be read differently."""
_KEPT_TABLES = 3
_KEPT_SESSIONS = 32


class _CachedTable(msgspec.Struct, frozen=True):
    outline: Outline
    rows: int
    oldest: int
    """The file is a ring, so that keeping the newest rows never needs room for all."""
    crc32: int


def key_of(*parts: Any) -> str:
    return hashlib.sha256(msgspec.json.encode((_FORMAT, *parts))).hexdigest()[:32]


class Cache:
    def __init__(self, folder: Path, cap_bytes: int = CACHE_BYTES) -> None:
        self._folder = folder
        self._cap_bytes = cap_bytes

    def table(self, key: str, read: Callable[[], Reading], max_rows: int | None) -> Table:
        """The rows stored under a key. If they are absent or damaged, they are read first."""
        with self._locked():
            stored = self._intact(key) or self._store(key, read(), max_rows)
            return self._mapped(key, stored)

    def stored_table(self, key: str) -> Table | None:
        with self._locked():
            stored = self._intact(key)
            return self._mapped(key, stored) if stored else None

    def recall(self, key: str, kind: type[T]) -> T | None:
        return _read_sealed(self._folder / f"{key}.session", kind)

    def remember(self, key: str, record: object) -> None:
        with self._locked():
            for old in self._oldest_first("*.session")[: 1 - _KEPT_SESSIONS]:
                old.unlink()
            _write_sealed(self._folder / f"{key}.session", record)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _oldest_first(self, pattern: str) -> list[Path]:
        return sorted(self._folder.glob(pattern), key=lambda path: path.stat().st_mtime_ns)

    def _intact(self, key: str) -> _CachedTable | None:
        path = self._folder / f"{key}.rows"
        stored = _read_sealed(path.with_suffix(".table"), _CachedTable)
        if stored and path.is_file() and _crc32(path) == stored.crc32:
            return stored
        if path.exists():
            log.warning("the cache of converted rows is damaged; reading the data again")
        return None

    def _mapped(self, key: str, stored: _CachedTable) -> Table:
        layout = _layout(stored.outline)
        records = np.asarray(np.memmap(self._folder / f"{key}.rows", layout, "r"))
        arrays: dict[str, Any] = {name: records[name] for name in layout.names or ()}
        positions = np.arange(stored.oldest, stored.oldest + len(records), dtype=np.int32)
        positions %= len(records)
        return Table(**vars(stored.outline), **arrays, positions=positions)

    def _store(self, key: str, reading: Reading, max_rows: int | None) -> _CachedTable:
        path = self._folder / f"{key}.rows"
        _discard(path)
        for partial in (*self._folder.glob(".*.table.*"), *self._folder.glob(".*.session.*")):
            partial.unlink()
        for orphan in self._folder.glob("*.rows"):
            if not orphan.with_suffix(".table").exists():  # A conversion that was cut short
                orphan.unlink()
        layout = _layout(reading.outline)
        capacity = max(1, min(max_rows or MAX_ROWS, self._cap_bytes // layout.itemsize))
        try:
            rows = self._write_ring(path, reading, layout, capacity)
            if rows > capacity:
                why = "as --max-rows says" if capacity == max_rows else "which fill the cache"
                reading.notes.say(f"kept the newest {capacity:,} of {rows:,} rows, {why}")
            oldest = rows % capacity if rows > capacity else 0
            stored = _CachedTable(reading.finished(), min(rows, capacity), oldest, _crc32(path))
            _write_sealed(path.with_suffix(".table"), stored)
        except BaseException as error:
            _discard(path)
            if isinstance(error, OSError):
                raise EdgefedError(
                    f"cannot convert {reading.outline.name} into {self._folder}: {error.strerror}; "
                    "free some space there, or keep fewer rows with --max-rows"
                ) from None
            raise
        return stored

    def _write_ring(
        self, path: Path, reading: Reading, layout: np.dtype[Any], capacity: int
    ) -> int:
        others = {other: other.stat().st_size for other in self._oldest_first("*.rows")}
        rows = 0
        with path.open("wb") as file:
            for batch in reading.batches():
                records = np.empty(len(batch.y), layout)
                for name in layout.names or ():
                    records[name] = getattr(batch, name)
                room_bytes = self._cap_bytes - min(rows + len(records), capacity) * layout.itemsize
                while others and (len(others) >= _KEPT_TABLES or sum(others.values()) > room_bytes):
                    _discard(oldest := next(iter(others)))
                    del others[oldest]
                while len(records):
                    fitting, records = np.split(records, [capacity - rows % capacity])
                    file.seek(rows % capacity * layout.itemsize)
                    file.write(fitting.tobytes())
                    rows += len(fitting)
            file.flush()
            os.fsync(file.fileno())
        return rows


def _layout(outline: Outline) -> np.dtype[Any]:
    numbers = [("steps", "<f4"), ("ordinals", "<i4"), ("y", "<i2"), ("places", "<i2")]
    targets = [("targets", "<f4")] * (outline.task != "classification")
    return np.dtype([("x", "<f4", outline.shape), *targets, *numbers])


def _discard(rows: Path) -> None:
    rows.with_suffix(".table").unlink(missing_ok=True)
    rows.unlink(missing_ok=True)


def _crc32(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            crc = zlib.crc32(block, crc)
    return crc


def _write_sealed(path: Path, record: object) -> None:
    content = msgspec.json.encode(record)
    write_atomically(path, b"%08x" % zlib.crc32(content) + content)


def _read_sealed(path: Path, kind: type[T]) -> T | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    if content[:8] != b"%08x" % zlib.crc32(content[8:]) or not content[8:]:
        return None
    return msgspec.json.decode(content[8:], type=kind)
