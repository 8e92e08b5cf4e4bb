"""Measuring a training session from outside, in the same way whoever runs it."""

import csv
import logging
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from edgefed import datasets
from edgefed.local.fleet import EDGEFED, wait_until
from edgefed.local.processes import Processes, Tree
from edgefed_common.data.write import write_csv
from edgefed_common.errors import EdgefedError

log = logging.getLogger(__name__)

Name = TypeVar("Name")
Figures = dict[str, float]

_PATIENCE_S = 1800.0
_POLL_S = 0.005
_MEMORY_EVERY_S = 0.2


class _Mark(NamedTuple):
    round: int
    time_s: float
    cpu_s: float


class Watch:
    """`server` appends a line to `metrics` for each round. CPU and memory are `measured`'s."""

    def __init__(self, metrics: Path, server: Tree, measured: Sequence[Tree]) -> None:
        self._metrics, self._server, self._measured = metrics, server, measured
        self._memory_due = 0.0

    def rounds(self, first: int, last: int) -> Figures:
        """The cost of a round, between the ends of these two. CPU is a mean over `measured`."""
        start, end = self._mark(first), self._mark(last)
        if end.round == start.round:
            raise EdgefedError("the machine is too busy to time a round; try again when it is idle")
        per_round_ms = 1000 / (end.round - start.round)
        return {
            "round_ms": (end.time_s - start.time_s) * per_round_ms,
            "round_cpu_ms": (end.cpu_s - start.cpu_s) * per_round_ms,
        }

    def to_the_end(self) -> Figures:
        self._wait(self._server.succeeded, "the training session to end")
        return {
            "largest_process_mb": max(tree.largest_process_mb for tree in self._measured),
            "all_processes_mb": max(tree.all_processes_mb for tree in self._measured),
        }

    def accuracy(self, clients: int) -> float:
        """The last round's, on held-out rows. A run that lost a client is no fair measure."""
        rows = self._rows()
        if any(int(row["clients_ok"]) != clients for row in rows):
            raise EdgefedError(f"a client failed: {self._server.log()[-2000:]}")
        return float(rows[-1]["client_accuracy"])

    def _mark(self, number: int) -> _Mark:
        def reached() -> bool:
            if self._round() < number:
                self._server.check_running()
            return self._round() >= number

        self._wait(reached, f"round {number}")
        done, now = self._round(), time.perf_counter()
        return _Mark(done, now, statistics.fmean(tree.cpu_seconds() for tree in self._measured))

    def _wait(self, done: Callable[[], bool], what: str) -> None:
        def look() -> bool:
            if time.monotonic() > self._memory_due:
                self._memory_due = time.monotonic() + _MEMORY_EVERY_S
                for tree in self._measured:
                    tree.note_memory()
                    tree.succeeded()
            return done()

        wait_until(look, what, _PATIENCE_S, _POLL_S)

    def _round(self) -> int:
        lines = self._lines()
        return int(lines[-1].partition(",")[0]) if len(lines) > 1 else 0

    def _rows(self) -> list[dict[str, str]]:
        return list(csv.DictReader(self._lines()))

    def _lines(self) -> list[str]:
        """Without a line that is still being written."""
        return self._metrics.read_text().split("\n")[:-1] if self._metrics.exists() else []


def take_turns(trials: Mapping[Name, Callable[[], Figures]], repeats: int) -> dict[Name, Figures]:
    """Each figure's median. Taking turns spreads a change in the machine's speed over all."""
    runs: dict[Name, list[Figures]] = {name: [] for name in trials}
    for _ in range(repeats):
        for name, trial in trials.items():
            runs[name].append(figures := trial())
            log.info("%s: %s", name, ", ".join(f"{k} {v:.5g}" for k, v in figures.items()))
    return {
        name: {key: statistics.median(run[key] for run in made) for key in made[0]}
        for name, made in runs.items()
    }


@dataclass(frozen=True)
class Simulator:
    """Whole runs of `edgefed simulate` on Dry Bean."""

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
def bean_simulator() -> Iterator[Simulator]:
    table = datasets.load("dry-bean")
    with tempfile.TemporaryDirectory(prefix="edgefed-") as folder, Processes(Path(folder)) as ours:
        write_csv(table, ours.folder / "beans.csv")
        yield Simulator(ours)


def warm_bytecode(processes: Processes) -> None:
    """Without bytecode, importing TensorFlow takes twice as long."""
    modules = "keras, tensorflow, flwr.serverapp.strategy, edgefed.simulation.in_process"
    line = (sys.executable, "-P", "-c", f"import {modules}")
    importing = processes.start("import", line, {"PYTHONDONTWRITEBYTECODE": ""})
    wait_until(importing.succeeded, "TensorFlow to be imported", timeout_s=900)
