"""The queue: one job at a time, on a thread of its own, picked up again after a restart."""

import logging
import threading
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.heap import give_memory_back
from edgefed_common.settings import Settings
from edgefed_server.daemon.history import History, RunEntry
from edgefed_server.daemon.job_runner import JobRunner
from edgefed_server.daemon.jobs import Job, News
from edgefed_server.events import Event, Notice, RoundDone, Started, Waiting
from edgefed_server.fleet.grid import FleetGrid
from edgefed_server.run_folder import SUMMARY, RunFolder
from edgefed_server.status import RunStatus
from edgefed_server.training import Checkpoint

log = logging.getLogger(__name__)

_MOST_FRUITLESS_STARTS = 5
_JOURNALS_KEPT = 3
_WHOLE_EVENTS = 50
"""Older rounds lose their clients, or a long run on a large fleet would fill the memory."""


class Journal:
    """One run's events, kept for those who follow it or ask later."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._lock = threading.Lock()
        self._events: list[Event] = []

    def add(self, event: Event) -> None:
        with self._lock:
            self._events.append(event)
            if len(self._events) > _WHOLE_EVENTS:
                old = self._events[-_WHOLE_EVENTS - 1]
                if isinstance(old, RoundDone):
                    self._events[-_WHOLE_EVENTS - 1] = replace(old, clients=[])

    def since(self, cursor: int) -> tuple[list[Event], int]:
        """The events from a position on, less the waits that are over, and the next position."""
        with self._lock:
            events, end = self._events[cursor:], len(self._events)
        return [e for e in events if not isinstance(e, Waiting) or e is events[-1]], end

    def outline(self) -> list[Event]:
        """Every event, with the clients of the newest round alone: a status is asked for often."""
        events, _ = self.since(0)
        newest = next((event for event in reversed(events) if isinstance(event, RoundDone)), None)
        return [
            replace(event, clients=[])
            if isinstance(event, RoundDone) and event is not newest
            else event
            for event in events
        ]


class RunQueue:
    def __init__(
        self,
        history: History,
        runner: JobRunner,
        new_grid: Callable[[], FleetGrid],
        watch: Callable[[Event | RunStatus], None],
    ) -> None:
        """`watch` is told each run's events, and then the run as it ended."""
        self._history = history
        self._runner = runner
        self._new_grid = new_grid
        self._watch = watch
        self._changed = threading.Condition()
        self._running: tuple[int, FleetGrid] | None = None
        self._journals: dict[int, Journal] = {}
        self._latest: Journal | None = None
        for entry in history.entries():
            if entry.run.state == "running":
                history.update(entry.with_run(state="queued"))

    def start(self) -> None:
        threading.Thread(target=self._work, name="queue", daemon=True).start()

    def submit(self, job: Job, *, scheduled: bool = False, begun: bool = False) -> RunStatus:
        with self._changed:
            taken = any(entry.run.folder == job.out for entry in self._unfinished())
            if taken and job.kind != "evaluate":  # Evaluations just replace one another.
                raise InputError(
                    f"a training session is already writing to {job.out}; choose another --out, "
                    f"or follow that one with `edgefed server resume {job.out}`"
                )
            run = RunStatus(
                id=self._history.next_id(),
                kind=job.kind,
                folder=job.out,
                name=job.name,
                scheduled=scheduled,
                submitted=time.time(),
            )
            self._history.save(RunEntry(run, job, begun))
            self._changed.notify()
            return run

    def resume(self, folder: str) -> RunStatus | None:
        """The run that goes on in this folder, or None if it has finished."""
        with self._changed:
            entry = next((e for e in self._history.entries()[::-1] if e.run.folder == folder), None)
            if entry and not entry.run.over:
                return entry.run
            saved = Checkpoint(RunFolder(Path(folder)))
            if not saved.exists():
                if (Path(folder) / SUMMARY).is_file():
                    return None
                why = f" ({entry.run.reason})" if entry and entry.run.reason else ""
                raise InputError(f"{folder} holds no checkpoint{why}; start with `server train`")
            setup = saved.setup()
            if setup.data.partition:
                raise InputError(f"{folder} is a simulation's, which a fleet cannot go on with")
            if entry is None:
                return self.submit(Job(settings=setup.settings, out=folder), begun=True)
            return self.submit(entry.job, scheduled=entry.run.scheduled, begun=True)

    def stop(self, folder: str | None) -> RunStatus | None:
        """End the running job, or the one in this folder. Returns it, if there is one."""
        with self._changed:
            for entry in self._unfinished():
                if folder not in (None, entry.run.folder):
                    continue
                if self._running and self._running[0] == entry.run.id:
                    self._running[1].stop()
                else:
                    reason = "it was taken off the queue"
                    self._history.save(
                        entry.with_run(state="cancelled", reason=reason, ended=time.time())
                    )
                return entry.run
        return None

    def news(self, run_id: int, cursor: int) -> News:
        entry = self._history.get(run_id)  # Before the events: a run that is over has told all.
        if entry is None:
            raise EdgefedError("the server no longer knows this run")
        journal = self._journals.get(run_id)
        events, cursor = journal.since(cursor) if journal else ([], cursor)
        ahead = sum(other.run.id < run_id for other in self._unfinished())
        return News(entry.run, ahead, events, cursor)

    def latest_journal(self) -> Journal | None:
        """An evaluation tells nothing, and leaves the last training session on show."""
        return self._latest

    def _unfinished(self) -> list[RunEntry]:
        return [entry for entry in self._history.entries() if not entry.run.over]

    def _work(self) -> None:
        while True:
            with self._changed:
                entry = self._changed.wait_for(self._unfinished)[0]
                entry = entry.with_run(state="running", started=entry.run.started or time.time())
                entry = replace(entry, fruitless_starts=entry.fruitless_starts + 1)
                grid, journal = self._new_grid(), Journal(entry.job.settings)
                self._running = entry.run.id, grid
                kept = list(self._journals.items())[1 - _JOURNALS_KEPT :]
                self._journals = dict([*kept, (entry.run.id, journal)])
                self._latest = self._latest if entry.job.kind == "evaluate" else journal
                self._history.update(entry)
            log.info("run %d started: %s", entry.run.id, entry.run.folder)
            run = replace(self._attempt(entry, grid, journal), ended=time.time())
            log.info("run %d %s%s", run.id, run.state, f": {run.reason}" if run.reason else "")
            with self._changed:
                self._running = None
                self._history.update(replace(self._history.get(run.id) or entry, run=run))
                self._prune()
            self._watch(run)
            give_memory_back()

    def _attempt(self, entry: RunEntry, grid: FleetGrid, journal: Journal) -> RunStatus:
        def tell(event: Event) -> None:
            nonlocal entry
            if isinstance(event, Started) and not entry.begun:
                self._history.update(entry := replace(entry, begun=True))
            elif isinstance(event, RoundDone) and entry.fruitless_starts:
                self._history.update(entry := replace(entry, fruitless_starts=0))
            elif isinstance(event, Notice):
                log.info("run %d: %s", entry.run.id, event.text)
            journal.add(event)
            self._watch(event)

        try:
            if entry.fruitless_starts > _MOST_FRUITLESS_STARTS:
                raise EdgefedError(
                    f"the server went down {_MOST_FRUITLESS_STARTS} times before this run could "
                    "finish a round; check its memory and power, then resume"
                )
            return self._runner.run(entry, grid, tell)
        except EdgefedError as error:
            reason, bad_input = str(error), isinstance(error, InputError)
        except OSError as error:
            reason, bad_input = f"{error.filename or entry.run.folder}: {error.strerror}", False
        except Exception as error:  # Whatever it was, tomorrow's run is to start.
            log.exception("run %d hit a fault in edgefed", entry.run.id)
            reason, bad_input = f"a fault in edgefed ({error!r}); see the server's log", False
        return replace(entry.run, state="failed", reason=reason, bad_input=bad_input)

    def _prune(self) -> None:
        registry = self._runner.registry
        try:
            live = {version.run for name in registry.names() if (version := registry.live(name))}
            self._history.prune(self._runner.state.config.keep_runs, live)
        except (EdgefedError, OSError) as error:
            log.error("cannot prune old runs: %s", error)
