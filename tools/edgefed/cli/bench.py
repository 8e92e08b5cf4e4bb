"""`edgefed bench NAME`. Each benchmark is a module of `edgefed.bench` with a `command`."""

import click

from edgefed_common.commands import LazyGroup

_BENCHMARKS = {
    "epoch": "CPU time of one local epoch, against Keras.",
    "peers": "Epochs and whole rounds, against Keras, PyTorch and stock Flower.",
    "memory": "Peak memory of an agent on each of ten models.",
    "threads": "One local epoch on two threads, against one.",
    "session": "A whole simulation, against the time that importing TensorFlow takes.",
    "scale": "Memory and time of 1,000 simulated clients.",
    "budget": "Accuracy and time with slow devices: waited for, or on a time budget.",
    "data": "Memory and time of reading and training on a large file.",
    "secure": "A secure sum of 100 devices, against Flower's SecAgg+.",
    "live": "One row through live_model, against a bare LiteRT call.",
    "fleet": "Memory of an agent and of the server, and the link's cost.",
    "connections": "1,000 agents on one server.",
    "strangers": "2,000 idle connections on each port during a training session.",
    "provider": "1,000 polling devices during a training session.",
    "soak": "Scheduled training sessions while processes are killed.",
    "mcu": "Instructions, memory and code size of inference on rv32imc.",
}


@click.group(
    cls=LazyGroup,
    lazy={name: (f"edgefed.bench.{name}:command", line) for name, line in _BENCHMARKS.items()},
)
def bench() -> None:
    """Measure speed and memory. Every benchmark takes --json."""
