"""From raw values to a model's inputs, in float32 as the firmware does it.

Each bundle carries rows that went through this code, and a device checks its own against them.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from edgefed_common.data.names import class_name, fold_text, tidy
from edgefed_common.front_end.features import Extractor
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema


def category_key(cell: str) -> str:
    """Cells with the same key are the same category."""
    return fold_text(class_name(tidy(cell)))


def category_numbers(cells: Iterable[str], categories: Sequence[str]) -> Floats:
    """Each cell's place among the categories, or NaN."""
    places = {category_key(name): place for place, name in enumerate(categories)}
    return np.array([places.get(category_key(cell), np.nan) for cell in cells], np.float32)


class Markers:
    """Each feature's values that mean "no reading"."""

    def __init__(self, by_feature: Sequence[Sequence[float]]) -> None:
        most = max(map(len, by_feature), default=0)
        self._layers = np.full((most, len(by_feature)), np.nan, np.float32)
        for feature, values in enumerate(by_feature):
            self._layers[: len(values), feature] = values

    def blank(self, x: Floats) -> Floats:
        """Put NaN in their places."""
        for layer in self._layers:
            np.copyto(x, np.nan, where=x == layer)
        return x


class InputEncoder:
    def __init__(self, schema: Schema) -> None:
        self._markers = Markers(schema.markers)
        self._mean, self._scale = np.array(schema.input_scaling, np.float32)
        self._sources = schema.sources
        self._numbers = np.array(
            [n for names in schema.categories for n in range(len(names)) or [-1]], np.float32
        )
        front_end = schema.front_end
        self._extract = Extractor(front_end, *schema.input_scaling) if front_end else None
        self._missing = np.float32(np.nan if schema.detector else 0)

    def __call__(self, x: Floats) -> Floats:
        """`x` has the schema's features, with `category_numbers` for text. It is overwritten.

        With a front end, each of its rows is a whole window.
        """
        return self.inputs(self.scaled(x))

    def inputs(self, scaled: Floats) -> Floats:
        """A missing cell counts as the fleet's mean. A detector has its device's own for that."""
        if self._extract:
            return self._extract(scaled)
        np.copyto(scaled, self._missing, where=~np.isfinite(scaled))
        return scaled

    def scaled(self, x: Floats) -> Floats:
        """What is missing is not finite yet."""
        x = self._markers.blank(x)
        if len(self._numbers):
            x = np.take(x, self._sources, axis=-1)
            np.copyto(x, x == self._numbers, where=(self._numbers >= 0) & ~np.isnan(x))
        with np.errstate(over="ignore"):
            x -= self._mean
            x /= self._scale
        return x
