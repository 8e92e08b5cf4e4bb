"""Naming a row's class. A model gives each class's probability, and the loss is cross-entropy."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from edgefed_common.engine import Rows, Targets, calibration_rows, chunks
from edgefed_common.layout import Floats
from edgefed_common.tasks.measures import ACCURACY, Figure, Score
from edgefed_common.tasks.task import Answer, Outputs, Tally, check_tally
from edgefed_common.wording import plural, quoted

# An int8 file gives exactly 0 to an unlikely class. This is Keras's floor for a probability.
_LEAST_PROBABILITY = 1e-7
_LARGEST_ROW_LOSS = 1e12
"""A wild cell can overflow float32 inside the model. Its row then counts as this."""
_SURPRISE = 20
"""A row's bounded loss is at most that of giving its class this many times less than chance."""
_CLEAR_LEAD = 0.02
_ENOUGH_ROWS = 30
_ENOUGH_CLASS_ROWS = 5
_NOTABLE_INT8_LOSS = 0.02
_RUINOUS_INT8_LOSS = 0.10


class Classification:
    """Fits `Task`."""

    loss = "cross_entropy"
    columns: tuple[str, ...] = ("prediction", "confidence")
    measure = ACCURACY
    quantized = True

    def __init__(self, classes: tuple[str, ...]) -> None:
        self._classes = classes
        self.outputs, self.kinds = len(classes), (classes, classes)
        self.aim = plural(len(classes), "class", "classes")
        self.sum_bounds: dict[str, tuple[float, float]] = {}
        self.guess_loss = math.log(len(classes))
        self._row_bound = math.log(_SURPRISE * len(classes))

    @staticmethod
    def targets(labels: Targets, row_weights: Floats, outputs: int) -> Floats:
        targets = np.zeros((len(labels), outputs), np.float32)
        targets[np.arange(len(labels)), labels] = row_weights
        return targets

    def of_file(self, tflite: bytes) -> Outputs:
        from edgefed_common.litert import classify  # Reading a score needs no runtime.

        return lambda x: np.log(np.maximum(classify(tflite, x), _LEAST_PROBABILITY))

    def calibration_rows(self, rows: Rows) -> Floats:
        return calibration_rows(rows)

    def tally(self, model: Outputs, rows: Rows, earlier: Rows | None = None) -> Tally:
        loss = bounded_loss = 0.0
        confusion = np.zeros((len(self._classes),) * 2, np.int64)
        for x, labels in chunks(rows):
            logs = model(x)
            losses = np.fmin(-logs[np.arange(len(labels)), labels], _LARGEST_ROW_LOSS)
            loss += float(losses.sum(dtype=np.float64))
            bounded_loss += float(np.minimum(losses, self._row_bound).sum(dtype=np.float64))
            np.add.at(confusion, (labels, logs.argmax(axis=1)), 1)
        cells = {(int(i), int(j)): float(confusion[i, j]) for i, j in np.argwhere(confusion)}
        return Tally(len(rows), loss, bounded_loss, cells)

    def checked(self, tally: Tally) -> Tally:
        check_tally(tally, (self.outputs, self.outputs), self.sum_bounds)
        most = tally.rows * self._row_bound
        if math.isnan(tally.bounded_loss):  # An agent of 0.1.0: its wrong answers set the bound.
            wrong = sum(n for (true, guess), n in tally.cells.items() if true != guess)
            most = wrong * self._row_bound
        return replace(tally, bounded_loss=max(min(most, tally.loss, tally.bounded_loss), 0))

    def headline(self, tally: Tally) -> float:
        """Accuracy."""
        return sum(n for (true, guess), n in tally.cells.items() if true == guess) / tally.rows

    def leading(self, tally: Tally) -> Figure:
        return Figure(ACCURACY, self.headline(tally))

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

    def no_better_than_guessing(self, tally: Tally) -> str | None:
        """A lead in accuracy or in balanced accuracy will do.

        It takes three standard errors, since the model may be the best of many rounds.
        """
        rows, right = _by_class(tally)
        ((commonest, most),) = rows.most_common(1)
        share, chance = most / tally.rows, 1 / len(rows)
        accuracy, balanced = self.headline(tally), chance * sum(right[c] / rows[c] for c in rows)
        leads = (
            (accuracy - share, share * (1 - share) / tally.rows),
            (balanced - chance, chance**3 * (1 - chance) * sum(1 / n for n in rows.values())),
        )
        if any(lead > max(_CLEAR_LEAD, 3 * variance**0.5) for lead, variance in leads):
            return None
        answers = {self._classes[guess] for _, guess in tally.cells}
        always = f", answering {answers.pop()!r} for every one" if len(answers) == 1 else ""
        return (
            f"it gets {accuracy:.1%} of {plural(round(tally.rows), 'row')} right{always}, and "
            f"always answering the commonest class, {self._classes[commonest]!r}, gets {share:.1%}"
        )

    def cautions(self, tally: Tally) -> list[str]:
        return []

    def int8_loss(self, floats: Score, int8: Score) -> tuple[str, bool] | None:
        lost = (floats.accuracy or 0) - (int8.accuracy or 0)
        if lost <= _NOTABLE_INT8_LOSS:
            return None
        ruinous = lost > _RUINOUS_INT8_LOSS and lost * floats.rows > 3
        return f"int8 is {100 * lost:.1f} points less accurate than float32", ruinous

    def too_little(self, tally: Tally) -> str | None:
        if tally.rows < _ENOUGH_ROWS:
            return f"only {plural(round(tally.rows), 'row')}"
        rows, _ = _by_class(tally)
        few = [name for c, name in enumerate(self._classes) if rows[c] < _ENOUGH_CLASS_ROWS]
        return f"fewer than {_ENOUGH_CLASS_ROWS} rows of {quoted(few)}" if few else None

    def contradiction(self, tally: Tally, others: Tally) -> str | None:
        """Judged on the classes that the model mostly gets right elsewhere.

        Harder rows can cost a device a class or two. They hardly ever make two classes change
        places, or cost it most of its rows.
        """
        (rows, right), (other_rows, other_right) = _by_class(tally), _by_class(others)
        known = [c for c in rows if other_rows[c] >= _ENOUGH_CLASS_ROWS]
        recalls = {c: recall for c in known if (recall := other_right[c] / other_rows[c]) > 0.5}

        def shortfall(classes: Collection[int], below: float) -> str | None:
            count, found = sum(rows[c] for c in classes), sum(right[c] for c in classes)
            expected = sum(rows[c] * recalls[c] for c in classes)
            # Three standard errors, at their widest.
            if found >= below * expected or expected - found <= 3 * (count / 4) ** 0.5:
                return None
            return (
                f"the model gets {found / count:.0%} of its rows right, and {expected / count:.0%} "
                "of theirs of the same classes"
            )

        mostly = {(c, guess) for (c, guess), n in tally.cells.items() if 2 * n > rows[c]}
        for pair in sorted(mostly):
            swapped = pair[0] < pair[1] and pair[::-1] in mostly and recalls.keys() >= {*pair}
            if swapped and (text := shortfall(pair, 1 / 2)):
                first, second = (self._classes[c] for c in pair)
                return f"{first!r} and {second!r} seem to have changed places; of those, {text}"
        most_rows = 2 * sum(rows[c] for c in recalls) > tally.rows
        return shortfall(recalls, 1 / 3) if most_rows else None

    def unique_part(self, tally: Tally, others: Tally) -> Tally:
        other_rows, _ = _by_class(others)
        cells = {
            key: n for key, n in tally.cells.items() if other_rows[key[0]] < _ENOUGH_CLASS_ROWS
        }
        return replace(tally * (sum(cells.values()) / max(tally.rows, 1)), cells=cells)

    def decode(self, outputs: Floats) -> list[Answer]:
        answers = []
        for row in outputs.tolist():
            best = max(row)
            answers.append({"prediction": self._classes[row.index(best)], "confidence": best})
        return answers


def _by_class(tally: Tally) -> tuple[Counter[int], Counter[int]]:
    """Each class's rows, and how many of them the model got right."""
    rows: Any = Counter()
    right: Any = Counter()
    for (true, guess), count in tally.cells.items():
        rows[true] += count
        right[true] += count * (true == guess)
    return rows, right
