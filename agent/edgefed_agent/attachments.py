"""Plans, schemas and model files, which the server sends once and then names by digest."""

import logging
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from edgefed_common.files import write_atomically
from edgefed_common.messages import digest

log = logging.getLogger(__name__)

MOST_FILES = 32
MOST_BYTES = 256 << 20
_MOST_KEPT = 12


class MissingAttachmentsError(Exception):
    """Its text lists the digests, with commas."""


class Attachments:
    """The few used last. Losing them is harmless: the server sends them again when asked."""

    def __init__(self) -> None:
        self._store: dict[str, bytes] = {}
        self._lock = threading.Lock()

    def get(self, digests: list[str], arrived: Iterable[bytes]) -> list[bytes]:
        """The attachments with these digests, after taking in those that have just arrived."""
        with self._lock:
            self._store.update({digest(attachment): attachment for attachment in arrived})
            if missing := [name for name in digests if name not in self._store]:
                raise MissingAttachmentsError(",".join(missing))
            for name in digests:
                self._store[name] = self._store.pop(name)
            for name in list(self._store)[:-_MOST_KEPT]:
                del self._store[name]
            return [self._store[name] for name in digests]


class StoredAttachments:
    """A file for each, named by its digest. Only an arrival writes: use alone spares the SD card.

    The oldest arrivals go first. Memory holds just those of the latest request.
    """

    def __init__(self, folder: Path) -> None:
        self._lock = threading.Lock()
        self._folder = folder
        self._latest: dict[str, bytes] = {}

    def get(self, digests: list[str], arrived: Iterable[bytes]) -> list[bytes]:
        with self._lock:
            if new := {digest(attachment): attachment for attachment in arrived}:
                try:
                    self._write(new, in_use=digests)
                except OSError as error:
                    log.warning("cannot cache the plan in %s: %s", self._folder, error.strerror)
            at_hand = self._latest | new
            found = {name: at_hand.get(name) or self._read(name) for name in digests}
            self._latest = {name: content for name, content in found.items() if content is not None}
            if missing := [name for name in digests if name not in self._latest]:
                raise MissingAttachmentsError(",".join(missing))
            return [self._latest[name] for name in digests]

    def _read(self, name: str) -> bytes | None:
        """A damaged file counts as missing, and the server's copy then replaces it."""
        if name.isalnum():
            with suppress(OSError):
                content = (self._folder / name).read_bytes()
                if digest(content) == name:
                    return content
        return None

    def _write(self, new: dict[str, bytes], in_use: list[str]) -> None:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        files, size = len(new), sum(map(len, new.values()))
        stats = {path: path.stat() for path in self._folder.iterdir() if path.name not in new}
        for path in sorted(stats, key=lambda p: (p.name not in in_use, -stats[p].st_mtime_ns)):
            files, size = files + 1, size + stats[path].st_size
            if (files > MOST_FILES or size > MOST_BYTES) and path.name not in in_use:
                path.unlink()
        for name, content in new.items():
            write_atomically(self._folder / name, content, private=True)
