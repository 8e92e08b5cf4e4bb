"""Measuring what batch normalisation's moving statistics should be, for given weights.

Keras lets them trail the weights by a hundred steps or more, which is far longer than a few short
rounds. So they are measured afresh for each round's model, as in Wu and Johnson, "Rethinking
'Batch' in BatchNorm", 2021. One training step at a learning rate of 0 changes nothing else, and
moves each of them by (1 - momentum) of the way to its batch's own figure, on any engine.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.engine import Engine, Instructions, Positions, Rows, Targets
from edgefed_common.layout import Floats
from edgefed_common.plan import Plan

_ROWS = 512
_LEAST_BATCHES = 4


@dataclass(frozen=True, eq=False)
class _Chosen:
    rows: Rows
    positions: Positions

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, positions: Positions) -> tuple[Floats, Targets]:
        return self.rows.take(self.positions[positions])


def measure(engine: Engine, plan: Plan, weights: Floats, rows: Rows) -> Floats:
    """Two rows: the means of all channels of all such layers, and their variances."""
    means, variances, momentum = channels(plan)
    count = max(min(max(_ROWS // plan.batch_size, _LEAST_BATCHES), len(rows) // plan.batch_size), 1)
    chosen = np.random.default_rng(0).choice(
        len(rows), min(count * plan.batch_size, len(rows)), False
    )
    before, seen = weights[[means, variances]].astype(np.float64), []
    for seed, batch in enumerate(np.split(chosen, count)):
        after, _ = engine.train(weights, _Chosen(rows, batch), Instructions(1, 0.0, seed))
        seen.append(before + (after[[means, variances]] - before) / (1 - momentum))
    return pooled(seen, [1.0] * count)


def pooled(parts: Sequence[NDArray[Any]], shares: Sequence[float]) -> Floats:
    """The statistics of all the parts' rows together, by the law of total variance."""
    means, variances = np.array(parts, np.float64).swapaxes(0, 1)
    mean = np.average(means, axis=0, weights=shares)
    variance = np.average(np.maximum(variances, 0) + (means - mean) ** 2, axis=0, weights=shares)
    return np.array([mean, variance], np.float32)


def with_statistics(weights: Floats, plan: Plan, statistics: Floats) -> Floats:
    changed = weights.copy()
    changed[[*channels(plan)[:2]]] = statistics
    return changed


def channels(plan: Plan) -> tuple[list[int], list[int], Floats]:
    """Where each channel's mean and variance lie among the weights, and its momentum."""
    means: list[int] = []
    variances: list[int] = []
    momenta: list[float] = []
    for mean, variance, momentum in plan.layout.moving_statistics():
        means += range(mean.start, mean.stop)
        variances += range(variance.start, variance.stop)
        momenta += [momentum] * (mean.stop - mean.start)
    return means, variances, np.array(momenta, np.float32)
