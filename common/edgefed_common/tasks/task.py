"""The interface of a task, and the figures that it deals in."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import msgspec

from edgefed_common.engine import Labels, Rows
from edgefed_common.layout import Floats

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
    """The task's own sums. For classification, the rows by true and predicted class."""

    def __add__(self, other: "Tally") -> "Tally":
        cells = Counter(self.cells)
        cells.update(other.cells)
        return Tally(
            self.rows + other.rows,
            self.loss + other.loss,
            self.bounded_loss + other.bounded_loss,
            {key: value for key, value in cells.items() if value},
        )

    def __mul__(self, factor: float) -> "Tally":
        cells = {key: value * factor for key, value in self.cells.items()}
        return Tally(self.rows * factor, self.loss * factor, self.bounded_loss * factor, cells)

    def __sub__(self, other: "Tally") -> "Tally":
        return self + other * -1


class Score(msgspec.Struct, frozen=True):
    rows: int
    loss: float
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    confusion: list[list[int]]
    """By true class, then predicted class, in the order of model.json's classes."""


class Task(Protocol):
    loss: str
    """A row of `edgefed_models.losses`, which also gives the output layer."""
    columns: tuple[str, ...]
    """The header of `predict`."""
    guess_loss: float
    """The mean loss of a model that knows nothing."""

    @staticmethod
    def targets(labels: Labels, row_weights: Floats, outputs: int) -> Floats:
        """What a plan's loss compares these rows' outputs with."""

    def of_file(self, tflite: bytes) -> Outputs: ...

    def tally(self, model: Outputs, rows: Rows) -> Tally: ...

    def checked(self, tally: Tally) -> Tally:
        """A device's tally, within the bounds. Raises ValueError if no rows could have given it."""

    def headline(self, tally: Tally) -> float:
        """The one figure by which people compare models. Higher is better."""

    def score(self, tally: Tally) -> Score: ...

    def no_better_than_guessing(self, tally: Tally) -> str | None:
        """What was seen, unless the model clearly beats always giving one answer."""

    def too_little(self, tally: Tally) -> str | None:
        """What these rows have too few of to score a model."""

    def contradiction(self, tally: Tally, others: Tally) -> str | None:
        """What was seen, if the model does far worse here than on the others' rows of this kind."""

    def unique_part(self, tally: Tally, others: Tally) -> Tally:
        """The rows of a kind that the others lack."""

    def decode(self, outputs: Floats) -> list[Answer]:
        """From an exported file's outputs to an answer for each row, keyed by `columns`."""
