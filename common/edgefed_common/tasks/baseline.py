"""What is normal for one device, and how far a row is from that.

A baseline holds figures of the device's own rows, so it outlasts every publish and rollback: a
`Watch` fits it to whichever model is live. The firmware's core does the same in C.
"""

import math
import zlib
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgefed_common.engine import Rows, chunks
from edgefed_common.errors import InputError
from edgefed_common.front_end.summary import features_of
from edgefed_common.layout import Floats, Mask
from edgefed_common.schema import Schema
from edgefed_common.tensors import Tensor

Doubles = NDArray[np.float64]

BASELINE_FORMAT = 1
LEAST_ROWS = 20
MOST_INPUTS = 1024
DRIFT = 0.25
"""An input drifts if the means of four blocks of rows hold more than this share of its variance."""
LEAST_THRESHOLD = 1.0
"""Rows that never vary would otherwise make an alarm of every rounding error."""
MARGIN = math.sqrt(2)
"""A threshold is this many times the distance that `--false-alarms` of the baseline's rows pass.
Later rows always stray further than the first did."""
_BLOCKS = 4
_KEPT_VALUES = 4608
"""Of the rows that give the threshold."""
_STORED_VALUES = 6128
"""What an ESP32's flash has room for: those, and eight for each input."""
_SPARE_ROWS = 4
"""So many times the rows above the threshold are kept, for models that rank them otherwise."""
_LARGEST = 1e15
"""In deviations. Its square is still a float32."""


def fitted_rows(rows: int) -> int:
    """How many of the rows give the means and deviations. The rest give the threshold."""
    return rows * 7 // 10


class Smoother:
    """Gives each row two signals for each input: its level, and its change from row to row.

    Both are means over the last `span` rows. A signal that missing cells hide is NaN.
    """

    def __init__(self, span: int, inputs: int) -> None:
        self._span = span
        self._last = np.full((span, inputs), np.nan, np.float32)
        self._seen = 0

    def __call__(self, x: Floats) -> tuple[Floats, Floats]:
        """The signals by row, kind and input, and the share of a span that each row has had."""
        span, count = self._span, len(x)
        rows = np.concatenate([self._last, x.clip(-_LARGEST, _LARGEST)], dtype=np.float32)
        present, filled = ~np.isnan(rows), np.nan_to_num(rows)
        spans = [slice(start, start + count) for start in range(1, span + 1)]
        with np.errstate(invalid="ignore"):
            level = sum(filled[s] for s in spans) / sum(present[s] for s in spans)
        signals = np.stack([level, (rows[span:] - rows[:count]) / span], axis=1, dtype=np.float32)
        shares = np.minimum(self._seen + 1 + np.arange(count), span) / span
        self._last, self._seen = rows[count:], min(self._seen + count, span)
        return signals, shares.astype(np.float32)


class Moments:
    """Counts, sums and sums of squares along the first axis, with NaN left out."""

    def __init__(self, *shape: int) -> None:
        self.count, self._sum, self._squares = np.zeros((3, *shape))

    def add(self, values: NDArray[Any]) -> None:
        filled = np.nan_to_num(values).astype(np.float64)
        self.count += (~np.isnan(values)).sum(axis=0)
        self._sum += filled.sum(axis=0)
        self._squares += (filled**2).sum(axis=0)

    @property
    def mean(self) -> Doubles:
        return np.asarray(self._sum / np.maximum(self.count, 1))

    @property
    def variance(self) -> Doubles:
        """Exactly 0 where only rounding would say otherwise."""
        square = self._squares / np.maximum(self.count, 1)
        return np.where((variance := square - self.mean**2) > 1e-12 * square, variance, 0)


class Baseline(msgspec.Struct, frozen=True, kw_only=True):
    """Arrays run along `keys`. Those of signals are by kind first: the level, then the change."""

    rows: int
    span: int
    keys: tuple[int, ...]
    origin: tuple[tuple[float, ...], tuple[float, ...]]
    """The mean and the scale that the inputs were scaled with."""
    mean: Tensor
    """NaN for a signal that no row gave."""
    deviation: Tensor
    drift: Tensor
    spread: Tensor
    """The deviation of single rows."""
    recent: Tensor
    """The signals of the most distant of the rows that give the threshold."""
    candidates: int
    """How many rows those were chosen from."""


