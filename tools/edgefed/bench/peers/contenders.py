"""Whole training sessions on real processes, edgefed's and the peers', in turns."""

import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import tomli_w

from edgefed import datasets
from edgefed.bench.instruments import Figures, Watch, take_turns, warm_bytecode
from edgefed.bench.peers.cases import ONE_THREAD
from edgefed.bench.peers.stock.task import StockTask
from edgefed.local.fleet import EDGEFED, LocalFleet, free_ports
from edgefed.local.processes import Processes, Tree
from edgefed.local.superlink import LocalSuperLink, wait_for_port
from edgefed.simulation.scenario import Scenario
from edgefed_common.data import DataOptions, Table, hold_out
from edgefed_common.data.write import write_csv
from edgefed_common.plan import Plan
from edgefed_common.settings import Settings
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.schema import agree_schema

SHARES = 10
_SETTINGS = Settings(learning_rate=0.05, schedule="constant", early_stop_window=0)
FLAGS = (
    *("--learning-rate", _SETTINGS.learning_rate, "--set", f"schedule={_SETTINGS.schedule}"),
    *("--early-stop-window", _SETTINGS.early_stop_window),
)
"""The same, for edgefed's commands."""


@dataclass(frozen=True)
class Inputs:
    """The same work for every contender: clients' rows, and a model with its first weights."""

    folder: Path
    steps_in_an_epoch: int

    @classmethod
    def write(cls, table: Table, folder: Path) -> "Inputs":
        """edgefed gets raw CSV files. The peers get their rows scaled and held out for them."""
        folder.mkdir()
        write_csv(table, folder / "all.csv")
        clients = Scenario.divide(table, "iid", SHARES, _SETTINGS, DataOptions()).clients
        local = {name: hold_out(share) for name, share in clients.items()}
        surveys = {name: data.survey() for name, data in local.items()}
        schema = agree_schema(surveys, None, _SETTINGS.max_weight_ratio).schema
        for number, (name, data) in enumerate(local.items()):
            write_csv(clients[name], folder / f"{number}.csv")
            (x, y), (held_out_x, held_out_y) = (
                rows.take(np.arange(len(rows)))
                for rows in (data.training(schema), data.held_out(schema))
            )
            np.savez(folder / str(number), x=x, y=y, held_out_x=held_out_x, held_out_y=held_out_y)
        compiled = KerasToolchain().compile(_SETTINGS, schema)
        (folder / "model.keras").write_bytes(compiled.keras)
        layout = Plan.from_bytes(compiled.plan).layout
        np.savez(folder / "weights", *layout.split(np.frombuffer(compiled.weights, np.float32)))
        most_rows = max(survey.training_rows for survey in surveys.values())
        return cls(folder, math.ceil(most_rows / _SETTINGS.batch_size))

    def task_file(self, folder: Path, clients: int, rounds: int, whole_epoch: bool = False) -> Path:
        return StockTask(
            inputs=str(self.folder),
            metrics=str(folder / "metrics.csv"),
            clients=clients,
            rounds=rounds,
            batch_size=_SETTINGS.batch_size,
            learning_rate=_SETTINGS.first_learning_rate,
            steps_per_execution=self.steps_in_an_epoch if whole_epoch else 1,
        ).save(folder / "task.json")


_CLIENTS = 2
ROUNDS = 50
_STEADY = (5, ROUNDS - 2)
"""After all tracing, and before edgefed's export."""
_SUPERNODE_ROUNDS = 2
"""Every message starts a new process there, so the second round is like all later ones."""
_STOCK_SIMULATION_ROUNDS = 12
_STOCK = "edgefed.bench.peers.stock"
_PYTHON = (sys.executable, "-P", "-m")


def agents(inputs: Inputs, processes: Processes) -> Figures:
    started, folder = time.perf_counter(), processes.folder
    with LocalFleet(folder) as fleet:
        fleet.add_agents({f"agent-{n}": inputs.folder / f"{n}.csv" for n in range(_CLIENTS)})
        clients = [Tree(agent, folder / f"{name}.log") for name, agent in fleet.agents.items()]
        flags = (*FLAGS, "--rounds", ROUNDS, "--min-clients", _CLIENTS, "--out", folder / "run")
        server = processes.start("train", fleet.command_line("train", *flags))
        watch = Watch(folder / "run" / "metrics.csv", server, clients)
        return _figures(watch, _STEADY, _CLIENTS, ROUNDS, started)


