"""Predicting a quantity. A model gives it scaled as `Schema.target` says, with Huber's loss."""

import math
from dataclasses import replace

import numpy as np

from edgefed_common.engine import Rows, Targets, calibration_rows, chunks
from edgefed_common.layout import Floats
from edgefed_common.plan import HUBER_DELTA
from edgefed_common.schema import Schema
from edgefed_common.tasks.measures import RMSE, Figure, Score
from edgefed_common.tasks.task import Answer, Outputs, Tally, cells_of, check_tally, confusion_of
from edgefed_common.wording import plural

# Errors and values are in deviations of the target.
_LARGEST_ERROR = 1e6
"""A wild cell can overflow float32 inside the model. Its row's error then counts as this."""
_BOUND = 5.0
"""In whatever decides something, no row's error counts as more."""
_BANDS = 10
_BANDED_DEVIATIONS = 2.5
_EXTREME_ROWS = 32
_SUMS = {
    "value": (-_LARGEST_ERROR, _LARGEST_ERROR),
    "size": (0, _LARGEST_ERROR),
    "square": (0, _LARGEST_ERROR**2),
    "error": (0, _LARGEST_ERROR),
    "squared_error": (0, _LARGEST_ERROR**2),
    "bounded_squared_error": (0, _BOUND**2),
    "gain": (-(_BOUND**2), _BOUND**2),
    "squared_gain": (0, _BOUND**4),
}
"""What one row can add to each. Its gain is in bounded squared error, over answering the mean."""
_CLEAR_LEAD = 0.02
_ENOUGH_ROWS = 30
_NOTABLE_INT8_RATIO = 1.25
_RUINOUS_INT8_LOSS = 0.10
_CONTRADICTING_RATIO = 3.0
_CONTRADICTING_ROWS = 10


