"""CPU time of one local epoch: a plan against Keras's `fit`, and against PyTorch if it is there.

Each program runs in a process of its own, on one thread, with the same model, optimiser, batch size
and generated rows. Each peer is tried in the ways that its documentation advises, and the fastest
counts. After a warm-up they take turns, and the figure is the median.
"""

import contextlib
import importlib.util
import json
import logging
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from edgefed.bench.peers.cases import CASES, ONE_THREAD, Case
from edgefed.bench.peers.epoch_worker import SGEMM_FLOPS
from edgefed.figures import show
from edgefed_common.commands import json_option
from edgefed_common.errors import EdgefedError

log = logging.getLogger(__name__)

BEAN_MODELS = ("bean-cnn", "bean-cnn-large")

_HOPELESS = 2
"""A way that takes this many times as long as the fastest peer after its warm-up is timed once."""
_KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1)}
"""PyTorch advises an allocator that does not return large blocks. This makes glibc's one."""


class Timing(NamedTuple):
    cpu_s: float
    wall_s: float


class Workers(contextlib.ExitStack):
    """A process for each program, which is the first word of an engine's name."""

    def __init__(self) -> None:
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="edgefed-")))
        self._processes: dict[str, subprocess.Popen[str]] = {}

    def prepare(self, case: Case) -> int:
        """Leave the compiled model for the workers, and count the arithmetic of an epoch."""
        from edgefed_models.toolchain import KerasToolchain

        toolchain, settings = KerasToolchain(), case.settings(self.folder)
        compiled = toolchain.compile(settings, case.schema)
        (self.folder / case.name).write_bytes(msgspec.msgpack.encode(compiled))
        architecture = toolchain.describe(settings, case.schema)
        shapes = [architecture.input_shape, *(node.shape for node in architecture.nodes)]
        multiply_adds = [
            tensor.size * math.prod((shapes[node.inputs[0]] if recurs else node.shape)[:-1])
            for node in architecture.nodes
            for recurs in [node.kind == "LSTM"]
            for tensor in (architecture.layout.tensors[index] for index in node.weights)
            if len(tensor.shape) > 1 and node.kind != "Embedding"
        ]
        # Forward, the kernel's gradient and the input's, which the first layer does not need.
        return 2 * case.rows * (3 * sum(multiply_adds) - multiply_adds[0])

    def time(self, engine: str, case: Case) -> Timing:
        worker = self._worker(engine.partition("_")[0])
        assert worker.stdin and worker.stdout
        print(engine, self.folder / case.name, file=worker.stdin, flush=True)
        answer = worker.stdout.readline().strip()
        try:
            return Timing(*json.loads(answer))
        except ValueError:
            raise EdgefedError(
                f"the {engine} benchmark failed: {answer or 'it was killed'}"
            ) from None

    def _worker(self, program: str) -> "subprocess.Popen[str]":
        if program not in self._processes:
            allocator: dict[str, str] = {} if program == "plan" else _KEEP_FREED_MEMORY
            self._processes[program] = self.enter_context(
                subprocess.Popen(
                    [sys.executable, "-P", "-m", "edgefed.bench.peers.epoch_worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env=os.environ | ONE_THREAD | allocator,
                    text=True,
                )
            )
            self.callback(self._processes[program].kill)
        return self._processes[program]


def _peers(case: Case, torch_compile: bool) -> list[str]:
    peers = ["keras", "keras_steps_per_execution", "keras_xla"]
    if importlib.util.find_spec("torch"):
        peers += ["pytorch", *["pytorch_channels_last"] * (len(case.shape) == 3)]
        peers += ["pytorch_compile"] * torch_compile
    return peers


def _cpu_seconds(workers: Workers, case: Case, peers: list[str], repeats: int) -> dict[str, float]:
    seconds = {}
    for engine in ("plan", *peers, "sgemm"):
        workers.time(engine, case)
        seconds[engine] = [workers.time(engine, case).cpu_s]
    limit_s = _HOPELESS * min(seconds[peer][0] for peer in peers)
    for _ in range(repeats - 1):
        for engine, taken in seconds.items():
            if engine not in peers or taken[0] < limit_s:
                taken.append(workers.time(engine, case).cpu_s)
    return {engine: statistics.median(taken) for engine, taken in seconds.items()}


def compare_epochs(
    models: Sequence[str], repeats: int = 5, torch_compile: bool = False
) -> dict[str, Any]:
    """The figures for these models, as `show` takes them."""
    epochs, rates = [], []
    leads: list[dict[str, Any]] = []
    with Workers() as workers:
        for case in (CASES[model] for model in models):
            flops, peers = workers.prepare(case), _peers(case, torch_compile)
            cpu_s = _cpu_seconds(workers, case, peers, repeats)
            rates.append(SGEMM_FLOPS / cpu_s.pop("sgemm"))
            epochs += [
                {
                    "model": case.name,
                    "engine": engine,
                    "cpu_ms": 1000 * seconds,
                    "times_the_plan": seconds / cpu_s["plan"],
                    "share_of_sgemm": flops / seconds / rates[-1],
                }
                for engine, seconds in cpu_s.items()
            ]
            peer = min(peers, key=cpu_s.__getitem__)
            lead = cpu_s[peer] / cpu_s["plan"]
            leads.append({"model": case.name, "fastest_peer": peer, "times_the_plan": lead})
            log.info("%s: %s takes %.2f times as long as the plan", case.name, peer, lead)
    return {
        "repeats": repeats,
        "sgemm_gflops": statistics.median(rates) / 1e9,
        "epochs": epochs,
        "leads": leads,
        "geometric_mean": statistics.geometric_mean(row["times_the_plan"] for row in leads),
    }


def model_option(default: Sequence[str], described: str) -> Any:
    return click.option(
        "--model",
        "models",
        multiple=True,
        default=default,
        type=click.Choice(list(CASES)),
        help=f"May be repeated. Default: {described}.",
    )


@click.command()
@model_option(BEAN_MODELS, "both bean models")
@click.option(
    "--torch-compile",
    is_flag=True,
    help="Also try torch.compile, which needs a C++ compiler and up to a minute for each model.",
)
@json_option
def command(models: tuple[str, ...], torch_compile: bool, as_json: bool) -> None:
    """CPU time of one local epoch, against Keras and, if it is installed, PyTorch."""
    show(compare_epochs(models, torch_compile=torch_compile), as_json)
