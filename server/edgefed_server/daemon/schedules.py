"""Training sessions and evaluations that recur."""

import math
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from edgefed_common.errors import InputError, suggestion
from edgefed_server.daemon.history import History
from edgefed_server.daemon.jobs import Job, Schedule, schedule_key
from edgefed_server.status import JobKind, ScheduleStatus
from edgefed_server.store import Store


def add(store: Store, schedule: Schedule) -> bool:
    """Store a schedule, which is due at once. Returns whether it replaces another."""
    name = schedule_key(schedule.job.name, schedule.job.kind)
    job = msgspec.json.encode(schedule.job).decode()
    with store.writing() as database:
        replaced = database.execute("DELETE FROM schedules WHERE name = ?", (name,)).rowcount
        database.execute(
            "INSERT INTO schedules VALUES (?, ?, ?, ?)", (name, schedule.every_s, time.time(), job)
        )
    return bool(replaced)


def remove(store: Store, name: str, kinds: Sequence[JobKind] = ("train",)) -> JobKind:
    """Remove the model's schedule of the first of these kinds that it has."""
    with store.writing() as database:
        for kind in kinds:
            key = schedule_key(name, kind)
            if database.execute("DELETE FROM schedules WHERE name = ?", (key,)).rowcount:
                return kind
        keys = database.execute("SELECT name FROM schedules")
        others = {row["name"].partition(":")[0] for row in keys} - {name}
    what = "schedule" if "train" in kinds else "schedule of evaluations"
    raise InputError(f"there is no {what} for {name!r}{suggestion(name, others)}")


def listing(store: Store, history: History) -> list[ScheduleStatus]:
    last = history.last_scheduled()
    return [
        ScheduleStatus(
            name=schedule.job.name or name,
            kind=schedule.job.kind,
            every_s=schedule.every_s,
            due=due,
            folder=schedule.job.out,
            last=last.get(name),
        )
        for name, schedule, due in _stored(store)
    ]


def next_due(due: float, every_s: float, now: float) -> float:
    """The first time after now that keeps the rhythm, however many were missed."""
    return due + (math.floor((now - due) / every_s) + 1) * every_s


def start_due(store: Store, history: History, submit: Callable[[Job], object]) -> None:
    """Queue each schedule that is due, unless its last run is still queued or running."""
    now = time.time()
    runs = (entry.run for entry in history.entries())
    busy = {schedule_key(run.name, run.kind) for run in runs if run.scheduled and not run.over}
    for name, schedule, due in _stored(store):
        clock_went_back = due > now + 2 * schedule.every_s
        if (due <= now or clock_went_back) and name not in busy:
            submit(_occurrence(schedule.job, now, history.next_id()))
            with store.writing() as database:
                database.execute(
                    "UPDATE schedules SET due = ? WHERE name = ? AND due = ?",
                    (next_due(due, schedule.every_s, now), name, due),
                )


def _occurrence(job: Job, now: float, number: int) -> Job:
    if job.kind == "evaluate":
        return job
    folder = Path(job.out) / f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H%M%SZ}-{number}"
    # With one seed for ever, a partial sample would pick the same devices in every run.
    settings = msgspec.structs.replace(job.settings, seed=(job.settings.seed + number) % 2**32)
    return msgspec.structs.replace(job, out=str(folder), settings=settings, overwrite=False)


def _stored(store: Store) -> list[tuple[str, Schedule, float]]:
    with store.reading() as database:
        rows = database.execute("SELECT * FROM schedules ORDER BY name").fetchall()
    return [
        (
            row["name"],
            Schedule(store.decode(row["job"], Job), row["every_s"]),
            row["due"],
        )
        for row in rows
    ]
