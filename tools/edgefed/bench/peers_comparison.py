"""Whole training sessions, edgefed's and the peers', in turns."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from edgefed import datasets
from edgefed.bench import peers_sessions as sessions
from edgefed.bench.epoch import ONE_THREAD
from edgefed.bench.peers_inputs import Inputs
from edgefed.bench.processes import Processes
from edgefed.bench.watching import Figures, take_turns
from edgefed.local_fleet import wait_until

Contender = Callable[[Inputs, Processes], Figures]

DEVICES: dict[str, Contender] = {
    "edgefed": sessions.agents,
    "flower_warm": sessions.warm_clients,
    "flower_warm_steps_per_execution": partial(sessions.warm_clients, whole_epoch=True),
    "flower_supernode": sessions.supernodes,
}
SIMULATION: dict[str, Contender] = {
    "edgefed": sessions.simulation,
    "edgefed_on_ray": partial(sessions.simulation, backend="ray"),
    "flower": sessions.stock_simulation,
    "flower_steps_per_execution": partial(sessions.stock_simulation, whole_epoch=True),
}


def compare(
    contenders: Mapping[str, Contender], ratios: tuple[str, ...], repeats: int
) -> list[dict[str, Any]]:
    """A row for each contender, with the figures in `ratios` also as multiples of edgefed's."""
    table = datasets.load("dry-bean")
    with tempfile.TemporaryDirectory(prefix="edgefed-") as scratch:
        inputs = Inputs.write(table, Path(scratch, "inputs"))
        with Processes(Path(scratch)) as processes:
            warm_bytecode(processes)
        trials = {name: partial(_run, c, inputs) for name, c in contenders.items()}
        medians = take_turns(trials, repeats)
    return [
        {"contender": name, **figures}
        | {f"{key}_ratio": figures[key] / medians["edgefed"][key] for key in ratios}
        for name, figures in medians.items()
    ]


def warm_bytecode(processes: Processes) -> None:
    """Without bytecode, importing TensorFlow takes twice as long."""
    modules = "keras, tensorflow, flwr.serverapp.strategy, edgefed.simulation.in_process"
    line = (sys.executable, "-P", "-c", f"import {modules}")
    importing = processes.start("import", line, {"PYTHONDONTWRITEBYTECODE": ""})
    wait_until(importing.succeeded, "TensorFlow to be imported", timeout_s=900)


def _run(contender: Contender, inputs: Inputs) -> Figures:
    """The peers build their model in every training session, so edgefed gets no cached plan."""
    with tempfile.TemporaryDirectory(prefix="edgefed-", ignore_cleanup_errors=True) as folder:
        environment = {**ONE_THREAD, "EDGEFED_CACHE": str(Path(folder, "cache"))}
        with patch.dict(os.environ, environment), Processes(Path(folder)) as processes:
            return contender(inputs, processes)
