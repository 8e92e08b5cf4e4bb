"""Whether a device's values are in the units that a model was made for."""

import math
from typing import Any

import numpy as np
from msgspec.structs import replace

from edgefed_common.data.holdout import FAR_DEVIATIONS
from edgefed_common.data.survey import Survey
from edgefed_common.data.table import fit_columns
from edgefed_common.schema import Schema, Target

OTHER_SCALE = 80.0
"""Values this many times larger or smaller than the others' are on another scale. It is a little
under 100, which is the factor between Pa and hPa, or cm and m."""
WILD = 100.0
"""A device this many times further from the middle of the fleet than the rest are has no part."""
WIDEST_PART = 8.0
"""No device counts as further from the middle of the fleet than this many times the rest are."""
ENOUGH_ROWS = 30
"""The figures of fewer may be odd by chance."""
USUAL_DEVIATIONS = 6.0

FAR_OUT = "has values far outside the other devices' in"
STUCK = "has one value throughout, as a stuck sensor would, in"
ABSENT = "has no values in"


def lively(mean: Any, variance: Any, magnitude: Any) -> Any:
    """Whether a column varies and is seldom 0. One that is mostly 0 is often 0 throughout."""
    return (variance > 0) & (np.hypot(mean, variance**0.5) > 0.9 * magnitude)


def most_are(count: Any, devices: int) -> Any:
    """Whether so many are three quarters of any one device's peers."""
    return 4 * count >= 3 * max(devices - 1, 1)


def on_another_scale(survey: Survey, schema: Schema) -> dict[str, tuple[float, float]]:
    """The columns that are, each with its size on the device and the one that is expected."""
    if schema.vocabulary or not schema.mean:
        return {}
    found, columns = {}, fit_columns(survey.features, survey.shape, schema)
    for name, column, mean, scale in zip(
        schema.features, columns, schema.mean, schema.scale, strict=True
    ):
        size, usual = survey.magnitude[column], math.hypot(mean, scale)
        far = abs(survey.mean[column] - mean) > FAR_DEVIATIONS * scale
        if far and survey.variance[column] and not 1 / OTHER_SCALE < size / usual < OTHER_SCALE:
            found[name] = size, usual
    if (target := schema.target) and target.scale:
        found |= on_another_scale(survey_of_target(survey, target), as_a_feature(target))
    return found


def as_a_feature(target: Target) -> Schema:
    """What a survey's `target` is to fit."""
    return Schema((target.name,), (), (target.mean,), (target.scale,), (1,))


def survey_of_target(survey: Survey, target: Target) -> Survey:
    """Devices may call the column what they like."""
    assert survey.target
    return replace(survey.target, features=(target.name,))
