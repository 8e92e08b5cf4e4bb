"""`edgefed bench threads`: what `--threads 2` gains. The times are by the clock."""

import os
import statistics
from typing import Any

import click

from edgefed.bench.epoch import Workers, model_option
from edgefed.bench.peers.cases import CASES
from edgefed.figures import show
from edgefed_common.commands import json_option

_ENGINES = ("plan", "plan_on_two_threads")


def measure(models: tuple[str, ...], repeats: int = 9) -> dict[str, Any]:
    rows = []
    with Workers() as workers:
        for case in (CASES[model] for model in models):
            workers.prepare(case)
            turns = [[workers.time(e, case).wall_s for e in _ENGINES] for _ in range(1 + repeats)]
            one, two = (1000 * statistics.median(taken) for taken in zip(*turns[1:], strict=True))
            rows.append(
                {"model": case.name, "one_thread_ms": one, "two_threads_ms": two, "gain": one / two}
            )
    return {"models": rows, "load_average": os.getloadavg()[0]}


@click.command()
@model_option(("resnet-8",), "resnet-8")
@json_option
def command(models: tuple[str, ...], as_json: bool) -> None:
    """One local epoch on two threads, against one. It needs two idle cores."""
    show(measure(models), as_json)
