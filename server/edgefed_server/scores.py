"""From confusion matrices to the figures that are reported, and pooling them over devices."""

from collections.abc import Mapping
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from edgefed_common.messages import ScoreReply
from edgefed_server.records import Score


def capped(rows: Mapping[str, float], ratio: float) -> dict[str, float]:
    """Row counts as weights, none above `ratio` times the median, whatever a device claims.

    The lower median keeps that true for a fleet of two.
    """
    most = ratio * median_low([count for count in rows.values() if count] or [0])
    return {name: min(float(count), most) for name, count in rows.items()}


def rows_of(reply: ScoreReply) -> int:
    return sum(count for _, _, count in reply.confusion)


def accuracy_of(reply: ScoreReply) -> float:
    return sum(count for true, guess, count in reply.confusion if true == guess) / rows_of(reply)


def pool(replies: Mapping[str, ScoreReply], classes: int, max_weight_ratio: float) -> Score | None:
    """One score for the held-out rows of all these devices, or None if they have none."""
    rows = {name: count for name in sorted(replies) if (count := rows_of(replies[name]))}
    if not rows:
        return None
    weights = capped(rows, max_weight_ratio)
    confusion = np.zeros((classes, classes))
    for name, weight in weights.items():
        for true, guess, count in replies[name].confusion:
            confusion[true, guess] += count * weight / rows[name]
    loss = np.average([replies[name].loss for name in weights], weights=list(weights.values()))
    return score(float(loss), confusion)


def score(loss: float, confusion: NDArray[np.int64] | NDArray[np.float64]) -> Score:
    """Balanced accuracy and macro F1 are scikit-learn's: means over the classes that occur."""
    right, true, guessed = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    occurs = true + guessed > 0
    return Score(
        rows=round(float(true.sum())),
        loss=loss,
        accuracy=float(right.sum() / true.sum()),
        balanced_accuracy=float(np.mean(right[true > 0] / true[true > 0])),
        macro_f1=float(np.mean(2 * right[occurs] / (true + guessed)[occurs])),
        confusion=np.rint(confusion).astype(np.int64).tolist(),
    )
