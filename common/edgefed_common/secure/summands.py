"""What a device adds to a sum in place of each reply, and what the server makes of the total.

A summand holds only public figures: the sizes, and the bounds on one device's part.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from edgefed_common import messages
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
from edgefed_common.layout import Floats
from edgefed_common.packing import clip_update
from edgefed_common.schema import Schema
from edgefed_common.secure.fixed_point import Field, Figures, Histogram
from edgefed_common.tasks import Tally
from edgefed_common.toolchain import Ranges
from edgefed_common.wording import quoted

LARGEST_CHANGE = 16.0
"""Of one weight in one round, times the device's weight."""

_POOLED = ("present", "mean", "variance", "magnitude", "low", "high")
_ROWS = Histogram(32, 4)
_MAGNITUDES = Histogram(128, 0.5)
_REACHES = Histogram(24, 16)
_SLACK = 2
"""A size that is taken from `_MAGNITUDES` may be too large or too small by this factor."""
_ALL_BUT_ZERO = 1e-6
"""Of a feature's usual size."""


def _scalars(count: int) -> Field:
    """To 2**-37, and with room for a hundred million rows of the greatest loss."""
    return Field(count, 2.0**80, 128)


def _squares(count: int) -> Field:
    """With room for the square of any float32, and for the digits of a small one."""
    return Field(count, 2.0**300, 640)


class _Summand(msgspec.Struct, frozen=True, tag=True):
    def fields(self) -> list[Field]:
        raise NotImplementedError

    def figures(self, reply: Any, survey: Survey) -> list[Any]:
        """A device's part, field by field. It raises EdgefedError if it should have none."""
        raise NotImplementedError

    def cautions(self, survey: Survey) -> tuple[str, ...]:
        """What the server would have told of this device, had it seen its figures."""
        return ()

    def total(self, sums: list[Figures], devices: int) -> Any:
        """Raises ValueError if so many sound devices could not have given these sums."""
        raise NotImplementedError


class Typical(msgspec.Struct, frozen=True):
    """What each device compares itself with. All but `rows` run along the columns."""

    rows: float
    magnitudes: tuple[float, ...]
    """These two are the median device's."""
    deviations: tuple[float, ...]
    """The greatest that remains without the widest quarter of the devices, or the widest one."""
    lively: tuple[bool, ...]
    """Whether most devices' values vary."""


class Sizes(_Summand, frozen=True):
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


