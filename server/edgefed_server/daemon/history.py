"""The runs that are queued, running and past, and the rule by which old ones go."""

import logging
import shutil
import threading
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from edgefed_common.errors import EdgefedError
from edgefed_server.daemon.jobs import Job, schedule_key
from edgefed_server.status import RunStatus
from edgefed_server.store import Store

log = logging.getLogger(__name__)

_REMEMBERED = 100
_EVALUATIONS_REMEMBERED = 10


class RunEntry(msgspec.Struct, frozen=True):
    run: RunStatus
    job: Job
    begun: bool = False
    """The checkpoint in its folder is its own, and not that of a run that it is to overwrite."""
    fruitless_starts: int = 0
    """How often it has been started since it last finished a round."""

    def with_run(self, **changes: Any) -> "RunEntry":
        return replace(self, run=replace(self.run, **changes))


class History:
    """Held in memory and written through, so that a full disk cannot hide how a run ended."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.RLock()
        self._unsaved: set[int] = set()
        with store.reading() as database:
            rows = database.execute("SELECT id, entry FROM runs ORDER BY id").fetchall()
        self._entries = {row["id"]: store.decode(row["entry"], RunEntry) for row in rows}

    def entries(self) -> list[RunEntry]:
        """The oldest first."""
        return list(self._entries.copy().values())

    def get(self, run_id: int) -> RunEntry | None:
        return self._entries.get(run_id)

    def last_scheduled(self) -> dict[str, RunStatus]:
        """By `schedule_key`, each schedule's latest run that is over, and was not cancelled."""
        over = (e.run for e in self.entries() if e.run.over and e.run.state != "cancelled")
        return {schedule_key(run.name, run.kind): run for run in over if run.scheduled}

    def next_id(self) -> int:
        return max(self._entries.copy(), default=0) + 1

    def save(self, entry: RunEntry) -> None:
        """Raises, and changes nothing, if the entry cannot be stored."""
        with self._lock:
            with self._store.writing() as database:
                content = msgspec.json.encode(entry).decode()
                database.execute("REPLACE INTO runs VALUES (?, ?)", (entry.run.id, content))
            self._entries[entry.run.id] = entry
            self._unsaved.discard(entry.run.id)

    def update(self, entry: RunEntry) -> None:
        """What cannot be stored now is left for `catch_up`."""
        with self._lock:
            try:
                self.save(entry)
            except EdgefedError as error:
                log.error("%s", error)
                self._entries[entry.run.id] = entry
                self._unsaved.add(entry.run.id)

    def catch_up(self) -> None:
        with self._lock:
            for run_id in self._unsaved & self._entries.keys():
                self.save(self._entries[run_id])

    def prune(self, keep_runs: int, live_folders: Collection[str | None]) -> None:
        """Each schedule keeps its newest folders and its live model's. No other is deleted."""
        folders: Counter[str | None] = Counter()
        taken = {e.run.folder for e in self.entries() if not (e.run.scheduled and e.run.over)}
        latest = {run.id for run in self.last_scheduled().values()}
        runs = [entry.run for entry in reversed(self.entries())]
        # Evaluations can be frequent, and must not push training sessions out.
        evaluations = [run for run in runs if run.kind == "evaluate" and run.over]
        forgotten = [r.id for r in evaluations[_EVALUATIONS_REMEMBERED:] if r.id not in latest]
        for age, run in enumerate(run for run in runs if run.kind != "evaluate"):
            if run.scheduled and run.folder not in taken and Path(run.folder).exists():
                taken.add(run.folder)  # A run that was resumed has an entry for each time.
                folders[run.name] += 1
                if folders[run.name] <= keep_runs or run.folder in live_folders:
                    continue
                shutil.rmtree(run.folder, ignore_errors=True)
            if age >= _REMEMBERED and run.over and run.id not in latest:
                forgotten.append(run.id)
        if forgotten:
            with self._lock, self._store.writing() as database:
                database.executemany("DELETE FROM runs WHERE id = ?", zip(forgotten))
                for run_id in forgotten:
                    del self._entries[run_id]
