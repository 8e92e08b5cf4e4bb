"""The engine that runs a plan."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from edgefed_common.engine import CancelledError, Instructions, Positions, Rows, Targets, to_the_end
from edgefed_common.epoch import Batches, Tracker, chunk_rows, epoch_chunks
from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Floats, Mask
from edgefed_common.litert.runtime import PlanGraph, padded
from edgefed_common.plan import NEXT, Plan
from edgefed_common.tasks import TARGETS

_PIECE_VALUES = 65_536


@dataclass(frozen=True)
class _Loaded:
    """Rows whose features go straight to a graph's input, in pieces that stay in the cache."""

    rows: Rows
    graph: PlanGraph

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, positions: Positions) -> tuple[Floats, Targets]:
        x, targets = self.graph.view("x"), []
        count = max(_PIECE_VALUES // x[0].size, 1)
        for start in range(0, len(positions), count):
            features, own = self.rows.take(positions[start : start + count])
            x[start : start + len(own)] = features
            targets.append(own)
        x[len(positions) :] = 0
        return np.empty((len(positions), 0), np.float32), np.concatenate(targets)


class LiteRtEngine:
    """Fits `Engine`. One thread at a time may use it."""

    def __init__(self, plan: Plan, threads: int = 1) -> None:
        self._plan = plan
        self._threads = threads
        self._trainable = plan.layout.trainable()
        self._graphs: dict[int, PlanGraph] = {}
        self._evaluation: PlanGraph | None = None

    def train(
        self,
        weights: Floats,
        rows: Rows,
        instructions: Instructions,
        mask: Mask | None = None,
        cancelled: Callable[[], bool] = bool,
        enough: Callable[[int], bool] = to_the_end,
    ) -> tuple[Floats, float]:
        if self._plan.unsupported:
            raise EdgefedError(
                f"no plan can train {', '.join(self._plan.unsupported)};"
                " use `edgefed-agent run --engine keras`"
            )
        trainable = self._trainable
        result = weights.copy() if mask is None else np.where(mask, weights, np.float32(0))
        start = result[trainable]
        settings: dict[str, Floats | float] = {
            "weights": start,
            "state": result[~trainable],
            "anchor": start,
            "mask": 1.0 if mask is None else mask[trainable].astype(np.float32),
            "learning_rate": instructions.learning_rate,
            "weight_decay": instructions.weight_decay,
            "proximal_mu": instructions.proximal_mu,
        }
        if chunk_rows(self._plan) == self._plan.batch_size:
            rows = _Loaded(rows, self._graph(1))
        prepared: set[PlanGraph] = set()
        last = None
        tracker = Tracker(len(rows), self._plan.batch_size)
        invocations = (
            invocation
            for epoch in range(instructions.epochs)
            for chunk in epoch_chunks(self._plan, rows, instructions, epoch)
            for invocation in self._invocations(chunk)
        )
        for graph, batch in invocations:
            if cancelled():
                raise CancelledError
            if graph not in prepared:
                graph.put(dict.fromkeys(graph.input_shapes.keys() - {"x"}, 0.0) | settings)
                prepared.add(graph)
            if last:
                graph.put(_carried(last))
            graph.put(batch)
            graph.run()
            tracker.add(len(batch["present"]), graph.view("loss").item())
            last = graph
            if enough(tracker.steps):
                break
        if last:
            carried = _carried(last)
            result[trainable] = carried["weights"]
            result[~trainable] = carried.get("state", settings["state"])
        return result, tracker.mean_loss()

    def log_probabilities(self, weights: Floats, x: Floats) -> Floats:
        graph = self._evaluation = self._evaluation or PlanGraph(self._plan.evaluate, self._threads)
        graph.put({"weights": weights})
        size = graph.input_shapes["x"][0]
        result = np.empty((len(x), self._plan.classes), np.float32)
        for start in range(0, len(x), size):
            part = x[start : start + size]
            graph.put({"x": padded(part, size)})
            graph.run()
            result[start : start + size] = graph.view(*graph.output_names)[: len(part)]
        return result

    def _graph(self, steps: int) -> PlanGraph:
        if steps not in self._graphs:
            threaded = self._plan.threaded if self._threads > 1 and steps == 1 else b""
            self._graphs[steps] = PlanGraph(threaded or self._plan.train[steps], self._threads)
        return self._graphs[steps]

    def _invocations(self, chunk: Batches) -> Iterator[tuple[PlanGraph, dict[str, Floats]]]:
        """Cut a chunk into as few invocations as the plan's graphs allow."""
        plan, count = self._plan, len(chunk.labels)
        rows = count + -count % plan.batch_size
        targets = TARGETS[plan.loss](chunk.labels, chunk.row_weights, plan.classes)
        inputs = {
            **({"x": padded(chunk.x, rows)} if chunk.x.size else {}),
            "targets": padded(targets, rows),
            "present": padded(np.ones(count, np.float32), rows),
            "keep": padded(chunk.keep, rows),
        }
        start = 0
        for steps in sorted(plan.train, reverse=True):
            while (stop := start + steps * plan.batch_size) <= rows:
                yield self._graph(steps), {name: a[start:stop] for name, a in inputs.items()}
                start = stop


def _carried(graph: PlanGraph) -> dict[str, Floats]:
    names = (name for name in graph.output_names if name.startswith(NEXT))
    return {name.removeprefix(NEXT): graph.view(name) for name in names}
