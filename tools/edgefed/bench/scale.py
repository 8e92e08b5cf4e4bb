"""`edgefed bench scale`: `simulate` with 1,000 clients, as more and more of them are sampled."""

from functools import partial
from typing import Any

import click

from edgefed.bench.instruments import (
    Figures,
    Simulator,
    Watch,
    bean_simulator,
    take_turns,
)
from edgefed.figures import show
from edgefed_common.commands import json_option

_REPEATS = 3
_CLIENTS = 1000
_SAMPLED = (50, 100, 250, 500, 1000)
"""At least 50 clients evaluate each round, so a smaller sample is hardly less work."""
_ROUNDS = 12


def as_the_sample_grows() -> dict[str, Any]:
    with bean_simulator() as simulator:
        cold = _watched(simulator, _CLIENTS, cold=True)
        trials = {count: partial(_watched, simulator, count) for count in _SAMPLED}
        medians = take_turns(trials, _REPEATS)
    return {
        "clients": _CLIENTS,
        "repeats": _REPEATS,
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


def _watched(simulator: Simulator, sampled: int, cold: bool = False) -> Figures:
    flags = ("--clients", _CLIENTS, "--fraction", sampled / _CLIENTS, "--rounds", _ROUNDS)
    command = simulator.start(*flags, cold=cold)
    watch = Watch(simulator.run / "metrics.csv", command, [command])
    return watch.rounds(1, _ROUNDS - 1) | watch.to_the_end()


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Memory and time of 1,000 simulated clients on Dry Bean."""
    show(as_the_sample_grows(), as_json)
