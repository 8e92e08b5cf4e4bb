"""Plans, schemas and model files, which the server sends once and then names by digest."""

import threading
from collections.abc import Iterable

from edgefed_common.messages import digest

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