def warm_clients(inputs: Inputs, processes: Processes, whole_epoch: bool = False) -> Figures:
    started, (port,) = time.perf_counter(), free_ports(1)
    task = inputs.task_file(processes.folder, _CLIENTS, ROUNDS, whole_epoch)
    line = (*_PYTHON, f"{_STOCK}.warm", task, port)
    server = processes.start("server", line)
    wait_for_port(server, port)
    clients = [processes.start(f"client-{n}", (*line, n)) for n in range(_CLIENTS)]
    watch = Watch(processes.folder / "metrics.csv", server, clients)
    return _figures(watch, _STEADY, _CLIENTS, ROUNDS, started)


def supernodes(inputs: Inputs, processes: Processes) -> Figures:
    started, link = time.perf_counter(), LocalSuperLink(processes)
    clients = [link.add_node(f"node-{n}", {"partition-id": n}) for n in range(_CLIENTS)]
    task = inputs.task_file(processes.folder, _CLIENTS, _SUPERNODE_ROUNDS)
    server = link.run(_stock_app(processes.folder / "app"), {"task": task})
    watch = Watch(processes.folder / "metrics.csv", server, clients)
    return _figures(watch, (1, _SUPERNODE_ROUNDS), _CLIENTS, _SUPERNODE_ROUNDS, started)


def simulation(inputs: Inputs, processes: Processes, backend: str = "in-process") -> Figures:
    started, run = time.perf_counter(), processes.folder / "run"
    flags = ("--data", inputs.folder / "all.csv", "--clients", SHARES, "--rounds", ROUNDS)
    line = (*EDGEFED, "simulate", *flags, *FLAGS, "--backend", backend, "--out", run)
    server = processes.start("simulate", line, {"RAY_ADDRESS": "local"})
    return _figures(Watch(run / "metrics.csv", server, [server]), _STEADY, SHARES, ROUNDS, started)


def stock_simulation(inputs: Inputs, processes: Processes, whole_epoch: bool = False) -> Figures:
    started, rounds = time.perf_counter(), _STOCK_SIMULATION_ROUNDS
    task = inputs.task_file(processes.folder, SHARES, rounds, whole_epoch)
    server = processes.start("simulate", (*_PYTHON, f"{_STOCK}.simulation", task))
    watch = Watch(processes.folder / "metrics.csv", server, [server])
    return _figures(watch, (3, rounds - 1), SHARES, rounds, started)


def _figures(
    watch: Watch, steady: tuple[int, int], clients: int, rounds: int, started: float
) -> Figures:
    figures = watch.rounds(*steady) | watch.to_the_end()
    seconds = time.perf_counter() - started
    return figures | {"rounds": rounds, "session_s": seconds, "accuracy": watch.accuracy(clients)}


def _stock_app(folder: Path) -> Path:
    components = {f"{side}app": f"{_STOCK}.apps:{side}_app" for side in ("server", "client")}
    app = {"publisher": "edgefed", "components": components, "config": {"task": ""}}
    project = {"name": "stock", "version": "1.0.0", "dependencies": []}
    folder.mkdir()
    (folder / "pyproject.toml").write_text(
        tomli_w.dumps({"project": project, "tool": {"flwr": {"app": app}}})
    )
    return folder


Contender = Callable[[Inputs, Processes], Figures]

DEVICES: dict[str, Contender] = {
    "edgefed": agents,
    "flower_warm": warm_clients,
    "flower_warm_steps_per_execution": partial(warm_clients, whole_epoch=True),
    "flower_supernode": supernodes,
}
SIMULATION: dict[str, Contender] = {
    "edgefed": simulation,
    "edgefed_on_ray": partial(simulation, backend="ray"),
    "flower": stock_simulation,
    "flower_steps_per_execution": partial(stock_simulation, whole_epoch=True),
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


def _run(contender: Contender, inputs: Inputs) -> Figures:
    """The peers build their model in every training session, so edgefed gets no cached plan."""
    with tempfile.TemporaryDirectory(prefix="edgefed-", ignore_cleanup_errors=True) as folder:
        environment = {**ONE_THREAD, "EDGEFED_CACHE": str(Path(folder, "cache"))}
        with patch.dict(os.environ, environment), Processes(Path(folder)) as processes:
            return contender(inputs, processes)
