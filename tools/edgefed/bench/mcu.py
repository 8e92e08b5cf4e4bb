"""What one inference costs on the ESP32-C3's instruction set, counted under QEMU.

Without --run, the models are compiled, exported and quantised as a training session's are. They are
not trained, because a dense model's work depends on its shapes and hardly on its weights.
"""

from pathlib import Path

import click

from edgefed.figures import show
from edgefed_common.commands import json_option

_MODELS = ("bean-cnn", "bean-cnn-large")


@click.command()
@click.option(
    "--run",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="Measure this run's bundle, from raw values to a decision.",
)
@json_option
def command(run: Path | None, as_json: bool) -> None:
    """Instructions, memory and code size of inference on rv32imc."""
    from edgefed.esp32.cost import code_sizes, inference_cost, run_cost

    if run:
        show(run_cost(run), as_json)
        return
    show(
        {"models": [inference_cost(name) for name in _MODELS], "code": code_sizes()},
        as_json,
    )
