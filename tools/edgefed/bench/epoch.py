"""CPU time of one local epoch: a plan against Keras's `fit`, and against PyTorch if it is there.

Each engine runs in a process of its own, on one thread, with the same model, optimiser, batch size
and generated rows. After a warm-up they take turns, and the figure is the median.
"""

import contextlib
import importlib.util
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from edgefed.figures import show
from edgefed_common.commands import json_option
from edgefed_common.errors import EdgefedError
from edgefed_common.schema import Schema
from edgefed_common.settings import Optimizer, Settings

BEAN_MODELS = ("bean-cnn", "bean-cnn-large")

_WARM_UPS = 2
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1") | {
    "TF_NUM_INTRAOP_THREADS": "1",
    "TF_NUM_INTEROP_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
}


class Case(NamedTuple):
    settings: Settings
    schema: Schema
    rows: int


def _case(
    model: str, shape: tuple[int, ...], classes: int, optimizer: Optimizer, batch: int, rows: int
) -> Case:
    settings = Settings(model=model, optimizer=optimizer, batch_size=batch, learning_rate=0.001)
    features, labels = (tuple(map(str, range(count))) for count in (shape[-1], classes))
    return Case(
        settings, Schema(features, labels, (0.0,) * shape[-1], (1.0,) * shape[-1], shape), rows
    )


# 1,088 rows are one of ten clients' share of Dry Bean. The last two train as in FLEdge's Table 3.
CASES = {
    case.settings.model: case
    for case in (
        _case("bean-cnn", (16,), 7, "sgd", 32, 1088),
        _case("bean-cnn-large", (16,), 7, "sgd", 32, 1088),
        _case("femnist-cnn", (28, 28, 1), 62, "adam", 32, 1088),
        _case("blond-cnn", (192, 68), 12, "sgd", 128, 1024),
    )
}


def compare_epochs(models: Sequence[str] = tuple(CASES), repeats: int = 9) -> dict[str, Any]:
    """The figures for these models, as `show` takes them."""
    engines = ["plan", "keras", "keras_steps_per_execution"]
    if importlib.util.find_spec("torch"):
        engines.append("pytorch")
    table = []
    rates = []
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(_worker(name)) for name in (*engines, "sgemm")}
        for model in models:
            path = Path(folder) / model
            flops = _prepare(CASES[model], path)
            seconds: dict[str, list[float]] = {name: [] for name in workers}
            for _ in range(_WARM_UPS + repeats):
                for name, worker in workers.items():
                    seconds[name].append(_ask(name, worker, f"{flops} {path}"))
            cpu_s = {name: statistics.median(taken[_WARM_UPS:]) for name, taken in seconds.items()}
            rates.append(flops / cpu_s["sgemm"] / 1e9)
            table += [
                {
                    "model": model,
                    "engine": name,
                    "cpu_ms": 1000 * cpu_s[name],
                    "times_the_plan": cpu_s[name] / cpu_s["plan"],
                    "share_of_sgemm": cpu_s["sgemm"] / cpu_s[name],
                }
                for name in engines
            ]
    return {"repeats": repeats, "sgemm_gflops": statistics.median(rates), "epochs": table}


def _prepare(case: Case, path: Path) -> int:
    """Leave the compiled model for the workers, and count the arithmetic that an epoch needs."""
    from edgefed_models.toolchain import KerasToolchain

    toolchain = KerasToolchain()
    path.write_bytes(msgspec.msgpack.encode(toolchain.compile(case.settings, case.schema)))
    architecture = toolchain.describe(case.settings, case.schema)
    multiply_adds = [
        tensor.size * math.prod(node.shape[:-1])
        for node in architecture.nodes
        for tensor in (architecture.layout.tensors[index] for index in node.weights)
        if tensor.kernel
    ]
    # Forward, the kernel's gradient and the input's, which the first layer does not need.
    return 2 * case.rows * (3 * sum(multiply_adds) - multiply_adds[0])


@contextlib.contextmanager
def _worker(engine: str) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "edgefed.bench.peers.epoch_worker", engine],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | ONE_THREAD,
        text=True,
    ) as worker:
        try:
            yield worker
        finally:
            worker.kill()


def _ask(engine: str, worker: "subprocess.Popen[str]", request: str) -> float:
    assert worker.stdin and worker.stdout
    print(request, file=worker.stdin, flush=True)
    answer = worker.stdout.readline().strip()
    try:
        return float(answer)
    except ValueError:
        raise EdgefedError(f"the {engine} benchmark failed: {answer or 'it was killed'}") from None


@click.command()
@click.option(
    "--model",
    "models",
    multiple=True,
    default=BEAN_MODELS,
    type=click.Choice(list(CASES)),
    help="May be repeated. Default: both bean models.",
)
@json_option
def command(models: tuple[str, ...], as_json: bool) -> None:
    """CPU time of one local epoch, against Keras and, if it is installed, PyTorch."""
    show(compare_epochs(models), as_json)
