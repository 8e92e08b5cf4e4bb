"""Whole runs of `edgefed simulate` on Dry Bean, for `bench session` and `bench scale`."""

import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from edgefed import datasets
from edgefed.bench.peers_comparison import warm_bytecode
from edgefed.bench.processes import Processes, Tree
from edgefed.bench.watching import Figures, Watch, take_turns
from edgefed.local_fleet import EDGEFED
from edgefed_common.data.write import write_csv

_SESSION_REPEATS = 5
_SCALE_REPEATS = 3
_CLIENTS = 1000
_SAMPLED = (50, 100, 250, 500, 1000)
"""At least 50 clients evaluate each round, so a smaller sample is hardly less work."""
_SCALE_ROUNDS = 12


@dataclass(frozen=True)
class _Simulator:
    processes: Processes

    @property
    def run(self) -> Path:
        return self.processes.folder / "run"

    def start(self, *flags: object, cold: bool) -> Tree:
        """A cold run finds no plan in the cache, as on the day that edgefed is installed."""
        cache = self.processes.folder / "cache"
        for folder in (self.run, cache) if cold else (self.run,):
            shutil.rmtree(folder, ignore_errors=True)
        always = ("--data", "beans.csv", "--early-stop-window", 0, "--out", self.run)
        line = (*EDGEFED, "simulate", *always, *flags)
        return self.processes.start("simulate", line, {"EDGEFED_CACHE": str(cache)})


@contextmanager
def _simulator() -> Iterator[_Simulator]:
    table = datasets.load("dry-bean")
    with tempfile.TemporaryDirectory(prefix="edgefed-") as folder, Processes(Path(folder)) as ours:
        write_csv(table, ours.folder / "beans.csv")
        yield _Simulator(ours)


def against_the_import() -> dict[str, Any]:
    with _simulator() as simulator:
        warm_bytecode(simulator.processes)
        simulate = partial(simulator.start, "--rounds", 50, "--clients", 10)
        importing = (sys.executable, "-P", "-c", "import tensorflow")
        starts = {
            "import tensorflow": partial(simulator.processes.start, "import", importing),
            "simulate, cold": partial(simulate, cold=True),
            "simulate, plan cached": partial(simulate, cold=False),
        }
        trials = {name: partial(_timed, start) for name, start in starts.items()}
        medians = take_turns(trials, _SESSION_REPEATS)
    import_s = medians["import tensorflow"]["seconds"]
    return {
        "repeats": _SESSION_REPEATS,
        "commands": [
            {"command": name, **figures, "times_the_import": figures["seconds"] / import_s}
            for name, figures in medians.items()
        ],
    }


def _timed(start: Callable[[], Tree]) -> Figures:
    def children_cpu_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, cpu_s = time.perf_counter(), children_cpu_s()
    command = start()
    command.process.wait()
    command.succeeded()
    return {"seconds": time.perf_counter() - started, "cpu_seconds": children_cpu_s() - cpu_s}


def as_the_sample_grows() -> dict[str, Any]:
    with _simulator() as simulator:
        cold = _watched(simulator, _CLIENTS, cold=True)
        trials = {count: partial(_watched, simulator, count) for count in _SAMPLED}
        medians = take_turns(trials, _SCALE_REPEATS)
    return {
        "clients": _CLIENTS,
        "repeats": _SCALE_REPEATS,
        "peak_mb_cold": cold["all_processes_mb"],
        "rounds": [
            {
                "sampled": count,
                "round_ms": figures["round_ms"],
                "ms_per_sampled_client": figures["round_ms"] / count,
                "cpu_ms_per_sampled_client": figures["round_cpu_ms"] / count,
                "peak_mb": figures["all_processes_mb"],
            }
            for count, figures in medians.items()
        ],
    }


def _watched(simulator: _Simulator, sampled: int, cold: bool = False) -> Figures:
    flags = ("--clients", _CLIENTS, "--fraction", sampled / _CLIENTS, "--rounds", _SCALE_ROUNDS)
    command = simulator.start(*flags, cold=cold)
    watch = Watch(simulator.run / "metrics.csv", command, [command])
    return watch.rounds(1, _SCALE_ROUNDS - 1) | watch.to_the_end()
