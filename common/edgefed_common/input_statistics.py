"""Figures of a device's inputs that the survey cannot give, since they need the fleet's scaling.

Each kind is an array of bounded figures, of which the server needs only the fleet's mean.
"""

from typing import Literal

import numpy as np

from edgefed_common.engine import Rows, chunks, part_of
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema
from edgefed_common.tasks.baseline import Doubles, Watch, fitted_rows, learn

Kind = Literal["features", "signals", "covariance"]

BOUNDS: dict[Kind, float] = {"features": 2500.0, "signals": 1.0, "covariance": 2.0}
"""No figure counts as larger."""

_DEVIATIONS = 2.0 ** (np.arange(-80, 9) / 4)
"""The bins, in the fleet's deviations."""
_WINDOWS = 4096
_PART_WINDOWS = 64


def shape_of(kind: Kind, schema: Schema) -> tuple[int, int]:
    inputs = schema.input_shape[-1]
    return {"features": 2, "signals": 1 + 2 * len(_DEVIATIONS), "covariance": inputs}[kind], inputs


def statistics_of(kind: Kind, schema: Schema, rows: Rows) -> Floats:
    measure = {"features": _features, "signals": _signals, "covariance": _covariance}[kind]
    return measure(schema, rows).clip(-BOUNDS[kind], BOUNDS[kind]).astype(np.float32)


def _features(schema: Schema, rows: Rows) -> Doubles:
    """Each feature's mean and mean square, over an even spread of the windows."""
    spread = np.linspace(0, len(rows) - 1, min(len(rows), _WINDOWS)).astype(np.intp)
    sums = np.zeros(shape_of("features", schema))
    for part in np.split(spread, range(_PART_WINDOWS, len(spread), _PART_WINDOWS)):
        x = rows.take(part)[0].astype(np.float64).reshape(len(part), -1, sums.shape[1])
        sums += np.stack([x, x * x]).mean(axis=2).sum(axis=1)
    return sums / len(spread)


def _signals(schema: Schema, rows: Rows) -> Doubles:
    """The share of each input's variance that is drift, and the deviations of its two signals.

    A deviation is a 1 in its bin, so that the fleet's sum gives the median too. In a plain
    mean, one restless device would blunt all the others.
    """
    baseline = learn(schema, rows)
    deviations = baseline.deviation.array()
    bins = np.abs(np.log(deviations[:, None].clip(min=1e-30) / _DEVIATIONS[:, None])).argmin(axis=1)
    marks = (bins[:, None] == np.arange(len(_DEVIATIONS))[:, None]) & (deviations[:, None] > 0)
    return np.vstack([baseline.drift.array(), *marks], dtype=np.float64)


def usual_deviations(signals: Floats, ratio: float) -> Doubles:
    """From the fleet's figures, the mean deviation by kind of signal and input.

    None counts as more than `ratio` times the median of those above 0.
    """
    shares = signals[1:].reshape(2, len(_DEVIATIONS), -1).clip(min=0)
    below = shares.cumsum(axis=1)
    median = _DEVIATIONS[(below >= 0.499 * below[:, -1:]).argmax(axis=1)]
    return np.asarray(
        (shares * np.minimum(_DEVIATIONS[:, None], ratio * median[:, None])).sum(axis=1)
    )


def _covariance(schema: Schema, rows: Rows) -> Doubles:
    """Of the standardised rows. Those have a variance of 1 at most."""
    (inputs,) = schema.input_shape
    watch = Watch(learn(schema, rows), schema, np.eye(inputs, dtype=np.float32))
    total, count = np.zeros((inputs, inputs)), fitted_rows(len(rows))
    for x, _ in chunks(part_of(rows, 0, count)):
        z = watch.standardised(x).astype(np.float64)
        total += z.T @ z
    return total / count
