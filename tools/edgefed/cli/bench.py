"""`edgefed bench NAME`. Each benchmark is a module of `edgefed.bench` with a `command`."""

import click

from edgefed_common.commands import LazyGroup

_BENCHMARKS = {
    "epoch": "CPU time of one local epoch, against Keras.",
    "mcu": "Instructions, memory and code size of inference on rv32imc.",
}


@click.group(
    cls=LazyGroup,
    lazy={name: (f"edgefed.bench.{name}:command", line) for name, line in _BENCHMARKS.items()},
)
def bench() -> None:
    """Measure speed and memory. Every benchmark takes --json."""
