"""What one inference costs on the ESP32-C3's instruction set, counted under QEMU.

The models are compiled, exported and quantised as a training session's are. They are not trained,
because the engine's work depends on a model's shapes and hardly on its weights.
"""

import click

from edgefed.figures import show
from edgefed_common.commands import json_option

_MODELS = ("bean-cnn", "bean-cnn-large")


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Instructions, memory and code size of inference on rv32imc."""
    from edgefed.esp32.cost import code_sizes, inference_cost

    show(
        {"models": [inference_cost(name) for name in _MODELS], "code": code_sizes()},
        as_json,
    )
