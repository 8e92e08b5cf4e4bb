"""The raw values that an answer should not be trusted on: missing, marked, or out of range.

The firmware's core/suspects.c does the same, with the ranges that `trusted_ranges` gives it.
"""

from itertools import compress

import numpy as np

from edgefed_common.data.holdout import FAR_DEVIATIONS
from edgefed_common.data.inputs import Markers
from edgefed_common.layout import Floats, Mask
from edgefed_common.schema import Schema

_LARGEST = float(np.finfo(np.float32).max)


def trusted_ranges(schema: Schema) -> Floats:
    """A row for each feature: its least and its greatest value. Categories and tokens have none."""
    if schema.ranges:
        ranges = np.array(schema.ranges, np.float64)
    else:
        reach = np.inf if schema.vocabulary else FAR_DEVIATIONS
        ranges = np.array(schema.mean)[:, None] + np.outer(schema.scale, (-reach, reach))
    ranges[np.isin(schema.features, schema.categorical)] = -np.inf, np.inf
    return np.asarray(ranges.clip(-_LARGEST, _LARGEST), np.float32)


class Suspects:
    def __init__(self, schema: Schema) -> None:
        self._features = schema.features
        self._markers = Markers(schema.markers)
        self._least, self._greatest = trusted_ranges(schema).T

    def marks(self, values: Floats) -> Mask:
        """Rows by features. In a row that is a window or an image, one value marks its feature."""
        x = self._markers.blank(values.copy())
        sound = (self._least <= x) & (x <= self._greatest)
        return np.asarray(~sound.all(axis=tuple(range(1, x.ndim - 1))))

    def names(self, marks: Mask) -> list[list[str]]:
        return [list(compress(self._features, row)) for row in marks.tolist()]
