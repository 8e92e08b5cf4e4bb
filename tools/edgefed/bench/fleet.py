"""`edgefed bench fleet`: the memory of real processes on Dry Bean, and what the link costs."""

import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import click

from edgefed import datasets
from edgefed.figures import show
from edgefed.local.fleet import LocalFleet, wait_until
from edgefed.local.processes import cpu_seconds, peak_rss_mb, rss_mb
from edgefed.simulation.in_process import simulate_in_process
from edgefed.simulation.scenario import Scenario
from edgefed_common.commands import json_option
from edgefed_common.data import DataOptions, Table
from edgefed_common.data.write import write_csv
from edgefed_common.errors import EdgefedError
from edgefed_common.settings import Settings
from edgefed_server.daemon.jobs import Job
from edgefed_server.events import Event, RoundDone
from edgefed_server.run_folder import RunFolder
from edgefed_server.status import RunStatus

_AGENTS = 4
_EARLY, _LATE = 10, 200
_SETTINGS = Settings(rounds=_LATE + 10, early_stop_window=0, min_clients=_AGENTS)
"""A few rounds more than are measured, so that the export is not."""


def measure() -> dict[str, Any]:
    table = datasets.load("dry-bean")
    divided = Scenario.divide(table, "iid", _AGENTS, _SETTINGS, DataOptions())
    # No rows on the server, which a fleet does not have either.
    scenario = Scenario(divided.clients, divided.options, divided.data, None)
    with tempfile.TemporaryDirectory(prefix="edgefed-") as scratch:
        folder = Path(scratch)
        alone, linked = RunFolder(folder / "in-process"), RunFolder(folder / "fleet")
        alone_cpu_s = _in_process(scenario, alone)
        with LocalFleet(folder) as fleet:
            fresh_mb = rss_mb(fleet.server.pid)
            _add_agents(fleet, scenario.clients)
            early, late = _watch_rounds(fleet, linked)
            peak_mb = max(peak_rss_mb(agent.pid) for agent in fleet.agents.values())
            _add_agents(fleet, {"everything": table})
            one = Settings(rounds=_EARLY, devices=("everything",))
            _finish(fleet, fleet.admin.submit(Job(settings=one, out=str(folder / "one"))))
            figures = {
                "agents": _AGENTS,
                "agent_peak_rss_mb": peak_mb,
                "agent_peak_rss_mb_with_every_row": peak_rss_mb(fleet.agents["everything"].pid),
                "server_idle_rss_mb_at_start": fresh_mb,
                "server_idle_rss_mb_after_training": rss_mb(fleet.server.pid),
            }
        for who in ("agent", "server"):
            figures[f"{who}_rss_mb_at_round_{_EARLY}"] = early[who]
            figures[f"{who}_rss_mb_at_round_{_LATE}"] = late[who]
            figures[f"{who}_rss_growth"] = late[who] / early[who] - 1
        extra_cpu_s = (late["cpu"] - early["cpu"] - alone_cpu_s) / (_LATE - _EARLY)
        return figures | {
            "round_ms_in_process": _round_ms(alone),
            "round_ms_on_the_link": _round_ms(linked),
            "link_ms_per_agent_per_round": (_round_ms(linked) - _round_ms(alone)) / _AGENTS,
            "link_cpu_ms_per_agent_per_round": 1000 * extra_cpu_s / _AGENTS,
            "load_average": os.getloadavg()[0],  # Above the cores, only the CPU figure holds.
        }


def _in_process(scenario: Scenario, folder: RunFolder) -> float:
    """The CPU time from the early round to the late one."""
    clock = {}

    def tell(event: Event) -> None:
        if isinstance(event, RoundDone):
            clock[event.record.round] = time.process_time()

    simulate_in_process(scenario, _SETTINGS, folder, tell)
    return clock[_LATE] - clock[_EARLY]


def _add_agents(fleet: LocalFleet, tables: dict[str, Table]) -> None:
    for name, table in tables.items():
        write_csv(table, fleet.folder / f"{name}.csv")
    fleet.add_agents({name: fleet.folder / f"{name}.csv" for name in tables})


def _watch_rounds(fleet: LocalFleet, folder: RunFolder) -> list[dict[str, float]]:
    """The largest agent's memory, the server's, and everyone's CPU time, at the two rounds."""
    run = fleet.admin.submit(Job(settings=_SETTINGS, out=str(folder.path), name="beans"))
    agents, metrics = [agent.pid for agent in fleet.agents.values()], folder.path / "metrics.csv"
    wait_until(metrics.exists, "the training session to start")
    samples = []
    for number in (_EARLY, _LATE):
        wait_until(partial(_has_round, metrics, number), f"round {number}", poll_s=0.005)
        samples.append(
            {
                "agent": max(map(rss_mb, agents)),
                "server": rss_mb(fleet.server.pid),
                "cpu": sum(map(cpu_seconds, [*agents, fleet.server.pid])),
            }
        )
    _finish(fleet, run)
    return samples


def _has_round(metrics: Path, number: int) -> bool:
    return metrics.read_bytes().count(b"\n") > number + 1


def _finish(fleet: LocalFleet, run: RunStatus) -> None:
    run = fleet.admin.follow(run)
    if run.state in ("failed", "aborted"):
        raise EdgefedError(f"the training session did not finish: {run.reason}")


def _round_ms(folder: RunFolder) -> float:
    return 1000 * statistics.median(r.round_seconds for r in folder.rounds()[_EARLY:_LATE])


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Memory of an agent and of the server over 200 rounds, and the link's cost.

    The link's cost is what a round takes beyond the same round on the in-process grid.
    """
    show(measure(), as_json)
