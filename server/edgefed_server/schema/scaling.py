"""Each feature's mean, deviation and range across the fleet, which no odd device can decide."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data import Survey
from edgefed_common.data.holdout import FAR_DEVIATIONS
from edgefed_common.data.names import fold
from edgefed_common.data.scale import (
    ABSENT,
    ENOUGH_ROWS,
    FAR_OUT,
    OTHER_SCALE,
    STUCK,
    USUAL_DEVIATIONS,
    WIDEST_PART,
    WILD,
    lively,
    most_are,
)
from edgefed_common.data.table import fit_columns
from edgefed_common.schema import Schema
from edgefed_common.wording import quoted

Doubles = NDArray[np.float64]

_OWN_CLASSES = 0.05
"""The share of a device's rows, in classes that no other has, that can explain its figures."""
_DRIFT_DEVIATIONS = 3.0
_FLEET_DRIFT_DEVIATIONS = 1.0
_MARGIN_DEVIATIONS = 0.25
_TOWARDS_ZERO = 2 / 3
_MOST_NOTICES = 30
_ROWS_FOR_A_SIZE = 5


class FleetStatistics:
    """The surveys as arrays of devices by features."""

    def __init__(
        self, surveys: Mapping[str, Survey], outline: Schema, max_weight_ratio: float
    ) -> None:
        self._devices = list(surveys)
        self._features = outline.features
        present, self._mean, self._variance, self._magnitude, self._low, self._high = np.stack(
            [
                np.array([s.present, s.mean, s.variance, s.magnitude, *_range_of(s)], np.float64)[
                    :, fit_columns(s.features, s.shape, outline)
                ]
                for s in surveys.values()
            ],
            axis=1,
        )
        rows = np.array([survey.training_rows for survey in surveys.values()], np.float64)
        # The lower median, or one of two devices could raise its own cap.
        cap = max_weight_ratio * np.sort(rows)[(len(rows) - 1) // 2]
        self._weight = np.minimum(rows, cap)[:, None] * present
        self._cells = rows[:, None] * present
        self._enough = self._cells >= ENOUGH_ROWS
        self._present = present > 0
        self._other_scale = np.zeros_like(self._present)
        self._wild = np.zeros_like(self._present)
        self._limits = np.full(len(self._features), np.inf)
        self._offsets = np.zeros_like(self._mean)
        for column in range(len(self._features)):
            self._compare(column)
        self._bound(surveys)

    def _bound(self, surveys: Mapping[str, Survey]) -> None:
        """Limit each device's part in the scaling, unless its rows may truly lie far out.

        They may if it has classes of its own, or a sensor or two at another level. Scaled like the
        others', such rows would be too large to train on.
        """
        holders = Counter(fold(c) for s in surveys.values() for c, n in s.class_counts.items() if n)
        own = [
            sum(n for c, n in s.class_counts.items() if holders[fold(c)] == 1) / s.training_rows
            for s in surveys.values()
        ]
        bounded = self._enough & (np.array(own) < _OWN_CLASSES)[:, None]
        excess = self._offsets - self._offsets.clip(-self._limits, self._limits)
        many = np.count_nonzero(excess, axis=1) > max(1, len(self._features) // 4)
        self._far_means = bounded & (excess != 0)
        self._counted_mean = self._mean - excess * (bounded & many[:, None])
        widest = np.where(bounded, self._limits**2, np.inf)
        self._counted_variance = np.minimum(self._variance, widest)

    def _compare(self, column: int) -> None:
        """Mark who stands far beyond the rest. A quarter of the fleet, or one device, can."""
        present = self._present[:, column]
        if present.sum() > 2:
            offsets = self._mean[:, column] - np.median(self._mean[present, column])
            distances = np.sqrt(offsets**2 + self._variance[:, column])
            _, high = _inner_range(distances[present])
            self._wild[:, column] = present & (distances > WILD * high) & (high > 0)
            self._limits[column] = WIDEST_PART * high or np.inf
            self._offsets[:, column] = np.where(present, offsets, 0)
        sizes = self._magnitude[:, column]
        sized = (self._cells[:, column] >= _ROWS_FOR_A_SIZE) & (sizes > 0)
        if sized.sum() > 1:
            outside = sized & _beyond(sizes, *_inner_range(sizes[sized]))
            self._wild[:, column] |= outside & (sized.sum() > 2)
            # A larger minority is named too, but may be real: some rooms have no windows.
            median = float(np.median(sizes[sized]))
            self._other_scale[:, column] = outside | (sized & _beyond(sizes, median, median))

    def pooled(self) -> tuple[Doubles, Doubles]:
        """The mean and the deviation of all rows, but for the devices that stand far out."""
        weight = np.where(self._wild, 0, self._weight)
        share = weight / np.maximum(weight.sum(axis=0), np.finfo(np.float64).tiny)
        # Measured from one device's mean, a constant has a variance of exactly 0.
        means, variances = self._counted_mean, self._counted_variance
        origin = means[share.argmax(axis=0), np.arange(share.shape[1])]
        mean = origin + (share * (means - origin)).sum(axis=0)
        variance = (share * (variances + (means - mean) ** 2)).sum(axis=0)
        return mean, np.sqrt(variance)

    def ranges(self, schema: Schema) -> tuple[tuple[float, float], ...]:
        """The values that are not suspect, of which a model that is continued loses none.

        They are those within six deviations of the mean, or a little beyond the training rows if
        those reach further. But a quantity that always keeps away from 0 may not come much nearer
        to it: a dead sensor reads 0, which is often less than two deviations from the mean.
        """
        columns = [self._features.index(name) for name in schema.features]
        heard = self._present & ~self._wild & ~self._stuck()
        low = np.where(heard, self._low, np.inf).min(axis=0)[columns]
        high = np.where(heard, self._high, -np.inf).max(axis=0)[columns]
        mean, deviation = (figures[columns] for figures in self.pooled())
        scale = np.where(deviation > 0, deviation, schema.scale)
        least, greatest = _least(low, high, mean, scale), -_least(-high, -low, -mean, scale)
        if schema.ranges:
            before, unheard = np.array(schema.ranges).T, low > high
            least = np.where(unheard, before[0], np.minimum(least, before[0]))
            greatest = np.where(unheard, before[1], np.maximum(greatest, before[1]))
        return tuple(zip(least.tolist(), greatest.tolist(), strict=True))

    def _stuck(self) -> NDArray[np.bool_]:
        moving = lively(self._mean, self._variance, self._magnitude).sum(axis=0)
        others_move = most_are(moving, len(self._devices))
        return np.asarray(self._enough & (self._variance == 0) & others_move)

    def unusable(self, mean: Doubles, deviation: Doubles) -> dict[str, str]:
        """The devices whose rows, scaled like the others', would be far out of range."""
        far = np.abs(self._mean - mean) > FAR_DEVIATIONS * deviation
        odd = far & self._other_scale & self._wild & (self._variance > 0)
        return {self._devices[row]: self._scale_notice(row, odd[row]) for row in _rows(odd)}

    def oddities(self) -> list[str]:
        notices = [
            f"{self._devices[row]} {self._scale_notice(row, self._other_scale[row])}"
            for row in _rows(self._other_scale)
        ]
        far = self._wild | self._far_means
        far |= self._counted_variance != self._variance
        for marks, text in (
            (far & ~self._other_scale, FAR_OUT),
            (self._stuck(), STUCK),
            (~self._present & self._present.any(axis=0), ABSENT),
        ):
            notices += [f"{self._devices[r]} {text} {self._names(marks[r])}" for r in _rows(marks)]
        return _few(notices)

    def drift(self, fixed: Schema) -> list[str]:
        """Who has moved from the rows that a model's scaling came from.

        One device may always have stood apart from the fleet's mean, so it must move further.
        """
        mean, scale = np.array(fixed.mean), np.array(fixed.scale)
        shifts = (self._mean - mean) / scale
        spreads = np.sqrt(self._variance) / scale
        moved = self._enough & (np.maximum(np.abs(shifts), spreads) > _DRIFT_DEVIATIONS)
        notices = []
        for row in _rows(moved):
            worst = np.where(moved[row], np.hypot(shifts[row], spreads[row]), 0).argmax()
            notices.append(
                f"{self._devices[row]} has drifted from the model's data in "
                f"{self._names(moved[row])}: {self._features[worst]!r} is "
                f"{self._mean[row, worst]:.4g} ± {self._variance[row, worst] ** 0.5:.3g}, "
                f"and was {mean[worst]:.4g} ± {scale[worst]:.3g}"
            )
        notices = _few(notices)
        now, deviation = self.pooled()
        measured = self._enough.any(axis=0)
        together = measured & (np.abs(now - mean) > _FLEET_DRIFT_DEVIATIONS * scale)
        if together.any():
            notices.append(
                f"the fleet has drifted from the model's data in {self._names(together)}"
            )
        numeric = ~np.isin(self._features, fixed.categorical)
        if (still := numeric & (deviation == 0) & (scale != 1)).any():
            notices.append(f"no device's values vary any more in {self._names(still)}")
        return notices

    def _scale_notice(self, row: int, columns: NDArray[np.bool_]) -> str:
        first = columns.argmax()
        others = np.delete(self._magnitude[:, first], row)
        return (
            f"has {self._names(columns)} on another scale: about "
            f"{self._magnitude[row, first]:.3g} where the others have "
            f"{np.median(others[others > 0]):.3g}; check its unit and decimal mark"
        )

    def _names(self, columns: NDArray[np.bool_]) -> str:
        names = [self._features[column] for column in np.flatnonzero(columns)]
        return f"{'column' if len(names) == 1 else 'columns'} {quoted(names)}"


def _range_of(survey: Survey) -> tuple[Doubles, Doubles]:
    """An agent of 0.1.0 gives none."""
    if survey.low:
        return np.array(survey.low), np.array(survey.high)
    reach = USUAL_DEVIATIONS * np.sqrt(survey.variance)
    return survey.mean - reach, survey.mean + reach


def _least(low: Doubles, high: Doubles, mean: Doubles, scale: Doubles) -> Doubles:
    """Training limits its inputs to `FAR_DEVIATIONS`, so no device can widen a range past that."""
    least = np.minimum(low - _MARGIN_DEVIATIONS * scale, mean - USUAL_DEVIATIONS * scale)
    least = np.maximum(least, mean - FAR_DEVIATIONS * scale)
    return np.where((low > 0) & (low <= high), np.maximum(least, _TOWARDS_ZERO * low), least)


def _inner_range(values: Doubles) -> tuple[float, float]:
    """The ends that remain without the outer quarters. Of two values, each is the other's end."""
    ordered = np.sort(values)
    outer = max(1, len(ordered) // 4)
    return float(ordered[outer]), float(ordered[-1 - outer])


def _few(notices: list[str]) -> list[str]:
    more = len(notices) - _MOST_NOTICES
    return [*notices[:_MOST_NOTICES], f"and {more:,} more like these"] if more > 1 else notices


def _beyond(sizes: Doubles, low: float, high: float) -> NDArray[np.bool_]:
    return (sizes > OTHER_SCALE * high) | (sizes < low / OTHER_SCALE)


def _rows(marks: NDArray[np.bool_]) -> list[int]:
    return [int(row) for row in np.flatnonzero(marks.any(axis=1))]
