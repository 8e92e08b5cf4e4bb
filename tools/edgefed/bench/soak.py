"""`edgefed bench soak`: a schedule at work, for three agents and an ESP32, through kills."""

import logging
import random
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import click
import numpy as np
import psutil

from edgefed.esp32.host import HostDevice, build_host_device
from edgefed.esp32.settings import settings_from_state
from edgefed.figures import show
from edgefed.local.fleet import LocalFleet, wait_until
from edgefed.local.processes import disk_mb, rss_mb
from edgefed.local.sensor_logs import SensorLog, draw
from edgefed_common.commands import json_option
from edgefed_common.settings import Settings
from edgefed_server.daemon import schedules
from edgefed_server.daemon.jobs import Job, Schedule
from edgefed_server.registry.catalog import Catalog
from edgefed_server.status import RunStatus

log = logging.getLogger(__name__)

_MODEL = "soak"
_AGENTS = ("pi-0", "pi-1", "pi-2")
_KEPT_RUNS = 2
_ROWS_KEPT, _ROWS_ADDED = 1000, 150
_EVERY_S = 2
_LONGEST_OUTAGE_S = 1.0
_SETTINGS = Settings(rounds=20, learning_rate=0.05, min_clients=2, round_timeout_s=60)


def soak(folder: Path, sessions: int, seed: int) -> dict[str, Any]:
    build_host_device()
    with LocalFleet(folder, keep_runs=_KEPT_RUNS) as fleet:
        trial = _Trial(fleet, seed)
        settings = settings_from_state(fleet.state, _MODEL, poll_s=1)
        with HostDevice(settings, folder / "esp32") as device:
            job = Job(settings=_SETTINGS, out=str(fleet.state.runs_folder), name=_MODEL)
            fleet.admin.schedule(Schedule(job, _EVERY_S))
            trial.storm(sessions)
            levels = trial.calm(max(sessions // 2, 3))
            runs = trial.end()
            newest = Catalog(fleet.state.models_folder).known(_MODEL).live.version
            device.wait_for_version(newest, 60)
            values, labels = draw(np.random.default_rng(seed), 200)
            predictions = device.classify(values)
        unfinished = [run for run in runs if run.state in ("failed", "aborted")]
        return {
            "sessions": len(runs),
            "sessions_under_kills": sessions,
            "server_kills": trial.kills["server"],
            "agent_kills": trial.kills.total() - trial.kills["server"],
            "kills_during_a_session": trial.kills_in_session,
            "finished": len(runs) - len(unfinished),
            "published": sum(run.published is not None for run in runs),
            "held_back": [run.held_back for run in runs if run.held_back],
            "unfinished": [run.reason for run in unfinished],
            "newest_version": newest,
            "device_version": predictions[-1].version,
            "device_accuracy": sum(p.label == y for p, y in zip(predictions, labels, strict=True))
            / len(labels),
            "run_folders": len(list(fleet.state.runs_folder.iterdir())),
            "tracebacks": sum(fleet.log(name).count("Traceback") for name in ("server", *_AGENTS)),
            "levels": levels,
        }


class _Trial:
    def __init__(self, fleet: LocalFleet, seed: int) -> None:
        self.fleet, self.random = fleet, random.Random(seed)
        self.logs = [
            SensorLog(fleet.folder / f"{name}.csv", number, _ROWS_KEPT)
            for number, name in enumerate(_AGENTS)
        ]
        self.kills: Counter[str] = Counter()
        self.kills_in_session = 0
        self._past: dict[int, RunStatus] = {}
        self._session_s = 1.0
        data = {name: log.path for name, log in zip(_AGENTS, self.logs, strict=True)}
        fleet.add_agents(data, "--max-rows", str(_ROWS_KEPT))

    def storm(self, sessions: int) -> None:
        """In each training session, at a random moment, kill the server or an agent."""
        victims = [
            "server",
            *self.random.choices(["server", *_AGENTS], [2, 1, 1, 1], k=sessions - 2),
        ]
        victims.append(self.random.choice(_AGENTS))
        for victim in victims:
            run = wait_until(self._look, "a scheduled run to start", poll_s=0.02)
            time.sleep(self.random.uniform(0, self._session_s))
            self.kills_in_session += self._look() is not None
            self._kill_and_restart(victim)
            self._see_out(run)

    def calm(self, sessions: int) -> list[dict[str, float]]:
        """What each training session leaves behind: the least seen while it ran, or just after."""
        self.fleet.wait_online(_AGENTS)
        levels = []
        for _ in range(sessions):
            samples = self._see_out(wait_until(self._look, "a scheduled run to start"))
            floor = {name: min(sample[name] for sample in samples) for name in samples[0]}
            levels.append({"session": len(self._past), **floor})
        return levels

    def end(self) -> list[RunStatus]:
        schedules.remove(self.fleet.state.store, _MODEL)
        time.sleep(1)  # The daemon may just have found it due.
        wait_until(
            lambda: not self._look() and not self.fleet.admin.status().queued, "the last run"
        )
        self._look()
        return list(self._past.values())

    def _kill_and_restart(self, victim: str) -> None:
        self.kills[victim] += 1
        if victim == "server":
            self.fleet.kill_server()
        else:
            self.fleet.kill_agent(victim)
        time.sleep(self.random.uniform(0, _LONGEST_OUTAGE_S))
        if victim == "server":
            self.fleet.start_server()
        else:
            self.fleet.start_agent(victim)

    def _see_out(self, run: RunStatus) -> list[dict[str, float]]:
        """Wait for a run's end, taking samples. Then the logs grow."""
        samples = []

        def ended() -> RunStatus | None:
            self._look()
            samples.append(self._sample())
            return self._past.get(run.id)

        run = wait_until(ended, f"run {run.id} to end", poll_s=0.2)
        log.info("run %d %s%s", run.id, run.state, f": {run.reason}" if run.reason else "")
        if run.started and run.ended and run.state != "failed":
            self._session_s = min(run.ended - run.started, self._session_s * 2)
        for sensor_log in self.logs:
            sensor_log.grow(_ROWS_ADDED)
        return samples

    def _look(self) -> RunStatus | None:
        """Note the runs that have ended, and give the one that is running."""
        status = self.fleet.admin.status()
        self._past |= {run.id: run for run in status.past}
        return status.running

    def _sample(self) -> dict[str, float]:
        server, agents = self.fleet.server.pid, [p.pid for p in self.fleet.agents.values()]
        return {
            "server_rss_mb": rss_mb(server),
            "server_files": psutil.Process(server).num_fds(),
            "server_disk_mb": disk_mb(self.fleet.state.path),
            "agent_rss_mb": max(map(rss_mb, agents)),
            "agent_files": max(psutil.Process(pid).num_fds() for pid in agents),
            "agents_disk_mb": disk_mb(self.fleet.folder / "agents"),
        }


@click.command()
@click.option("--sessions", type=click.IntRange(2, 1000), default=30, show_default=True)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@json_option
def command(sessions: int, seed: int, as_json: bool) -> None:
    """Scheduled training sessions on growing logs, while the server and agents are killed.

    Half as many follow undisturbed, since a process that is restarted can hide a leak.
    """
    with tempfile.TemporaryDirectory(prefix="edgefed-") as scratch:
        show(soak(Path(scratch), sessions, seed), as_json)