class Regression:
    """Fits `Task`."""

    loss = "huber"
    columns: tuple[str, ...] = ("value",)
    outputs = 1
    guess_loss = 0.5
    measure = RMSE
    quantized = True
    sum_bounds = _SUMS

    def __init__(self, schema: Schema) -> None:
        assert schema.target
        self._target = target = schema.target
        self._edges = np.linspace(-_BANDED_DEVIATIONS, _BANDED_DEVIATIONS, _BANDS + 1)
        self.aim = f"the quantity {target.name!r}"

    @property
    def kinds(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Bands of equal width, of which the outer two are open."""
        edges = self._edges[1:-1] * self._target.scale + self._target.mean
        digits = 3 + math.floor(math.log10(max(np.abs(edges).max() / self._target.scale, 1)))
        bands = (f"below {edges[0]:.{digits}g}", *(f"from {edge:.{digits}g}" for edge in edges))
        return bands, bands

    @staticmethod
    def targets(labels: Targets, row_weights: Floats, outputs: int) -> Floats:
        return np.stack([labels, row_weights], axis=1, dtype=np.float32)

    def of_file(self, tflite: bytes) -> Outputs:
        from edgefed_common.litert import classify  # Reading a score needs no runtime.

        return lambda x: classify(tflite, x)

    def calibration_rows(self, rows: Rows) -> Floats:
        """With the least and the greatest targets' rows, which an even spread would miss."""
        order = np.argsort(np.concatenate([y for _, y in chunks(rows)]), kind="stable")
        ends = np.union1d(order[:_EXTREME_ROWS], order[-_EXTREME_ROWS:]).astype(np.intp)
        return np.concatenate([calibration_rows(rows), rows.take(ends)[0]])

    def tally(self, model: Outputs, rows: Rows, earlier: Rows | None = None) -> Tally:
        tally = Tally()
        for x, targets in chunks(rows):
            y = targets.astype(np.float64).clip(-_LARGEST_ERROR, _LARGEST_ERROR)
            answers = model(x)[:, 0]
            errors = np.fmin(np.abs(answers - y), _LARGEST_ERROR)
            bounded = np.minimum(errors, _BOUND)
            gains = np.minimum(np.abs(y), _BOUND) ** 2 - bounded**2
            parts = (y, np.abs(y), y**2, errors, errors**2, bounded**2, gains, gains**2)
            tally += Tally(
                len(y),
                float(_huber(errors).sum()),
                float(_huber(bounded).sum()),
                cells_of(*(np.searchsorted(self._edges[1:-1], v, "right") for v in (y, answers))),
                {name: float(part.sum()) for name, part in zip(_SUMS, parts, strict=True)},
            )
        return tally

    def checked(self, tally: Tally) -> Tally:
        check_tally(tally, (_BANDS, _BANDS), _SUMS)
        most = min(tally.loss, tally.rows * float(_huber(np.array(_BOUND))))
        return replace(tally, bounded_loss=max(min(most, tally.bounded_loss), 0))

    def headline(self, tally: Tally) -> float:
        """The share of the fleet's variance that the model explains, with each error bounded."""
        return 1 - tally.mean("bounded_squared_error")

    def leading(self, tally: Tally) -> Figure:
        return Figure(RMSE, self._in_units(tally.mean("squared_error")))

    def score(self, tally: Tally) -> Score:
        """R² is scikit-learn's, about these rows' own mean. Rows of one value have none."""
        square = tally.mean("square")
        variance = square - tally.mean("value") ** 2
        return Score(
            rows=round(tally.rows),
            loss=tally.loss / tally.rows,
            confusion=confusion_of(tally, (_BANDS, _BANDS)),
            rmse=self.leading(tally).value,
            mae=tally.mean("error") * self._target.scale,
            r2=1 - tally.mean("squared_error") / variance if variance > 1e-9 * square else None,
            mean_rmse=self._in_units(square),
            mean_mae=tally.mean("size") * self._target.scale,
        )

    def no_better_than_guessing(self, tally: Tally) -> str | None:
        """It takes three standard errors, since the model may be the best of many rounds."""
        gain = tally.mean("gain")
        error = math.sqrt(max(tally.mean("squared_gain") - gain**2, 0) / tally.rows)
        guessing = gain + tally.mean("bounded_squared_error")
        # Of fewer rows than that, no gain could reach three of its own standard errors.
        doubt = min(3 * error, guessing / 2) if tally.rows >= _CONTRADICTING_ROWS else 3 * error
        if gain > max(_CLEAR_LEAD * guessing, doubt):
            return None
        return (
            f"it has an {self.leading(tally)} on {plural(round(tally.rows), 'row')}, and always "
            f"answering the mean, {self._target.mean:.4g}, has "
            f"{RMSE.text(self._in_units(tally.mean('square')))}"
        )

    def cautions(self, tally: Tally) -> list[str]:
        return []

    def too_little(self, tally: Tally) -> str | None:
        return f"only {plural(round(tally.rows), 'row')}" if tally.rows < _ENOUGH_ROWS else None

    def int8_loss(self, floats: Score, int8: Score) -> tuple[str, bool] | None:
        before, after = floats.rmse or 0, int8.rmse or 0
        lost = (after**2 - before**2) / self._target.scale**2
        if after <= _NOTABLE_INT8_RATIO * before:
            return None
        text = f"int8 has an RMSE of {RMSE.text(after)}, and float32 of {RMSE.text(before)}"
        return text, lost > _RUINOUS_INT8_LOSS

    def contradiction(self, tally: Tally, others: Tally) -> str | None:
        """Judged only while the model explains most of what it sees elsewhere, and little here."""
        if min(tally.rows, others.rows) < _CONTRADICTING_ROWS:
            return None
        own, theirs = (side.mean("bounded_squared_error") for side in (tally, others))
        guessing = own + tally.mean("gain")
        if own < max(_CONTRADICTING_RATIO**2 * theirs, 0.5, guessing / 2):
            return None
        return f"the model has an {self.leading(tally)} there, and {self.leading(others).text()}"

    def unique_part(self, tally: Tally, others: Tally) -> Tally:
        """Sums cannot be divided by band, so all count if most are of bands that others lack."""
        known = {band for band, _ in others.cells}
        alone = sum(rows for (band, _), rows in tally.cells.items() if band not in known)
        return tally if 2 * alone > tally.rows else Tally()

    def decode(self, outputs: Floats) -> list[Answer]:
        mean, scale = self._target.mean, self._target.scale
        return [{"value": output * scale + mean} for (output,) in outputs.tolist()]

    def _in_units(self, mean_square: float) -> float:
        return math.sqrt(max(mean_square, 0)) * self._target.scale


def _huber(errors: Targets) -> Targets:
    """Half the square up to delta, and a straight line from there (Huber, 1964)."""
    inner = np.minimum(errors, HUBER_DELTA)
    return np.asarray(inner * (errors - inner / 2))
