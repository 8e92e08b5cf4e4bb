"""Naming a row's class. A model gives each class's probability, and the loss is cross-entropy."""

import math
from collections.abc import Iterator

import numpy as np

from edgefed_common.data import csv_cell
from edgefed_common.engine import Rows, chunks
from edgefed_common.layout import Floats
from edgefed_common.tasks.task import Outputs, Score, Tally

# An int8 file gives exactly 0 to an unlikely class. This is Keras's floor for a probability.
_LEAST_PROBABILITY = 1e-7


class Classification:
    """Fits `Task`."""

    columns: tuple[str, ...] = ("prediction", "confidence")

    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes = classes
        self.guess_loss = math.log(len(classes))

    def of_file(self, tflite: bytes) -> Outputs:
        from edgefed_common.litert import classify  # Reading a score needs no runtime.

        return lambda x: np.log(np.maximum(classify(tflite, x), _LEAST_PROBABILITY))

    def tally(self, model: Outputs, rows: Rows) -> Tally:
        loss = 0.0
        confusion = np.zeros((len(self._classes),) * 2, np.int64)
        for x, labels in chunks(rows):
            logs = model(x)
            loss -= float(logs[np.arange(len(labels)), labels].sum(dtype=np.float64))
            np.add.at(confusion, (labels, logs.argmax(axis=1)), 1)
        cells = {(int(i), int(j)): float(confusion[i, j]) for i, j in np.argwhere(confusion)}
        return Tally(len(rows), loss, cells)

    def check(self, tally: Tally) -> None:
        for pair, count in tally.cells.items():
            if count <= 0 or not all(0 <= index < len(self._classes) for index in pair):
                raise ValueError("its confusion matrix does not fit the model's classes")

    def headline(self, tally: Tally) -> float:
        """Accuracy."""
        return sum(n for (true, guess), n in tally.cells.items() if true == guess) / tally.rows

    def score(self, tally: Tally) -> Score:
        """Balanced accuracy and macro F1 are scikit-learn's: means over the classes that occur."""
        confusion = np.zeros((len(self._classes),) * 2)
        for pair, count in tally.cells.items():
            confusion[pair] = count
        right, true, guessed = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        occurs = true + guessed > 0
        return Score(
            rows=round(tally.rows),
            loss=tally.loss / tally.rows,
            accuracy=float(right.sum() / true.sum()),
            balanced_accuracy=float(np.mean(right[true > 0] / true[true > 0])),
            macro_f1=float(np.mean(2 * right[occurs] / (true + guessed)[occurs])),
            confusion=np.rint(confusion).astype(np.int64).tolist(),
        )

    def decode(self, answers: Floats) -> Iterator[tuple[str, ...]]:
        labels = [csv_cell(name) for name in self._classes]
        return ((labels[row.argmax()], f"{row.max():.4f}") for row in answers)
