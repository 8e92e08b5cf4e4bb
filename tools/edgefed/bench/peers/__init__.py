"""`edgefed bench peers`: the same work on edgefed, Keras, PyTorch and stock Flower."""

from typing import Any

import click

from edgefed.figures import show
from edgefed_common.commands import json_option

_PARTS = ("epochs", "devices", "simulation")


@click.command()
@click.option(
    "--part",
    "parts",
    multiple=True,
    default=_PARTS,
    type=click.Choice(_PARTS),
    help="May be repeated. Default: all.",
)
@click.option(
    "--repeats",
    type=click.IntRange(1, 99),
    default=1,
    show_default=True,
    help="Training sessions for each contender. One already gives a mean over its rounds.",
)
@json_option
def command(parts: tuple[str, ...], repeats: int, as_json: bool) -> None:
    """Epochs and whole rounds, against Keras, PyTorch and stock Flower.

    It takes about ten minutes. PyTorch is measured if it is installed:
    pip install torch
    """
    from importlib.util import find_spec

    from edgefed.bench.epoch import compare_epochs
    from edgefed.bench.peers.cases import TEN_MODELS
    from edgefed.bench.peers.contenders import DEVICES, SIMULATION, compare
    from edgefed.simulation.local_ray import check_ray

    if "simulation" in parts:
        check_ray()
    figures: dict[str, Any] = {}
    if "devices" in parts:
        figures["devices"] = compare(DEVICES, ("round_cpu_ms", "largest_process_mb"), repeats)
    if "simulation" in parts:
        figures["simulation"] = compare(SIMULATION, ("round_ms",), repeats)
    if "epochs" in parts:
        figures |= compare_epochs(TEN_MODELS)
        if find_spec("torch") is None:
            figures["pytorch"] = "not measured; add it with `pip install torch`"
    show(figures, as_json)
