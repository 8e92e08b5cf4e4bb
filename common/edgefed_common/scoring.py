"""Scoring a model on labelled rows, the same way on an agent and on the server."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from edgefed_common.engine import Rows, chunks
from edgefed_common.layout import Floats
from edgefed_common.litert import classify

Confusion = NDArray[np.int64]
"""Counts by true class (rows) and predicted class (columns)."""

LogProbabilities = Callable[[Floats], Floats]

# An int8 file gives exactly 0 to an unlikely class. This is Keras's floor for a probability.
_LEAST_PROBABILITY = 1e-7
_CALIBRATION_ROWS = 256


def score_rows(model: LogProbabilities, rows: Rows, classes: int) -> tuple[float, Confusion]:
    """The mean cross-entropy, which is 0 for no rows, and the confusion matrix."""
    total_loss = 0.0
    confusion = np.zeros((classes, classes), np.int64)
    for x, labels in chunks(rows):
        logs = model(x)
        total_loss -= float(logs[np.arange(len(labels)), labels].sum(dtype=np.float64))
        np.add.at(confusion, (labels, logs.argmax(axis=1)), 1)
    return total_loss / max(len(rows), 1), confusion


def confusion_cells(confusion: Confusion) -> list[tuple[int, int, int]]:
    return [(int(i), int(j), int(confusion[i, j])) for i, j in np.argwhere(confusion)]


def calibration_rows(rows: Rows) -> Floats:
    """An even spread of the rows, which is enough to find the int8 ranges."""
    spread = np.linspace(0, len(rows) - 1, min(len(rows), _CALIBRATION_ROWS))
    return rows.take(spread.astype(np.int64))[0]


def exported(tflite: bytes) -> LogProbabilities:
    return lambda x: np.log(np.maximum(classify(tflite, x), _LEAST_PROBABILITY))