def inputs_of(schema: Schema) -> list[tuple[str, tuple[int, ...]]]:
    """Each input's name, and the features that it is made from."""
    sources = schema.sources
    categories = zip(schema.features, schema.categories or [()] * len(sources), strict=False)
    names = [f"{name}={own}" if own else name for name, all_ in categories for own in all_ or [""]]
    if not schema.front_end:
        return [(name, (source,)) for name, source in zip(names, sources, strict=True)]
    window = schema.front_end.window
    return [
        (f"{name} of {window} of {'+'.join(names[n] for n in own)}", tuple(sources[n] for n in own))
        for name, own, _, _ in features_of(window, *schema.input_scaling)
    ]


def input_keys(schema: Schema) -> list[int]:
    """Two models' inputs with the same key are the same measurement, but for their scaling."""
    return [zlib.crc32(name.casefold().encode()) for name, _ in inputs_of(schema)]


def input_origin(schema: Schema) -> Doubles:
    """Two rows: the mean and the scale that turn each input back into the sensors' own units."""
    mean, scale = np.array(schema.model_scaling)
    if front_end := schema.front_end:
        features = features_of(front_end.window, *schema.input_scaling)
        gain, offset = np.array([(feature.gain, feature.offset) for feature in features]).T
        mean, scale = mean * gain + offset, scale * gain
    return np.array([mean, scale], np.float32).astype(np.float64)


def kept_rows(inputs: int) -> int:
    """A model that is too wide for an ESP32 need not spare its flash."""
    fitting = min(_KEPT_VALUES, _STORED_VALUES - 8 * inputs) // (2 * inputs)
    return fitting if fitting >= _SPARE_ROWS else 4 * _SPARE_ROWS


def threshold_rows(rows: int, inputs: int, false_alarms: float) -> tuple[int, int]:
    """Of the rows after the fitted ones, every Nth is a candidate. Gives N, and how many stay."""
    kept = kept_rows(inputs)
    later = rows - fitted_rows(rows)
    above = later * min(np.float32(false_alarms).item() * _SPARE_ROWS, 1)
    return max(math.ceil(above / kept), 1), kept


class Learner:
    """Makes a baseline of a number of rows, which come in order and in any number of parts.

    Without a model's matrix it keeps no rows for a threshold.
    """

    def __init__(self, schema: Schema, rows: int, matrix: Floats | None = None) -> None:
        assert schema.detector
        if rows < LEAST_ROWS:
            raise InputError(
                f"a baseline takes at least {LEAST_ROWS} rows or windows, and better some "
                f"hundreds, but there are only {rows:,}"
            )
        self._schema, self._rows, self._matrix = schema, rows, matrix
        self._span, self._fitted, self._seen = schema.detector.span, fitted_rows(rows), 0
        (inputs,) = schema.input_shape
        self._step, self._kept = threshold_rows(rows, inputs, schema.detector.false_alarms)
        self._smoother, self._signals = Smoother(self._span, inputs), Moments(2, inputs)
        self._whole, self._blocks = Moments(inputs), [Moments(inputs) for _ in range(_BLOCKS)]
        self._recent, self._candidates = np.empty((0, 2, inputs), np.float32), 0
        self._ranking: Watch | None = None

    def add(self, x: Floats) -> None:
        fitted, later = np.split(x, [max(self._fitted - self._seen, 0)])
        self._signals.add(self._take(fitted))
        if not len(later):
            return
        if self._matrix is not None:
            self._ranking = self._ranking or Watch(self.baseline(), self._schema, self._matrix)
        signals = self._take(later)[(self._fitted - self._seen + len(later)) % self._step :]
        if self._ranking:
            self._candidates += len(signals := signals[:: self._step])
            signals = np.concatenate([self._recent, signals])
            order = np.argsort(-self._ranking.distances_of(signals), kind="stable")
            self._recent = signals[np.sort(order[: self._kept])]

    def _take(self, x: Floats) -> Floats:
        x = x.clip(-_LARGEST, _LARGEST)
        blocks = (self._seen + np.arange(len(x), dtype=np.int64)) * _BLOCKS // self._rows
        self._whole.add(x)
        for number, block in enumerate(self._blocks):
            block.add(x[blocks == number])
        self._seen += len(x)
        return self._smoother(x)[0]

    def baseline(self) -> Baseline:
        whole, signals = self._whole, self._signals
        if not signals.count.any():
            raise InputError("the rows for the baseline have no readings")
        between = sum(block.count * (block.mean - whole.mean) ** 2 for block in self._blocks)
        total = whole.count * whole.variance
        mean, scale = input_origin(self._schema).tolist()
        arrays = {
            "mean": np.where(signals.count > 0, signals.mean, np.nan),
            "deviation": signals.variance**0.5,
            "drift": between / np.where(total > 0, total, np.inf),
            "spread": whole.variance**0.5,
            "recent": self._recent,
        }
        return Baseline(
            rows=self._rows,
            span=self._span,
            keys=tuple(input_keys(self._schema)),
            origin=(tuple(mean), tuple(scale)),
            candidates=self._candidates,
            **{name: Tensor.of(array.astype(np.float32)) for name, array in arrays.items()},
        )


