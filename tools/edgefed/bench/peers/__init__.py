"""`edgefed bench peers`: the same work on edgefed, Keras, PyTorch and stock Flower."""

from typing import Any

import click

from edgefed.figures import show
from edgefed_common.commands import json_option

_PARTS = ("epochs", "devices", "simulation")
_REPEATS = 3


@click.command()
@click.option(
    "--part",
    "parts",
    multiple=True,
    default=_PARTS,
    type=click.Choice(_PARTS),
    help="May be repeated. Default: all.",
)
@json_option
def command(parts: tuple[str, ...], as_json: bool) -> None:
    """Epochs and whole rounds, against Keras, PyTorch and stock Flower.

    It takes about a quarter of an hour. PyTorch is measured if it is installed:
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
        figures["devices"] = compare(DEVICES, ("round_cpu_ms", "largest_process_mb"), _REPEATS)
    if "simulation" in parts:
        figures["simulation"] = compare(SIMULATION, ("round_ms",), _REPEATS)
    if "epochs" in parts:
        figures |= compare_epochs(TEN_MODELS)
        if find_spec("torch") is None:
            figures["pytorch"] = "not measured; add it with `pip install torch`"
    show(figures, as_json)
