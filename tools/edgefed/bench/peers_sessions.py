"""One whole training session for each contender, on real processes, from its first to its end."""

import sys
import time
from pathlib import Path

import tomli_w

from edgefed.bench.peers_inputs import FLAGS, SHARES, Inputs
from edgefed.bench.processes import Processes, Tree
from edgefed.bench.watching import Figures, Watch
from edgefed.flower.local_superlink import LocalSuperLink, wait_for_port
from edgefed.local_fleet import EDGEFED, LocalFleet, free_ports

DEVICES = 2
ROUNDS = 50
_STEADY = (5, ROUNDS - 2)
"""After all tracing, and before edgefed's export."""
_SUPERNODE_ROUNDS = 2
"""Every message starts a new process there, so the second round is like all later ones."""
_STOCK_SIMULATION_ROUNDS = 12
_STOCK = "edgefed.bench.stock"
_PYTHON = (sys.executable, "-P", "-m")


def agents(inputs: Inputs, processes: Processes) -> Figures:
    started, folder = time.perf_counter(), processes.folder
    with LocalFleet(folder) as fleet:
        fleet.add_agents({f"agent-{n}": inputs.folder / f"{n}.csv" for n in range(DEVICES)})
        clients = [Tree(agent, folder / f"{name}.log") for name, agent in fleet.agents.items()]
        flags = (*FLAGS, "--rounds", ROUNDS, "--min-clients", DEVICES, "--out", folder / "run")
        server = processes.start("train", fleet.command_line("train", *flags))
        watch = Watch(folder / "run" / "metrics.csv", server, clients)
        return _figures(watch, _STEADY, DEVICES, ROUNDS, started)


def warm_clients(inputs: Inputs, processes: Processes, whole_epoch: bool = False) -> Figures:
    started, (port,) = time.perf_counter(), free_ports(1)
    task = inputs.task_file(processes.folder, DEVICES, ROUNDS, whole_epoch)
    line = (*_PYTHON, f"{_STOCK}.warm", task, port)
    server = processes.start("server", line)
    wait_for_port(server, port)
    clients = [processes.start(f"client-{n}", (*line, n)) for n in range(DEVICES)]
    watch = Watch(processes.folder / "metrics.csv", server, clients)
    return _figures(watch, _STEADY, DEVICES, ROUNDS, started)


def supernodes(inputs: Inputs, processes: Processes) -> Figures:
    started, link = time.perf_counter(), LocalSuperLink(processes)
    clients = [link.add_node(f"node-{n}", {"partition-id": n}) for n in range(DEVICES)]
    task = inputs.task_file(processes.folder, DEVICES, _SUPERNODE_ROUNDS)
    server = link.run(_stock_app(processes.folder / "app"), {"task": task})
    watch = Watch(processes.folder / "metrics.csv", server, clients)
    return _figures(watch, (1, _SUPERNODE_ROUNDS), DEVICES, _SUPERNODE_ROUNDS, started)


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
