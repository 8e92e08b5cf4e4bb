"""One program of the epoch benchmark. For each line it reads, it prints an epoch's seconds."""

import functools
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgefed.bench.peers.cases import CASES, LEARNING_RATE, Case
from edgefed_common.engine import Instructions, Labels, ResidentRows
from edgefed_common.layout import Floats
from edgefed_common.plan import Plan
from edgefed_common.toolchain import Compiled

_SGEMM_SIDE = 512
_SGEMM_PRODUCTS = 4
SGEMM_FLOPS = 2 * _SGEMM_SIDE**3 * _SGEMM_PRODUCTS

Epoch = Callable[[], object]


class _Work(NamedTuple):
    case: Case
    compiled: Compiled
    folder: Path
    x: Floats
    y: Labels


def _plan(work: _Work, threads: int = 1) -> Epoch:
    from edgefed_common.litert import LiteRtEngine

    engine = LiteRtEngine(Plan.from_bytes(work.compiled.plan), threads)
    weights, rows = np.frombuffer(work.compiled.weights, np.float32), ResidentRows(work.x, work.y)
    return lambda: engine.train(weights, rows, Instructions(1, LEARNING_RATE, seed=0))


def _keras(work: _Work, whole_epoch: bool = False, xla: bool = False) -> Epoch:
    import keras

    path = work.folder / "measured.keras"
    path.write_bytes(work.compiled.keras)
    model, batch_size = keras.saving.load_model(path), work.case.batch_size
    model.compile(
        keras.optimizers.SGD(LEARNING_RATE),
        "sparse_categorical_crossentropy",
        steps_per_execution=math.ceil(len(work.y) / batch_size) if whole_epoch else 1,
        jit_compile=xla,
    )
    return lambda: model.fit(work.x, work.y, batch_size=batch_size, verbose=0)


def _pytorch(work: _Work, channels_last: bool = False, compiled: bool = False) -> Epoch:
    from edgefed.bench.peers.torch_epoch import torch_epoch

    tensors = Plan.from_bytes(work.compiled.plan).layout.tensors
    weights = sum(tensor.size for tensor in tensors if len(tensor.shape) > 1)
    channels_last &= len(work.case.shape) == 3
    return torch_epoch(
        work.case, work.x, work.y, weights, channels_last=channels_last, compiled=compiled
    )


def _sgemm(work: _Work) -> Epoch:
    a, b, product = np.ones((3, _SGEMM_SIDE, _SGEMM_SIDE), np.float32)
    return lambda: [np.matmul(a, b, out=product) for _ in range(_SGEMM_PRODUCTS)]


_ENGINES: dict[str, Callable[[_Work], Epoch]] = {
    "plan": _plan,
    "plan_on_two_threads": functools.partial(_plan, threads=2),
    "keras": _keras,
    "keras_steps_per_execution": functools.partial(_keras, whole_epoch=True),
    "keras_xla": functools.partial(_keras, whole_epoch=True, xla=True),
    "pytorch": _pytorch,
    "pytorch_channels_last": functools.partial(_pytorch, channels_last=True),
    "pytorch_compile": functools.partial(_pytorch, channels_last=True, compiled=True),
    "sgemm": _sgemm,
}


@functools.lru_cache(maxsize=3)
def _epoch(engine: str, path: Path) -> Epoch:
    case, compiled = CASES[path.name], msgspec.msgpack.decode(path.read_bytes(), type=Compiled)
    return _ENGINES[engine](_Work(case, compiled, path.parent, *case.generated(case.rows)))


def main() -> None:
    for line in sys.stdin:
        engine, path = line.rstrip("\n").split(" ", 1)
        epoch = _epoch(engine, Path(path))
        cpu_start, start = time.process_time(), time.perf_counter()
        epoch()
        seconds = [time.process_time() - cpu_start, time.perf_counter() - start]
        print(json.dumps(seconds), flush=True)


if __name__ == "__main__":
    sys.excepthook = lambda kind, error, trace: print(repr(error), flush=True)
    main()
