"""`edgefed bench budget`: what a time budget costs in accuracy, and saves in time.

Ten simulated devices share two or so cores, so the wall clock says nothing about a fleet. Each
device has a clock of its own instead: its thread's CPU time, which a slow device counts five
times. A round takes as long as its slowest device, and the server's time is left out.
"""

import logging
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import click

from edgefed import datasets
from edgefed.figures import show
from edgefed.simulation.in_process import simulate_in_process
from edgefed.simulation.scenario import Scenario, settings_for
from edgefed_common.commands import json_option
from edgefed_common.data import DataOptions, Table
from edgefed_server.run_folder import RunFolder

log = logging.getLogger(__name__)

_CLIENTS = 10
_SLOWNESS = 5


def _trial(table: Table, seed: int, budget_s: float | None) -> dict[str, float]:
    values = {"seed": seed, "early_stop_window": 0, "time_budget_s": budget_s}
    settings = settings_for(table, values)
    scenario = Scenario.divide(table, "dirichlet:0.3", _CLIENTS, settings, DataOptions())
    slowness = {name: _SLOWNESS if n % 2 else 1 for n, name in enumerate(scenario.clients)}
    with tempfile.TemporaryDirectory(prefix="edgefed-") as path:
        folder = RunFolder(Path(path))
        summary = simulate_in_process(
            scenario, settings, folder, workers=1, slowness=slowness.__getitem__
        )
        trained = [record for record in folder.clients() if record.status == "trained"]
    by_round, by_client = defaultdict(list), defaultdict(list)
    for record in trained:
        by_round[record.round].append(record.cpu_seconds or 0.0)
        by_client[record.client].append(record.cpu_seconds or 0.0)
    score = summary.files["float32"].test
    assert score and score.accuracy is not None and score.balanced_accuracy is not None
    slow = (record for record in trained if slowness[record.client] > 1)
    full_speed = [statistics.median(by_client[name]) / slowness[name] for name in by_client]
    return {
        "accuracy": 100 * score.accuracy,
        "balanced_accuracy": 100 * score.balanced_accuracy,
        "seconds": sum(map(max, by_round.values())),
        "slow_work_share": statistics.fmean(record.work_share or 1 for record in slow),
        "full_speed_round_s": statistics.fmean(full_speed),
    }


def against_waiting(seeds: range) -> dict[str, Any]:
    """The budget is what a round takes a full-speed device with an average number of rows."""
    table, trials = datasets.load("dry-bean"), defaultdict(list)
    for seed in seeds:
        waited = _trial(table, seed, None)
        budgeted = _trial(table, seed, waited["full_speed_round_s"])
        for name, figures in (("waited for", waited), ("time budget", budgeted)):
            del figures["full_speed_round_s"]
            trials[name].append(figures)
            shown = ", ".join(f"{key} {value:.4g}" for key, value in figures.items())
            log.info("seed %d, %s: %s", seed, name, shown)
    waited, budgeted = (
        {key: statistics.fmean(run[key] for run in runs) for key in runs[0]}
        for runs in trials.values()
    )
    return {
        "seeds": len(seeds),
        "means": [
            {"slow_devices": name, **figures}
            for name, figures in zip(trials, (waited, budgeted), strict=True)
        ],
        "points_lost": waited["accuracy"] - budgeted["accuracy"],
        "balanced_points_lost": waited["balanced_accuracy"] - budgeted["balanced_accuracy"],
        "share_of_the_time": budgeted["seconds"] / waited["seconds"],
    }


@click.command()
@click.option("--seeds", type=click.IntRange(1, 100), default=5, show_default=True, metavar="N")
@json_option
def command(seeds: int, as_json: bool) -> None:
    """Dry Bean on ten devices, half of them at a fifth of the speed."""
    show(against_waiting(range(seeds)), as_json)
