"""The two summands that take the place of a survey, and a device's check of its own scale."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from edgefed_common.data import Survey
from edgefed_common.data.inputs import category_key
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
    on_another_scale,
)
from edgefed_common.data.table import fit_columns
from edgefed_common.errors import EdgefedError
from edgefed_common.schema import Schema
from edgefed_common.secure.fixed_point import Field, Figures, Histogram
from edgefed_common.secure.summands.base import BaseSummand, moments_of, powers_of, scalars, squares
from edgefed_common.wording import quoted

_POOLED = ("present", "mean", "variance", "magnitude", "low", "high")
_ROWS = Histogram(32, 4)
_MAGNITUDES = Histogram(128, 0.5)
_SLACK = 2
"""A size that is taken from `_MAGNITUDES` may be too large or too small by this factor."""
_ALL_BUT_ZERO = 1e-6
"""Of a feature's usual size."""


class Typical(msgspec.Struct, frozen=True):
    """What each device compares itself with. All but `rows` run along the columns."""

    rows: float
    magnitudes: tuple[float, ...]
    """These two are the median device's."""
    deviations: tuple[float, ...]
    """The greatest that remains without the widest quarter of the devices, or the widest one."""
    lively: tuple[bool, ...]
    """Whether most devices' values vary."""


class Sizes(BaseSummand, frozen=True):
    """The survey's first pass, which bounds each device's part in all later sums."""

    outline: Schema

    def fields(self) -> list[Field]:
        return [_ROWS.field(1), *[_MAGNITUDES.field(len(_names(self.outline)))] * 2]

    def figures(self, reply: Any, survey: Survey) -> list[Any]:
        mean, variance, magnitude = _along(survey, self.outline, "mean", "variance", "magnitude")
        deviation = np.sqrt(variance) * lively(mean, variance, magnitude)
        sizes = (_MAGNITUDES.marks(own.tolist()) for own in (magnitude, deviation))
        return [_ROWS.marks([survey.training_rows]), *sizes]

    def total(self, sums: list[Figures], devices: int) -> Typical:
        (rows,) = _ROWS.sizes(sums[0], devices)
        # A size is its bin's upper edge, and the middle of the bin is wanted.
        magnitudes, deviations = (_MAGNITUDES.sizes(own, devices) / _SLACK for own in sums[1:])
        return Typical(
            _median(rows),
            tuple(map(_median, magnitudes)),
            tuple(deviations[:, -1 - max(1, devices // 4)].tolist()),
            tuple(most_are(np.count_nonzero(deviations, axis=1), devices).tolist()),
        )


class _Standing:
    """A device's columns beside the fleet's. It is what the server finds in open surveys."""

    def __init__(self, survey: Survey, outline: Schema, typical: Typical) -> None:
        present, variance, size = _along(survey, outline, "present", "variance", "magnitude")
        usual, others = np.array(typical.magnitudes), np.array(typical.deviations)
        ratio = np.divide(size, usual, out=np.ones_like(size), where=(size > 0) & (usual > 0))
        deviation, others = np.sqrt(variance), np.where(others > 0, others, np.inf)
        # Devices that lie at different levels may each vary far less than the fleet does.
        widest = np.maximum(WIDEST_PART * others, usual)
        self.counted_variance = np.minimum(variance, widest**2)
        self.wild = deviation > WILD * others
        self.far = self.wild | (deviation > widest)
        self.other_scale = np.maximum(ratio, 1 / ratio) > OTHER_SCALE / _SLACK
        # Far smaller values may be real, and do not swamp the others'.
        self.unusable = ratio > OTHER_SCALE * np.where(self.far, 1 / _SLACK, _SLACK)
        enough = survey.training_rows * present >= ENOUGH_ROWS
        self.stuck = enough & (variance == 0) & typical.lively
        self.absent = (present == 0) & (usual > 0)


class Statistics(BaseSummand, frozen=True):
    """The survey's second pass. The outline has every class and category that a device named."""

    outline: Schema
    typical: Typical
    most_rows: float

    def fields(self) -> list[Field]:
        outline, columns = self.outline, len(_names(self.outline))
        names = (outline.classes, *outline.categories)
        return [
            scalars(3),
            squares(3 * columns),
            Field(2 * columns, 1),
            *(scalars(len(own)) for own in names),
        ]

    def figures(self, reply: Any, survey: Survey) -> list[Any]:
        outline, weight = self.outline, min(survey.training_rows, self.most_rows)
        columns = fit_columns(survey.features, survey.shape, outline)
        standing = _Standing(survey, outline, self.typical)
        if outline.mean:
            decline_on_another_scale(survey, outline)
        elif standing.unusable.any():
            raise EdgefedError(_on_another_scale([*compress(_names(outline), standing.unusable)]))
        present, mean, low, high = _along(survey, outline, "present", "mean", "low", "high")
        present = present * ~standing.wild
        heard = (present > 0) & ~standing.stuck
        categories = [
            _counts(survey.categories.get(survey.features[column], {}), names, category_key)
            for column, names in zip(columns, outline.categories, strict=False)
        ]
        return [
            [survey.training_rows, survey.held_out_rows, weight],
            powers_of(weight * present, mean, standing.counted_variance),
            [heard & (low <= 0), heard & (high >= 0)],
            _counts(survey.class_counts, outline.classes, fold),
            *categories,
        ]

    def cautions(self, survey: Survey) -> tuple[str, ...]:
        standing, names = _Standing(survey, self.outline, self.typical), _names(self.outline)
        found = [
            f"{text} {'column' if marks.sum() == 1 else 'columns'} "
            f"{quoted([*compress(names, marks)])}"
            for marks, text in (
                (standing.far & ~standing.other_scale, FAR_OUT),
                (standing.stuck, STUCK),
                (standing.absent, ABSENT),
            )
            if marks.any()
        ]
        if standing.other_scale.any():
            found.insert(0, _on_another_scale([*compress(names, standing.other_scale)]))
        return tuple(found)

    def total(self, sums: list[Figures], devices: int) -> Survey:
        (rows, held_out, weight), powers, reaching_zero, classes, *categories = sums
        outline, (cells, mean, variance) = self.outline, moments_of(powers)
        counts = zip(outline.features, outline.categories, categories, strict=False)
        if not weight > 0:
            raise ValueError("it has no rows")
        present = np.minimum(cells / float(weight), 1)
        # Of the extremes it is known only whether they keep away from 0, as a dead sensor does not.
        reach, magnitudes = USUAL_DEVIATIONS * np.sqrt(variance), np.array(self.typical.magnitudes)
        down, up = np.where(reaching_zero.reshape(2, -1) > 0, -np.inf, _ALL_BUT_ZERO * magnitudes)
        low, high = np.maximum(mean - reach, down), np.minimum(mean + reach, -up)
        figures = np.array([present, mean, variance, magnitudes, low, high])
        parts = np.split(figures, [len(outline.features)], axis=1)
        along: list[dict[str, Any]] = [
            dict(zip(_POOLED, map(tuple, part.tolist()), strict=True)) for part in parts
        ]
        target = None
        if outline.target:
            target = Survey((outline.target.name,), (1,), int(rows), 0, {}, **along[1])
        return Survey(
            features=outline.features,
            shape=outline.shape,
            training_rows=int(rows),
            held_out_rows=int(held_out),
            class_counts=_named(outline.classes, classes),
            **along[0],
            vocabulary=outline.vocabulary,
            markers=outline.markers,
            categories={feature: _named(names, own) for feature, names, own in counts if names},
            target=target,
        )


def decline_on_another_scale(survey: Survey, schema: Schema) -> None:
    """The check that the server makes of an open survey."""
    if odd := on_another_scale(survey, schema):
        raise EdgefedError(_on_another_scale([*odd]))


def _on_another_scale(columns: list[str]) -> str:
    return f"has {quoted(columns)} on another scale than the fleet; check its unit and decimal mark"


def _names(outline: Schema) -> tuple[str, ...]:
    """A quantity is summed as one more feature."""
    return (*outline.features, outline.target.name) if outline.target else outline.features


def _along(survey: Survey, outline: Schema, *statistics: str) -> Figures:
    """A row for each statistic, along `_names`."""
    own = np.array([getattr(survey, name) for name in statistics])
    own = own[:, fit_columns(survey.features, survey.shape, outline)]
    if not outline.target:
        return own
    return np.hstack([own, [getattr(survey.target, name) for name in statistics]])


def _median(ordered: Figures) -> float:
    """The lower one of those above 0."""
    above = ordered[ordered > 0]
    return float(above[(len(above) - 1) // 2]) if len(above) else 0.0


def _counts(counts: dict[str, int], names: Sequence[str], key: Any) -> list[int]:
    found = dict.fromkeys(map(key, names), 0)
    for name, count in counts.items():
        if key(name) in found:
            found[key(name)] += count
    return [*found.values()]


def _named(names: Iterable[str], counts: Figures) -> dict[str, int]:
    return {name: int(count) for name, count in zip(names, counts, strict=True) if count}
