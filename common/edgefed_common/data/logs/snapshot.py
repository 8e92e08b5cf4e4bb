"""A device's logs, which grow and rotate, as one fixed snapshot for each training session."""

import logging
import threading
from dataclasses import replace
from pathlib import Path

import msgspec

from edgefed_common.data.formats.files import ChangedError, DataFile, take_file
from edgefed_common.data.formats.listing import by_clock, class_of, find_files, oldest_first
from edgefed_common.data.formats.records import is_npz
from edgefed_common.data.holdout import LocalData, hold_out
from edgefed_common.data.limits import CACHE_BYTES
from edgefed_common.data.logs.cache import Cache, key_of
from edgefed_common.data.markers import with_markers
from edgefed_common.data.notes import Notes
from edgefed_common.data.options import DataOptions
from edgefed_common.data.read import reading_of
from edgefed_common.data.reading import ReadSpec
from edgefed_common.data.remarks import QuotingError, remark_of
from edgefed_common.data.table import Table
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.task_names import TaskName

log = logging.getLogger(__name__)

_ATTEMPTS = 3
_MORE = "the device's log has more"


class _Fingerprint(msgspec.Struct, frozen=True):
    """The first bytes of a file, which can be found again after it is renamed or gzipped."""

    size_bytes: int
    sha256: str
    head: str
    label: str | None


class DataSource:
    def __init__(
        self,
        path_or_glob: Path | str,
        options: DataOptions,
        cache: Path,
        cache_bytes: int = CACHE_BYTES,
        task: TaskName = "classification",
    ) -> None:
        self._path = Path(path_or_glob)
        self._spec = ReadSpec(self._path.name or str(self._path), options, task=task)
        self._cache = Cache(cache, cache_bytes)
        self._lock = threading.Lock()
        self._current: dict[str, LocalData] = {}

    def open(self, session: str) -> LocalData:
        """The session's rows, to answer a server with: what quotes a cell goes to the log."""
        with self._lock:
            if session not in self._current:
                self._current = {}
                try:
                    table = self.snapshot(session)
                except QuotingError as error:
                    log.warning("%s", error)
                    raise InputError(f"{error.remark.unquoted} ({_MORE})") from None
                except (EdgefedError, OSError):
                    raise
                except Exception as error:
                    log.exception("could not read %s", self._path)
                    cause = type(error).__name__
                    raise EdgefedError(f"{cause} in reading {self._spec.name} ({_MORE})") from None
                table.log_quotes()
                self._current = {session: hold_out(table, self._spec.options)}
            return self._current[session]

    def snapshot(self, session: str) -> Table:
        """The complete rows that were there when this training session first asked."""
        session_key = key_of(str(self._path), self._spec, session)
        return with_markers(self._taken(session_key), self._spec.options)

    def _taken(self, session_key: str) -> Table:
        for _ in range(_ATTEMPTS - 1):
            try:
                return self._resumed(session_key) or self._fresh(session_key)
            except (ChangedError, FileNotFoundError):
                log.info("a log was rotated while it was being read; starting again")
        return self._resumed(session_key) or self._fresh(session_key)

    def _fresh(self, session_key: str) -> Table:
        notes = Notes()
        files = self._files(notes)
        table = self._table(files, notes)
        self._cache.remember(session_key, list(map(_fingerprint, files)))
        return table

    def _resumed(self, session_key: str) -> Table | None:
        taken = self._cache.recall(session_key, list[_Fingerprint])
        if taken is None:
            return None
        if table := self._cache.stored_table(self._key(taken)):
            return table
        notes = Notes()
        present = self._files(notes)
        found = [file for part in taken if (file := _find_again(part, present))]
        if len(found) < len(taken):
            log.warning("this training session's rows are gone; it goes on with today's")
            return None
        return self._table(found, notes)

    def _files(self, notes: Notes) -> list[DataFile]:
        options = self._spec.options
        written = by_clock(find_files(self._path, options, notes))
        paths = oldest_first(written)
        if paths != written and (options.max_rows or options.holdout == "tail"):
            notes.say(
                f"the files' times and names differ on their order; by name, {paths[0].name} is "
                f"the oldest and {paths[-1].name} the newest"
            )
        files = []
        for path in paths:
            try:
                label = class_of(path, self._path, options)
                file = replace(take_file(path, growing=True), label=label)
                is_npz(file)  # An archive that is still being written fails here.
            except InputError as error:
                if len(paths) == 1:
                    raise
                notes.say("passed over a file: " + remark_of(error))
            else:
                files.append(file)
        return [file for file in files if file.size_bytes]

    def _table(self, files: list[DataFile], notes: Notes) -> Table:
        return self._cache.table(
            self._key(list(map(_fingerprint, files))),
            lambda: reading_of(files, self._spec, notes),
            self._spec.options.max_rows,
        )

    def _key(self, taken: list[_Fingerprint]) -> str:
        return key_of(self._spec, taken)


def _fingerprint(file: DataFile) -> _Fingerprint:
    return _Fingerprint(file.size_bytes, file.sha256, key_of(file.head), file.label)


def _find_again(taken: _Fingerprint, present: list[DataFile]) -> DataFile | None:
    for file in present:
        if key_of(file.head[: taken.size_bytes]) == taken.head:
            part = take_file(file.path, taken.size_bytes, growing=True)
            if part.sha256 == taken.sha256:
                return replace(part, label=taken.label)
    return None