class Statistics(_Summand, frozen=True):
    """The survey's second pass. The outline has every class and category that a device named."""

    outline: Schema
    typical: Typical
    most_rows: float

    def fields(self) -> list[Field]:
        outline, columns = self.outline, len(_names(self.outline))
        names = (outline.classes, *outline.categories)
        return [
            _scalars(3),
            _squares(3 * columns),
            Field(2 * columns, 1),
            *(_scalars(len(own)) for own in names),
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
            _powers(weight * present, mean, standing.counted_variance),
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
        outline, (cells, mean, variance) = self.outline, _moments(powers)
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


@dataclass(frozen=True)
class SummedUpdate:
    change: Floats
    """The weighted mean."""
    rows: int
    loss: float
    short: int
    """How many needed no clipping."""


class Updates(_Summand, frozen=True):
    size: int
    chosen: bytes
    """A bit for each change that the device has, unless all are asked for."""
    usual_rows: float
    """A device with so many weighs 1. With 0, every device does."""
    most_weight: float
    clip_norm: float | None = None

    def fields(self) -> list[Field]:
        return [Field(self.size, self.clip_norm or LARGEST_CHANGE), _scalars(4)]

    def figures(self, reply: messages.TrainReply, survey: Survey) -> list[Any]:
        change = reply.update["update"].array()
        if self.chosen:
            change = change[np.unpackbits(np.frombuffer(self.chosen, "u1"), count=len(change)) > 0]
        if not (np.isfinite(change).all() and math.isfinite(reply.loss)):
            raise EdgefedError(messages.NOT_FINITE)
        weight = min(reply.rows / self.usual_rows, self.most_weight) if self.usual_rows else 1
        short = np.abs(change).max(initial=0) * weight <= LARGEST_CHANGE
        if self.clip_norm:  # Rounding may lengthen it by half a step in every weight.
            room = float(self.fields()[0].step) / 2 * self.size**0.5
            change, short = clip_update(change, self.clip_norm - room)
        return [change * np.float64(weight), [weight, reply.rows, weight * reply.loss, int(short)]]

    def total(self, sums: list[Figures], devices: int) -> SummedUpdate:
        change, (weight, rows, loss, short) = sums
        if not (0 < weight <= devices * max(self.most_weight, 1) + 1 and 0 <= short <= devices):
            raise ValueError("its weights are not those of so many devices")
        mean = (change / float(weight)).astype(np.float32)
        return SummedUpdate(mean, int(rows), max(float(loss / weight), 0.0), int(short))


class Moments(_Summand, frozen=True):
    """Batch normalisation's means and variances."""

    channels: int
    most_rows: float

    def fields(self) -> list[Field]:
        return [_squares(3 * self.channels)]

    def figures(self, reply: messages.MeasureReply, survey: Survey) -> list[Any]:
        mean, variance = statistics = reply.statistics.array()
        if not np.isfinite(statistics).all():
            raise EdgefedError("its moving statistics are not finite")
        weights = np.full(self.channels, min(survey.training_rows, self.most_rows))
        return [_powers(weights, mean, variance)]

    def total(self, sums: list[Figures], devices: int) -> Floats:
        return np.array(_moments(sums[0])[1:], np.float32)


class Means(_Summand, frozen=True):
    """Figures of the inputs, each within `bound`."""

    shape: tuple[int, int]
    bound: float
    most_rows: float

    def fields(self) -> list[Field]:
        return [
            Field(math.prod(self.shape), self.bound, 32 if self.bound <= 2 else 64),
            _scalars(1),
        ]

    def figures(self, reply: messages.StatisticsReply, survey: Survey) -> list[Any]:
        weight = min(survey.training_rows / self.most_rows, 1)
        return [reply.statistics.array().astype(np.float64) * weight, [weight]]

    def total(self, sums: list[Figures], devices: int) -> Floats:
        figures, (weight,) = (own.astype(np.float64) for own in sums)
        if not 0 < weight <= devices or (np.abs(figures) > 1.01 * self.bound * weight).any():
            raise ValueError("its means are not those of so many devices")
        return np.asarray(figures.reshape(self.shape) / weight)


class Reaches(_Summand, frozen=True):
    """How far each tensor goes below 0, and above it."""

    tensors: tuple[str, ...]

    def fields(self) -> list[Field]:
        return [_REACHES.field(2 * len(self.tensors))]

    def figures(self, reply: messages.CalibrateReply, survey: Survey) -> list[Any]:
        reaches = np.multiply([reply.ranges[tensor] for tensor in self.tensors], (-1, 1))
        if not np.isfinite(reaches).all():
            raise EdgefedError("its ranges are not finite")
        return [_REACHES.marks(reaches.ravel().tolist())]

    def total(self, sums: list[Figures], devices: int) -> list[Ranges]:
        """The narrowest of every tensor first. They need not be any one device's."""
        ranks = _REACHES.sizes(sums[0], devices).T.reshape(devices, -1, 2).tolist()
        return [
            {tensor: (-low, high) for tensor, (low, high) in zip(self.tensors, rank, strict=True)}
            for rank in ranks
        ]


class Scores(_Summand, frozen=True):
    shape: tuple[int, int]
    """That of the tally's cells."""
    sums: tuple[str, ...]
    most_rows: float

    def fields(self) -> list[Field]:
        return [_scalars(3), _scalars(math.prod(self.shape)), _scalars(len(self.sums))]

    def figures(self, reply: messages.ScoreReply, survey: Survey) -> list[Any]:
        tally = reply.tally()
        if not np.isfinite([tally.loss, *tally.sums.values()]).all():
            raise EdgefedError(messages.LOSS_NOT_FINITE)
        tally *= min(self.most_rows / max(survey.training_rows, 1), 1)
        cells = np.zeros(self.shape)
        for place, value in tally.cells.items():
            cells[place] = value
        sums = [tally.sums.get(name, 0) for name in self.sums]
        return [[tally.rows, tally.loss, tally.bounded_loss], cells, sums]

    def total(self, sums: list[Figures], devices: int) -> Tally:
        (rows, loss, bounded_loss), cells = sums[0].astype(float).tolist(), sums[1].astype(float)
        if rows < 0:
            raise ValueError("it has fewer rows than none")
        cells = cells.reshape(self.shape)
        filled = {(i, j): float(cells[i, j]) for i, j in np.argwhere(cells).tolist()}
        named = dict(zip(self.sums, sums[2].astype(float).tolist(), strict=True))
        return Tally(rows, max(loss, 0.0), bounded_loss, filled, named)


Summand = Sizes | Statistics | Updates | Moments | Means | Reaches | Scores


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


def _powers(weights: Figures, means: Figures, variances: Figures) -> list[list[Fraction]]:
    """The weighted sums of 1, of the values and of their squares."""
    weight, mean, variance = (
        np.array([*map(Fraction, own.tolist())]) for own in (weights, means, variances.clip(min=0))
    )
    return [[*weight], [*weight * mean], [*weight * (variance + mean * mean)]]


def _moments(powers: Figures) -> tuple[Figures, Figures, Figures]:
    """Each column's weight, mean and variance."""
    weight, values, squares = powers.reshape(3, -1)
    if (weight < 0).any() or (squares < 0).any():
        raise ValueError("it has squares below 0")
    mean, mean_square = (own / np.where(weight > 0, weight, 1) for own in (values, squares))
    variance = (mean_square - mean * mean).astype(float)
    # That much is the rounding of the devices' own means, and leaves a constant column constant.
    variance[variance <= (1e-12 * mean.astype(float)) ** 2 + 1e-90] = 0
    return weight.astype(float), mean.astype(float), variance


def _counts(counts: dict[str, int], names: Sequence[str], key: Any) -> list[int]:
    found = dict.fromkeys(map(key, names), 0)
    for name, count in counts.items():
        if key(name) in found:
            found[key(name)] += count
    return [*found.values()]


def _named(names: Iterable[str], counts: Figures) -> dict[str, int]:
    return {name: int(count) for name, count in zip(names, counts, strict=True) if count}
