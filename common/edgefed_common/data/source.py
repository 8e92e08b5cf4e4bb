"""A device's logs, which grow and rotate, as one fixed snapshot for each training session."""

import logging
import threading
from pathlib import Path

import msgspec

from edgefed_common.data.cache import Cache, key_of
from edgefed_common.data.extracts import ChangedError, Extract, extract_of, find_files
from edgefed_common.data.formats import is_npz
from edgefed_common.data.holdout import LocalData, hold_out
from edgefed_common.data.limits import CACHE_BYTES
from edgefed_common.data.notes import Notes
from edgefed_common.data.options import DataOptions
from edgefed_common.data.read import reading_of
from edgefed_common.data.sheets import Request
from edgefed_common.data.table import Table
from edgefed_common.errors import InputError

log = logging.getLogger(__name__)

_ATTEMPTS = 3


class _Taken(msgspec.Struct, frozen=True):
    """The first bytes of a file, which can be found again after it is renamed or gzipped."""

    size_bytes: int
    sha256: str
    head: str


class DataSource:
    def __init__(
        self,
        path_or_glob: Path | str,
        options: DataOptions,
        cache: Path,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        self._path = Path(path_or_glob)
        self._request = Request(self._path.name or str(self._path), options, living=True)
        self._cache = Cache(cache, cache_bytes)
        self._lock = threading.Lock()
        self._current: dict[str, LocalData] = {}

    def open(self, session: str) -> LocalData:
        """The complete rows that were there when this training session first asked."""
        with self._lock:
            if session not in self._current:
                self._current = {}
                table = self._snapshot(key_of(str(self._path), self._request, session))
                self._current = {session: hold_out(table, self._request.options)}
            return self._current[session]

    def _snapshot(self, session_key: str) -> Table:
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._resumed(session_key) or self._fresh(session_key)
            except (ChangedError, FileNotFoundError):
                log.info("a log was rotated while it was being read; starting again")
        return self._resumed(session_key) or self._fresh(session_key)

    def _fresh(self, session_key: str) -> Table:
        notes = Notes()
        extracts = self._extracts(notes)
        table = self._table(extracts, notes)
        self._cache.remember(session_key, list(map(_taken, extracts)))
        return table

    def _resumed(self, session_key: str) -> Table | None:
        taken = self._cache.recall(session_key, list[_Taken])
        if taken is None:
            return None
        if table := self._cache.stored_table(self._key(taken)):
            return table
        notes = Notes()
        present = self._extracts(notes)
        found = [extract for part in taken if (extract := _find_again(part, present))]
        if len(found) < len(taken):
            log.warning("this training session's rows are gone; it goes on with today's")
            return None
        return self._table(found, notes)

    def _extracts(self, notes: Notes) -> list[Extract]:
        """Oldest first: rotated logs are numbered backwards, but keep their times."""
        files = sorted(find_files(self._path, notes), key=lambda file: file.stat().st_mtime_ns)
        extracts = []
        for file in files:
            try:
                extract = extract_of(file)
                is_npz(extract)  # An archive that is still being written fails here.
            except InputError as error:
                if len(files) == 1:
                    raise
                notes.say(f"passed over a file: {error}")
            else:
                extracts.append(extract)
        return [extract for extract in extracts if extract.size_bytes]

    def _table(self, extracts: list[Extract], notes: Notes) -> Table:
        return self._cache.table(
            self._key(list(map(_taken, extracts))),
            lambda: reading_of(extracts, self._request, notes),
            self._request.options.max_rows,
        )

    def _key(self, taken: list[_Taken]) -> str:
        return key_of(self._request, taken)


def _taken(extract: Extract) -> _Taken:
    return _Taken(extract.size_bytes, extract.sha256, key_of(extract.head))


def _find_again(taken: _Taken, present: list[Extract]) -> Extract | None:
    for extract in present:
        if key_of(extract.head[: taken.size_bytes]) == taken.head:
            part = extract_of(extract.path, taken.size_bytes)
            if part.sha256 == taken.sha256:
                return part
    return None
