"""`edgefed bench session`: a whole `simulate`, against the import of TensorFlow alone."""

import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click

from edgefed.bench.instruments import (
    Figures,
    bean_simulator,
    take_turns,
    warm_bytecode,
)
from edgefed.figures import show
from edgefed.local.processes import Tree
from edgefed_common.commands import json_option

_REPEATS = 5


def against_the_import() -> dict[str, Any]:
    with bean_simulator() as simulator:
        warm_bytecode(simulator.processes)
        simulate = partial(simulator.start, "--rounds", 50, "--clients", 10)
        importing = (sys.executable, "-P", "-c", "import tensorflow")
        starts = {
            "import tensorflow": partial(simulator.processes.start, "import", importing),
            "simulate, cold": partial(simulate, cold=True),
            "simulate, plan cached": partial(simulate, cold=False),
        }
        trials = {name: partial(_timed, start) for name, start in starts.items()}
        medians = take_turns(trials, _REPEATS)
    import_s = medians["import tensorflow"]["seconds"]
    return {
        "repeats": _REPEATS,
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


@click.command()
@json_option
def command(as_json: bool) -> None:
    """50 rounds with 10 clients, export and report included, against importing TensorFlow."""
    show(against_the_import(), as_json)
