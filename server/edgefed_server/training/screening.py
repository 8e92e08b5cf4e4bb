"""The checks that a reply must pass before it counts. Each raises ValueError with the reason."""

import math
from dataclasses import dataclass

import numpy as np

from edgefed_common import input_statistics, messages
from edgefed_common.data import Survey
from edgefed_common.layout import Floats, Mask
from edgefed_common.packing import unpack_update
from edgefed_common.schema import Schema
from edgefed_common.tasks import Tally, Task
from edgefed_common.toolchain import Ranges

# Far above any sound weight or loss, and low enough that squares and sums stay finite.
_LARGEST = 1e15


class OtherRowsError(ValueError):
    """The device's rows are not those of its survey: it may have lost its snapshot."""


@dataclass(frozen=True)
class Update:
    change: Floats
    rows: int
    loss: float
    loss_before: float
    usage: messages.Usage
    work_share: float = 1.0
    """The share of the round's steps that a time budget left room for."""


@dataclass(frozen=True)
class Scored:
    tally: Tally
    usage: messages.Usage


def screen_update(
    reply: messages.TrainReply,
    request: messages.TrainRequest,
    surveyed_rows: int,
    mask: Mask | None,
    size: int,
    batch_size: int,
) -> Update:
    if reply.rows != surveyed_rows:
        raise OtherRowsError(f"it claims {reply.rows} rows, and the survey said {surveyed_rows}")
    change = unpack_update(reply.update, request.encoding, mask, size)
    if not (np.abs(change) < _LARGEST).all() or not _is_loss(reply.loss):
        raise ValueError(messages.NOT_FINITE)
    if request.wants_loss_before and not _is_loss(reply.loss_before):
        raise ValueError("it reports no usable loss from before training")
    planned = request.instructions.epochs * math.ceil(reply.rows / batch_size)
    steps = planned if reply.steps is None or request.budget_s is None else reply.steps
    if not 0 < steps <= planned:
        raise ValueError(f"it claims {steps} steps, and the round has {planned}")
    # Rounding can leave a loss just below 0.
    losses = max(reply.loss, 0.0), max(reply.loss_before or 0.0, 0.0)
    return Update(change, reply.rows, *losses, reply.usage, steps / planned)


def screen_score(reply: messages.ScoreReply, survey: Survey, task: Task) -> Scored:
    tally = task.checked(reply.tally())
    # Fewer is possible: rows of a class that the model lacks are passed over.
    if tally.rows > survey.held_out_rows:
        raise OtherRowsError(
            f"it scored {tally.rows:.0f} rows, and the survey said {survey.held_out_rows}"
        )
    if not _is_loss(reply.loss):
        raise ValueError(messages.LOSS_NOT_FINITE)
    return Scored(tally, reply.usage)


def screen_ranges(reply: messages.CalibrateReply, expected: Ranges) -> Ranges:
    if reply.ranges.keys() != expected.keys():
        raise ValueError("its ranges are not those of this model's tensors")
    if not all(-_LARGEST < low <= high < _LARGEST for low, high in reply.ranges.values()):
        raise ValueError("its ranges are not finite")
    return reply.ranges


def screen_statistics(reply: messages.MeasureReply, channels: int) -> Floats:
    statistics: Floats = reply.statistics.array().astype(np.float32)
    if statistics.shape != (2, channels) or not (np.abs(statistics) < _LARGEST).all():
        raise ValueError("its moving statistics are not finite, or not this model's")
    return statistics


def screen_figures(
    reply: messages.StatisticsReply, kind: input_statistics.Kind, schema: Schema
) -> Floats:
    figures: Floats = reply.statistics.array()
    within = np.abs(figures) <= input_statistics.BOUNDS[kind]
    if figures.shape != input_statistics.shape_of(kind, schema) or not within.all():
        raise ValueError("its statistics are out of bounds, or not this model's")
    return figures


def _is_loss(loss: float | None) -> bool:
    return loss is not None and math.isfinite(loss) and -1e-3 <= loss < _LARGEST
