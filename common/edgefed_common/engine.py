"""What trains a model on a device. The LiteRT engine and the Keras engine both fit this."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgefed_common.layout import Floats, Mask

Labels = NDArray[np.int32]
Targets = NDArray[Any]
"""What rows are to give: indices into the schema's classes, or `Table.targets` as scaled."""
Positions = NDArray[np.intp]
"""Not int64, which NumPy refuses as indices for `take`, `bincount` and `repeat` on a 32-bit Pi."""

_CHUNK_ROWS, _LEAST_CHUNK_ROWS = 2048, 16
_CHUNK_VALUES = 1_000_000
_CALIBRATION_ROWS = 256


class Rows(Protocol):
    """Labelled rows as a model takes them. They may be larger than memory: read them in parts."""

    def __len__(self) -> int: ...

    def take(self, positions: Positions) -> tuple[Floats, Targets]:
        """The scaled features and the targets of these rows."""
        ...


@dataclass(frozen=True, eq=False)
class ResidentRows:
    """Rows that are all in memory."""

    x: Floats
    y: Targets

    def __len__(self) -> int:
        return len(self.y)

    def take(self, positions: Positions) -> tuple[Floats, Targets]:
        return self.x.take(positions, axis=0), self.y.take(positions)


@dataclass(frozen=True, eq=False)
class _Part:
    rows: Rows
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def take(self, positions: Positions) -> tuple[Floats, Targets]:
        return self.rows.take(positions + self.start)


def part_of(rows: Rows, start: int, stop: int) -> Rows:
    return _Part(rows, start, stop)


def chunks(rows: Rows, size: int = _CHUNK_ROWS) -> Iterator[tuple[Floats, Targets]]:
    """Each has at most this many rows, and fewer if the rows are large."""
    row_values = rows.take(np.arange(1))[0].size if len(rows) > _LEAST_CHUNK_ROWS else 0
    while size > _LEAST_CHUNK_ROWS and size * row_values > _CHUNK_VALUES:
        size //= 2
    for start in range(0, len(rows), size):
        yield rows.take(np.arange(start, min(start + size, len(rows))))


def calibration_rows(rows: Rows) -> Floats:
    """An even spread of the rows, which is enough to find the int8 ranges."""
    spread = np.linspace(0, len(rows) - 1, min(len(rows), _CALIBRATION_ROWS))
    return rows.take(spread.astype(np.intp))[0]


class Instructions(msgspec.Struct, frozen=True):
    """How to train in one round. The optimiser and the batch size belong to the plan."""

    epochs: int
    learning_rate: float
    seed: int
    """Fixes the order of the rows and the dropout masks."""
    weight_decay: float = 0.0
    proximal_mu: float = 0.0
    class_weights: tuple[float, ...] | None = None


class CancelledError(Exception):
    """Nobody waits for this work any more."""


def to_the_end(steps: int) -> bool:
    return False


class Engine(Protocol):
    def train(
        self,
        weights: Floats,
        rows: Rows,
        instructions: Instructions,
        mask: Mask | None = None,
        cancelled: Callable[[], bool] = bool,
        enough: Callable[[int], bool] = to_the_end,
    ) -> tuple[Floats, float]:
        """Return the trained weights and the mean training loss of the last epoch.

        The optimiser starts afresh, so the result depends on the arguments alone. Weights where
        `mask` is False stay zero. Raises `CancelledError` soon after `cancelled()` turns true.
        `enough` is told the steps taken so far after every few, and ends the training with True.
        """
        ...

    def log_probabilities(self, weights: Floats, x: Floats) -> Floats:
        """The log of each class's probability. A model without classes gives its plain outputs."""
        ...
