"""Schedules, the queue and pruning, with no devices and no clock to wait for."""

import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edgefed.local.fleet import wait_until
from edgefed_common.settings import Settings
from edgefed_server.config import ServerConfig
from edgefed_server.daemon import schedules
from edgefed_server.daemon.history import History, RunEntry
from edgefed_server.daemon.jobs import Job, Schedule
from edgefed_server.daemon.queue import Journal, RunQueue
from edgefed_server.events import RoundDone, Waiting
from edgefed_server.registry.catalog import Catalog
from edgefed_server.state import ServerState
from edgefed_server.status import RunStatus

DAY_S = 86400


@pytest.fixture
def state(tmp_path):
    return ServerState.create(tmp_path / "server", ServerConfig())


def job(out, name="line"):
    return Job(settings=Settings(), out=str(out), name=name)


def past(history, folder, *, name="line", scheduled=True, state="completed", made=True):
    if made:
        folder.mkdir()
    run = RunStatus(
        id=history.next_id(),
        state=state,
        folder=str(folder),
        name=name,
        scheduled=scheduled,
        submitted=0,
    )
    history.save(RunEntry(run, job(folder, name)))


def runner(state, history, do):
    jobs = SimpleNamespace(state=state, registry=Catalog(state.models_folder), run=do)
    return RunQueue(history, jobs, lambda: None, lambda event: None)


@given(st.integers(0, 10**9), st.integers(1, 366 * DAY_S), st.integers(0, 2 * 10**9))
@settings(derandomize=True)
def test_the_next_time_is_within_one_period_and_keeps_the_rhythm(due, every_s, now):
    following = schedules.next_due(due, every_s, now)
    assert now < following <= now + every_s
    assert (following - due) % every_s == 0


def test_a_schedule_runs_once_for_missed_days_and_never_piles_up(state, tmp_path, monkeypatch):
    history, start = History(state.store), time.time()
    queue = runner(state, history, None)
    schedules.add(state.store, Schedule(job(tmp_path), DAY_S))

    def runs_at(days, finish=True):
        monkeypatch.setattr(schedules, "time", SimpleNamespace(time=lambda: start + days * DAY_S))
        schedules.start_due(state.store, history, lambda due: queue.submit(due, scheduled=True))
        if finish:
            history.save(history.entries()[-1].with_run(state="completed"))
        return len(history.entries())

    assert [runs_at(0.01), runs_at(0.9), runs_at(1.01)] == [1, 1, 2]
    assert [runs_at(9.5), runs_at(9.6)] == [3, 3], "after a week without power"
    assert [runs_at(10.1, finish=False), runs_at(12.1, finish=False)] == [4, 4], "one that hangs"
    assert [runs_at(12.2), runs_at(12.3)] == [4, 5]
    assert [runs_at(-399.5), runs_at(-399.4), runs_at(-398.9)] == [6, 6, 7], "a clock set back"
    assert len({entry.run.folder for entry in history.entries()}) == 7


def test_pruning_keeps_the_newest_the_live_and_all_that_no_schedule_made(state, tmp_path):
    history, runs = History(state.store), tmp_path / "runs"
    runs.mkdir()
    (runs / "notes").mkdir()
    past(history, runs / "by-hand", scheduled=False)
    past(history, runs / "other", name="other")
    for day in range(6):
        past(history, runs / f"day-{day}")
    past(history, runs / "day-5", made=False)  # Resumed.
    for day in range(6, 9):
        past(history, runs / f"day-{day}", state="failed", made=False)
    past(history, runs / "today", state="running")
    history.prune(2, {str(runs / "day-1")})
    kept = {"notes", "by-hand", "other", "day-1", "day-4", "day-5", "today"}
    assert {path.name for path in runs.iterdir()} == kept


def test_the_history_stays_bounded_and_keeps_each_schedule_s_last_run(state, tmp_path):
    history = History(state.store)
    past(history, tmp_path / "weekly", name="weekly", state="failed", made=False)
    for hour in range(130):
        past(history, tmp_path / f"hour-{hour}")
    history.prune(2, ())
    reopened = History(state.store)
    assert len(reopened.entries()) == 101
    assert reopened.last_scheduled()["weekly"].state == "failed"


def test_a_follower_gets_each_round_s_clients_and_a_status_only_the_newest():
    journal = Journal(Settings())
    journal.add(Waiting([], ["pi"], 1, 30))
    for number in range(3):
        journal.add(RoundDone(number, ["pi"], None, None))
    events, cursor = journal.since(0)
    assert [event.clients for event in events] == [["pi"]] * 3
    assert journal.since(cursor) == ([], cursor)
    assert [event.clients for event in journal.outline()] == [[], [], ["pi"]]


def test_a_fault_in_one_run_is_reported_and_the_next_still_runs(state, tmp_path):
    def do(entry, grid, tell):
        if Path(entry.job.out).name == "first":
            raise KeyError("surprise")
        return replace(entry.run, state="completed")

    history = History(state.store)
    queue = runner(state, history, do)
    queue.submit(job(tmp_path / "first")), queue.submit(job(tmp_path / "second"))
    queue.start()
    wait_until(lambda: all(entry.run.over for entry in history.entries()), "both to end")
    first, second = (entry.run for entry in history.entries())
    assert (first.state, second.state) == ("failed", "completed")
    assert "surprise" in first.reason


def test_a_run_that_keeps_taking_the_server_down_is_given_up(state, tmp_path):
    history = History(state.store)
    past(history, tmp_path / "run", state="running")
    history.save(replace(history.get(1), fruitless_starts=5))
    runner(state, history, lambda *_: pytest.fail("it was started again")).start()
    wait_until(lambda: history.get(1).run.over, "it to end")
    assert history.get(1).run.state == "failed"
    assert "resume" in history.get(1).run.reason
