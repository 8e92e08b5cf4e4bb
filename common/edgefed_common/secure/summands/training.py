"""The summands that follow the survey: updates, a model's statistics and ranges, and scores."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgefed_common import messages
from edgefed_common.data import Survey
from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Floats
from edgefed_common.packing import clip_update
from edgefed_common.secure.fixed_point import Field, Figures, Histogram
from edgefed_common.secure.summands.base import BaseSummand, moments_of, powers_of, scalars, squares
from edgefed_common.tasks import Tally
from edgefed_common.toolchain import Ranges

LARGEST_CHANGE = 16.0
"""Of one weight in one round, times the device's weight."""

_REACHES = Histogram(24, 16)


@dataclass(frozen=True)
class SummedUpdate:
    change: Floats
    """The weighted mean."""
    rows: int
    loss: float
    short: int
    """How many needed no clipping."""


class Updates(BaseSummand, frozen=True):
    size: int
    chosen: bytes
    """A bit for each change that the device has, unless all are asked for."""
    usual_rows: float
    """A device with so many weighs 1. With 0, every device does."""
    most_weight: float
    clip_norm: float | None = None

    def fields(self) -> list[Field]:
        return [Field(self.size, self.clip_norm or LARGEST_CHANGE), scalars(4)]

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


class Moments(BaseSummand, frozen=True):
    """Batch normalisation's means and variances."""

    channels: int
    most_rows: float

    def fields(self) -> list[Field]:
        return [squares(3 * self.channels)]

    def figures(self, reply: messages.MeasureReply, survey: Survey) -> list[Any]:
        mean, variance = statistics = reply.statistics.array()
        if not np.isfinite(statistics).all():
            raise EdgefedError("its moving statistics are not finite")
        weights = np.full(self.channels, min(survey.training_rows, self.most_rows))
        return [powers_of(weights, mean, variance)]

    def total(self, sums: list[Figures], devices: int) -> Floats:
        return np.array(moments_of(sums[0])[1:], np.float32)


class Means(BaseSummand, frozen=True):
    """Figures of the inputs, each within `bound`."""

    shape: tuple[int, int]
    bound: float
    most_rows: float

    def fields(self) -> list[Field]:
        return [
            Field(math.prod(self.shape), self.bound, 32 if self.bound <= 2 else 64),
            scalars(1),
        ]

    def figures(self, reply: messages.StatisticsReply, survey: Survey) -> list[Any]:
        weight = min(survey.training_rows / self.most_rows, 1)
        return [reply.statistics.array().astype(np.float64) * weight, [weight]]

    def total(self, sums: list[Figures], devices: int) -> Floats:
        figures, (weight,) = (own.astype(np.float64) for own in sums)
        if not 0 < weight <= devices or (np.abs(figures) > 1.01 * self.bound * weight).any():
            raise ValueError("its means are not those of so many devices")
        return np.asarray(figures.reshape(self.shape) / weight)


class Reaches(BaseSummand, frozen=True):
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


class Scores(BaseSummand, frozen=True):
    shape: tuple[int, int]
    """That of the tally's cells."""
    sums: tuple[str, ...]
    most_rows: float

    def fields(self) -> list[Field]:
        return [scalars(3), scalars(math.prod(self.shape)), scalars(len(self.sums))]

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
