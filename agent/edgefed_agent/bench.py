"""What a minibatch costs on this device: FLEdge's microbenchmark (Woisetschläger et al., 2023).

docs/devices.md says how each phase is isolated.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import numpy as np

from edgefed_agent.board import board_name
from edgefed_agent.engines import Engines
from edgefed_agent.meters import Meter
from edgefed_common.engine import Instructions, Labels, Positions, Rows
from edgefed_common.epoch import epoch_chunks
from edgefed_common.layout import Floats
from edgefed_common.litert import time_phases
from edgefed_common.messages import BenchReply, Phase
from edgefed_common.plan import Plan
from edgefed_common.workload import Workload

_MOST_EPOCH_BATCHES = 128
_GENERATED_VALUES = 250_000
# The rate changes no timing. A low one keeps the weights finite on any rows.
_INSTRUCTIONS = Instructions(epochs=1, learning_rate=1e-4, seed=0)


@dataclass(frozen=True)
class _Drawn:
    """Some number of rows from all over the data, with repeats if it has fewer."""

    rows: Rows
    count: int

    def __len__(self) -> int:
        return self.count

    def take(self, positions: Positions) -> tuple[Floats, Labels]:
        return self.rows.take(positions * len(self.rows) // self.count)


class GeneratedRows:
    """Values in [0, 1), which are valid token numbers too."""

    def __init__(self, plan: Plan) -> None:
        random = np.random.default_rng(0)
        count = max(plan.batch_size, _GENERATED_VALUES // int(np.prod(plan.row_shape)))
        self._x = random.random((count, *plan.row_shape), np.float32)
        self._labels = random.integers(plan.classes, size=count, dtype=np.int32)

    def __len__(self) -> int:
        return len(self._x)

    def take(self, positions: Positions) -> tuple[Floats, Labels]:
        return self._x[positions], self._labels[positions]


def measure(
    workload: Workload,
    rows: Rows,
    engines: Engines,
    meter: Meter,
    seconds: float,
    cancelled: Callable[[], bool] = bool,
) -> BenchReply:
    """Train for about this long as a round would, and then time the phases."""
    plan = Plan.from_bytes(workload.plan)
    weights = np.frombuffer(workload.weights, "<f4")
    engine, _ = engines.load(workload.plan, workload.keras)

    def epoch(batches: int) -> None:
        engine.train(
            weights, _Drawn(rows, batches * plan.batch_size), _INSTRUCTIONS, None, cancelled
        )

    # Finding an epoch of a fair length also loads the graphs and warms the caches.
    batches = 1
    epoch(batches)
    while _seconds(epoch, batches) < seconds / 8 and batches < _MOST_EPOCH_BATCHES:
        batches *= 2
        epoch(batches)

    end_usage, deadline, done = meter.start(), time.perf_counter() + seconds, 0
    while not done or time.perf_counter() < deadline:
        epoch(batches)
        done += batches
    usage = end_usage()

    def load(batches: int) -> None:
        for _ in epoch_chunks(plan, _Drawn(rows, batches * plan.batch_size), _INSTRUCTIONS, 0):
            pass

    phases = {"data": statistics.median(_seconds(load, batches) for _ in range(9)) / batches}
    if engines.name == "litert":
        # The four graphs together cost about three steps.
        repeats = min(max(done // 3, 3), 1000)
        phases |= time_phases(plan, workload.phases, weights, repeats, engines.threads)
    return BenchReply(
        board=board_name(),
        engine=engines.name,
        threads=engines.threads,
        samples=done * plan.batch_size,
        usage=usage,
        phase_seconds=cast(dict[Phase, float], phases),
    )


def _seconds(work: Callable[[int], None], batches: int) -> float:
    started = time.perf_counter()
    work(batches)
    return time.perf_counter() - started
