"""How long each phase of a training step takes."""

import statistics
import time
from collections.abc import Mapping

import numpy as np

from edgefed_common.layout import Floats
from edgefed_common.litert.runtime import PlanGraph
from edgefed_common.plan import PHASES, Plan


def time_phases(
    plan: Plan, graphs: Mapping[str, bytes], weights: Floats, repeats: int = 30, threads: int = 1
) -> dict[str, float]:
    """Wall seconds per minibatch in each of `PHASES`, on generated rows.

    Each graph is the training step cut after one phase, so a phase costs the difference between
    its graph's median time and the one before it. The graphs take turns, to share any noise.
    """
    trainable = plan.layout.trainable()
    values: dict[str, Floats | float] = {
        # In [0, 1), so that they are valid token numbers too.
        "x": np.random.default_rng(0).random((plan.batch_size, *plan.row_shape), np.float32),
        "targets": 1 / (plan.batch_size * plan.classes),
        "weights": weights[trainable],
        "state": weights[~trainable],
        **dict.fromkeys(("mask", "present", "keep"), 1.0),
    }
    runners = [PlanGraph(graphs[phase], threads) for phase in PHASES]
    for graph in runners:
        graph.put(dict.fromkeys(graph.input_shapes, 0.0) | values)
        graph.run()
    seconds: list[list[float]] = [[] for _ in runners]
    for _ in range(repeats):
        for graph, taken in zip(runners, seconds, strict=True):
            start = time.perf_counter()
            graph.run()
            taken.append(time.perf_counter() - start)
    totals = np.maximum.accumulate([0.0, *map(statistics.median, seconds)])
    return dict(zip(PHASES, np.diff(totals).tolist(), strict=True))
