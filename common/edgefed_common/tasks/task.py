"""The interface of a task, and the figures that it deals in."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from edgefed_common.engine import Rows
from edgefed_common.layout import Floats

Outputs = Callable[[Floats], Floats]
"""A model: from scaled rows to what a plan's evaluation graph gives for them."""


@dataclass(frozen=True)
class Tally:
    """How a model did on some rows. Every field is a sum over them, so tallies add up."""

    rows: float = 0
    loss: float = 0.0
    cells: dict[tuple[int, int], float] = field(default_factory=dict)
    """The task's own sums. For classification, the rows by true and predicted class."""

    def __add__(self, other: "Tally") -> "Tally":
        cells = Counter(self.cells)
        cells.update(other.cells)
        return Tally(self.rows + other.rows, self.loss + other.loss, dict(cells))

    def weighing(self, rows: float) -> "Tally":
        """As if there had been this many rows."""
        cells = {key: count * rows / self.rows for key, count in self.cells.items()}
        return Tally(rows, self.loss * rows / self.rows, cells)


class Score(msgspec.Struct, frozen=True):
    rows: int
    loss: float
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    confusion: list[list[int]]
    """By true class, then predicted class, in the order of model.json's classes."""


class Task(Protocol):
    columns: tuple[str, ...]
    """The header of `predict`."""
    guess_loss: float
    """The mean loss of a model that knows nothing."""

    def of_file(self, tflite: bytes) -> Outputs: ...

    def tally(self, model: Outputs, rows: Rows) -> Tally: ...

    def check(self, tally: Tally) -> None:
        """Raises ValueError for a device's tally that no rows could have given."""

    def headline(self, tally: Tally) -> float:
        """The one figure by which people compare models. Higher is better."""

    def score(self, tally: Tally) -> Score: ...

    def decode(self, answers: Floats) -> Iterator[tuple[str, ...]]:
        """From an exported file's outputs to the cells under `columns`."""
