"""One engine of the epoch benchmark. For each line it reads, it prints an epoch's CPU seconds."""

import functools
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgefed.bench.epoch import CASES
from edgefed_common.engine import Instructions, Labels, Positions
from edgefed_common.layout import Floats
from edgefed_common.plan import Plan
from edgefed_common.settings import Settings
from edgefed_common.toolchain import Compiled

_SGEMM_SIDE = 512
_SGEMM_PRODUCTS = 4


class EpochWork(NamedTuple):
    settings: Settings
    compiled: Compiled
    folder: Path
    x: Floats
    y: Labels


class _Rows:
    def __init__(self, work: EpochWork) -> None:
        self._work = work

    def __len__(self) -> int:
        return len(self._work.y)

    def take(self, positions: Positions) -> tuple[Floats, Labels]:
        return self._work.x[positions], self._work.y[positions]


def _plan(work: EpochWork) -> Callable[[], object]:
    from edgefed_common.litert import LiteRtEngine

    engine = LiteRtEngine(Plan.from_bytes(work.compiled.plan))
    weights = np.frombuffer(work.compiled.weights, np.float32)
    instructions = Instructions(1, work.settings.first_learning_rate, seed=0)
    return lambda: engine.train(weights, _Rows(work), instructions)


def _keras(work: EpochWork, whole_epoch: bool = False) -> Callable[[], object]:
    import keras

    path = work.folder / f"{whole_epoch}.keras"
    path.write_bytes(work.compiled.keras)
    model, settings = keras.saving.load_model(path), work.settings
    optimizer = keras.optimizers.get(settings.optimizer)
    optimizer.learning_rate = settings.first_learning_rate
    steps = math.ceil(len(work.y) / settings.batch_size) if whole_epoch else 1
    model.compile(optimizer, "sparse_categorical_crossentropy", steps_per_execution=steps)
    return lambda: model.fit(work.x, work.y, batch_size=settings.batch_size, verbose=0)


def _pytorch(work: EpochWork) -> Callable[[], object]:
    from edgefed.bench.peers.torch_epoch import torch_epoch

    trainable = int(Plan.from_bytes(work.compiled.plan).layout.trainable().sum())
    return torch_epoch(work.settings, work.x, work.y, trainable)


def _sgemm(work: EpochWork) -> Callable[[], object]:
    a, b, product = np.ones((3, _SGEMM_SIDE, _SGEMM_SIDE), np.float32)
    return lambda: [np.matmul(a, b, out=product) for _ in range(_SGEMM_PRODUCTS)]


_ENGINES: dict[str, Callable[[EpochWork], Callable[[], object]]] = {
    "plan": _plan,
    "keras": _keras,
    "keras_steps_per_execution": functools.partial(_keras, whole_epoch=True),
    "pytorch": _pytorch,
    "sgemm": _sgemm,
}


@functools.lru_cache(maxsize=1)
def _epoch(engine: str, path: Path) -> Callable[[], object]:
    settings, schema, rows = CASES[path.name]
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, *schema.shape), np.float32)
    y = random.integers(len(schema.classes), size=rows, dtype=np.int32)
    compiled = msgspec.msgpack.decode(path.read_bytes(), type=Compiled)
    return _ENGINES[engine](EpochWork(settings, compiled, path.parent, x, y))


def main(engine: str) -> None:
    for line in sys.stdin:
        flops, path = line.rstrip("\n").split(" ", 1)
        epoch = _epoch(engine, Path(path))
        start = time.process_time()
        epoch()
        cpu_s = time.process_time() - start
        if engine == "sgemm":
            cpu_s *= int(flops) / (2 * _SGEMM_SIDE**3 * _SGEMM_PRODUCTS)
        print(cpu_s, flush=True)


if __name__ == "__main__":
    sys.excepthook = lambda kind, error, trace: print(repr(error), flush=True)
    main(sys.argv[1])
