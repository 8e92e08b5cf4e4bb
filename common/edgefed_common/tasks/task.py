"""The interface of a task, and the figures that it deals in."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from edgefed_common.engine import Rows, Targets
from edgefed_common.layout import Floats
from edgefed_common.tasks.measures import Figure, Measure, Score

Outputs = Callable[[Floats], Floats]
"""A model: from scaled rows to what a plan's evaluation graph gives for them."""
Answer = dict[str, Any]
"""What a model says, by the columns that `predict` prints. The values are Python's own types."""


@dataclass(frozen=True)
class Tally:
    """How a model did on some rows. Every field is a sum over them, so tallies add up."""

    rows: float = 0
    loss: float = 0.0
    bounded_loss: float = 0.0
    """The loss with each row's part capped, so that no wild row can decide anything."""
    cells: dict[tuple[int, int], float] = field(default_factory=dict)
    """The rows by what they are and by the model's answer, as `Task.kinds` numbers those."""
    sums: dict[str, float] = field(default_factory=dict)
    """The task's own, as `Task.sum_bounds` names them. One that is absent is 0."""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.rows + other.rows,
            self.loss + other.loss,
            self.bounded_loss + other.bounded_loss,
            _added(self.cells, other.cells),
            _added(self.sums, other.sums),
        )

    def __mul__(self, factor: float) -> "Tally":
        cells = {key: value * factor for key, value in self.cells.items()}
        sums = {key: value * factor for key, value in self.sums.items()}
        losses = self.loss * factor, self.bounded_loss * factor
        return Tally(self.rows * factor, *losses, cells, sums)

    def __sub__(self, other: "Tally") -> "Tally":
        return self + other * -1

    def mean(self, name: str) -> float:
        return self.sums.get(name, 0) / self.rows


def _added(first: dict[Any, float], second: dict[Any, float]) -> dict[Any, float]:
    both = Counter(first)
    both.update(second)
    return {key: value for key, value in both.items() if value}


def cells_of(kinds: Targets, answers: Targets) -> dict[tuple[int, int], float]:
    pairs = zip(kinds.astype(int).tolist(), answers.astype(int).tolist(), strict=True)
    return {pair: float(rows) for pair, rows in Counter(pairs).items()}


def confusion_of(tally: Tally, shape: tuple[int, int]) -> list[list[int]]:
    confusion = np.zeros(shape)
    for pair, rows in tally.cells.items():
        confusion[pair] = rows
    listed: list[list[int]] = np.rint(confusion).astype(np.int64).tolist()
    return listed


def check_tally(
    tally: Tally, shape: tuple[int, int], bounds: Mapping[str, tuple[float, float]]
) -> None:
    for (kind, answer), rows in tally.cells.items():
        if rows <= 0 or not (0 <= kind < shape[0] and 0 <= answer < shape[1]):
            raise ValueError("its confusion matrix does not fit the model's classes")
    for name, total in tally.sums.items():
        low, high = bounds.get(name, (1, 0))
        if not 1.001 * low * tally.rows <= total <= 1.001 * high * tally.rows:
            raise ValueError("its sums are not those of this task and these rows")


class Task(Protocol):
    loss: str
    """A row of `edgefed_models.losses`, which also gives the output layer."""
    columns: tuple[str, ...]
    """The header of `predict`."""
    guess_loss: float
    """The mean loss of a model that knows nothing."""

    measure: Measure
    """That of `leading`."""
    outputs: int
    """How many numbers the model gives for a row."""
    quantized: bool
    """Whether the float16 and int8 files differ from the float32 one."""
    aim: str
    """What the model learns from its labels, as it follows "12 features and"."""

    @property
    def kinds(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """What rows can be, and what the model can answer: the sides of a confusion matrix."""

    @property
    def sum_bounds(self) -> Mapping[str, tuple[float, float]]:
        """The least and the most that one row adds to each of a tally's sums."""

    def of_file(self, tflite: bytes) -> Outputs: ...

    def calibration_rows(self, rows: Rows) -> Floats:
        """Those that give int8 its ranges."""

    def tally(self, model: Outputs, rows: Rows, earlier: Rows | None = None) -> Tally:
        """`earlier` are the same device's training rows, for a task that adapts to each device."""

    def checked(self, tally: Tally) -> Tally:
        """A device's tally, within the bounds. Raises ValueError if no rows could have given it."""

    def headline(self, tally: Tally) -> float:
        """What decisions go by: 1 for a perfect model, and with each row's part bounded."""

    def leading(self, tally: Tally) -> Figure | None:
        """The one figure by which people compare models."""

    def score(self, tally: Tally) -> Score: ...

    def no_better_than_guessing(self, tally: Tally) -> str | None:
        """What was seen, unless the model clearly beats always giving one answer."""

    def cautions(self, tally: Tally) -> list[str]:
        """What a user should know of one device's rows, in words that devices can share."""

    def int8_loss(self, floats: Score, int8: Score) -> tuple[str, bool] | None:
        """What int8 has lost, if that is notable, and whether it ruins the model."""

    def too_little(self, tally: Tally) -> str | None:
        """What these rows have too few of to score a model."""

    def contradiction(self, tally: Tally, others: Tally) -> str | None:
        """What was seen, if the model does far worse here than on the others' rows of this kind."""

    def unique_part(self, tally: Tally, others: Tally) -> Tally:
        """The rows of a kind that the others lack."""

    def decode(self, outputs: Floats) -> list[Answer]:
        """From an exported file's outputs to an answer for each row, keyed by `columns`."""