def learn(schema: Schema, rows: Rows, matrix: Floats | None = None) -> Baseline:
    learner = Learner(schema, len(rows), matrix)
    for x, _ in chunks(rows):
        learner.add(x)
    return learner.baseline()


class Watch:
    """A baseline, fitted to a model. `matrix` is the model's, and whitens standardised rows."""

    def __init__(self, baseline: Baseline, schema: Schema, matrix: Floats) -> None:
        detector = schema.detector
        assert detector
        self.matrix, self.span = matrix, baseline.span
        places = {key: place for place, key in enumerate(baseline.keys)}
        own = np.array([places.get(key, -1) for key in input_keys(schema)])
        old, new = np.array(baseline.origin)[:, own], input_origin(schema)
        factor, offset = old[1] / new[1], (old[0] - new[0]) / new[1]
        drifts = detector.own_drift & (baseline.drift.array()[own] > DRIFT)
        self.drifting: Mask = np.array(detector.drifting) | drifts
        chosen = self.drifting.astype(np.intp), own
        mean = np.where(own >= 0, baseline.mean.array()[chosen], np.nan)
        floors = np.where(self.drifting, *detector.floors[::-1])
        self._mean = (mean * factor + offset * ~self.drifting).astype(np.float32)
        deviation = np.maximum(baseline.deviation.array()[chosen] * factor, floors)
        self.deviation: Floats = deviation.astype(np.float32)
        self.spread: Doubles = baseline.spread.array()[own] * factor
        self.unwatched: Mask = np.isnan(mean)
        """The inputs that the baseline knows nothing of. They never cause an alarm."""
        self._chosen, self._own_scaling = chosen, (mean, factor / deviation)
        distances = np.sort(self.distances_of(baseline.recent.array()))[::-1]
        above = math.floor(np.float32(detector.false_alarms).item() * baseline.candidates + 1e-3)
        usual = float(distances[min(above, len(distances) - 1)]) if len(distances) else 0.0
        self.threshold = max(MARGIN * usual, LEAST_THRESHOLD)
        self.reset()

    def distances_of(self, signals: Floats) -> Floats:
        """Of rows as the baseline holds them."""
        mean, gain = self._own_scaling
        return self.distances(_bounded((signals[:, *self._chosen] - mean) * gain))

    def reset(self) -> None:
        """The next row starts a new series."""
        self._smoother = Smoother(self.span, len(self.matrix))

    def standardised(self, x: Floats) -> Floats:
        """The next rows in deviations from the baseline. What came before the first was normal."""
        signals, shares = self._smoother(x)
        chosen = np.where(self.drifting, signals[:, 1], signals[:, 0])
        return _bounded((chosen - self._mean) / self.deviation * shares[:, None])

    def distances(self, z: Floats) -> Floats:
        """Mahalanobis's, by the fleet's covariance."""
        whitened = (z @ self.matrix).astype(np.float64)
        return np.asarray(np.sqrt((whitened * whitened).sum(axis=1)), np.float32)

    def scores(self, z: Floats) -> Floats:
        """Above 1 is an alarm."""
        return self.distances(z) / np.float32(self.threshold)

    def contributions(self, z: Floats) -> Doubles:
        """Each input's part in each row's squared distance. One that lowers it has less than 0."""
        matrix = self.matrix.astype(np.float64)
        return z * (z @ matrix @ matrix.T)


def _bounded(z: NDArray[Any]) -> Floats:
    return np.asarray(np.nan_to_num(z).clip(-_LARGEST, _LARGEST), np.float32)
