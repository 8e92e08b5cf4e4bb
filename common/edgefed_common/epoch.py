"""An epoch's rows in training order. Both engines draw them here, so that they agree."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from edgefed_common.engine import Instructions, Rows, Targets
from edgefed_common.layout import Floats
from edgefed_common.plan import Plan

_CHUNK_VALUES = 65_536


class Batches(NamedTuple):
    """Some batches' rows. Only an epoch's last chunk can end in a partial batch."""

    x: Floats
    labels: Targets
    row_weights: Floats
    """Each row's factor in its batch's loss: its class's weight over the nominal batch size."""
    keep: Floats
    """For each row, the plan's dropout masks side by side: 0, or 1 / (1 - rate)."""


class Tracker:
    """Counts the steps, and the loss of the epoch that is under way."""

    def __init__(self, rows: int, batch_size: int) -> None:
        self.steps = self._seen = 0
        self._rows, self._batch_size, self._loss = rows, batch_size, 0.0

    def add(self, rows: int, loss: float) -> None:
        """Take in the summed loss of the steps over so many rows, with or without padding."""
        if self._seen == self._rows:
            self._seen, self._loss = 0, 0.0
        self.steps += math.ceil(rows / self._batch_size)
        self._seen = min(self._seen + rows, self._rows)
        self._loss += loss

    def mean_loss(self) -> float:
        return self._loss * self._batch_size / max(self._seen, 1)


def chunk_rows(plan: Plan) -> int:
    unit = plan.batch_size * max(plan.train, default=1)
    masks = sum(math.prod(dropout.shape) for dropout in plan.dropouts)
    row_values = math.prod(plan.row_shape) + plan.classes + masks
    return unit * max(_CHUNK_VALUES // (unit * row_values), 1)


def epoch_chunks(
    plan: Plan, rows: Rows, instructions: Instructions, epoch: int
) -> Iterator[Batches]:
    random = np.random.default_rng([instructions.seed, epoch])
    order = random.permutation(np.arange(len(rows), dtype=np.uint32))
    sizes = [math.prod(dropout.shape) for dropout in plan.dropouts]
    rates = np.repeat(np.array([dropout.rate for dropout in plan.dropouts], np.float32), sizes)
    count = chunk_rows(plan)
    for start in range(0, len(rows), count):
        x, labels = rows.take(order[start : start + count].astype(np.intp))
        row_weights = np.full(len(labels), 1 / plan.batch_size, np.float32)
        if instructions.class_weights is not None:
            row_weights *= np.array(instructions.class_weights, np.float32)[labels]
        kept = random.random((len(labels), rates.size), np.float32) >= rates
        yield Batches(x, labels, row_weights, (kept / (1 - rates)).astype(np.float32, copy=False))
