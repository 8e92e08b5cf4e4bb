"""Which of a device's rows have come since a model was trained.

Logs grow and rotate, so a count of rows would not do. The device remembers the last few rows that
the training session had, as checksums, and finds them again.
"""

import zlib
from typing import NamedTuple

import msgspec
import numpy as np

from edgefed_common.data import LocalData, Survey, Table
from edgefed_common.data.survey import survey_of
from edgefed_common.data.table import renumbered
from edgefed_common.front_end.spec import Windowing

_TAIL_ROWS = 32
_ENOUGH_ROWS = 30
_MOST_SAMPLES = 200_000


class TrainedOn(msgspec.Struct, frozen=True):
    """This device's rows in a training session."""

    dataset: str | None
    survey: Survey
    tail: list[int]

    @classmethod
    def of(cls, dataset: str | None, data: LocalData) -> "TrainedOn":
        return cls(dataset, data.survey(), _checksums(data.table, _TAIL_ROWS))


class Newest(NamedTuple):
    scored: Table
    """None of these was trained on."""
    survey: Survey
    new: bool
    """Whether they have all come since the training session."""


def newest_rows(
    data: LocalData,
    then: TrainedOn | None,
    most: int,
    least: int,
    windowing: Windowing | None = None,
) -> Newest:
    """The new rows if there are enough. Otherwise the last rows, scored on the held-out ones.

    With a windowing, `most` and `least` count windows.
    """
    table, held, least = data.table, data.held_out_table, max(least, _ENOUGH_ROWS)
    if windowing:
        most, least = ((count - 1) * windowing.stride + windowing.window for count in (most, least))
        most = min(most, max(_MOST_SAMPLES, least))
    count = _new_rows(table, then, most) if then else 0
    new = count >= least
    last = table.subset(
        np.arange(max(len(table) - (count if new else max(most, least)), 0), len(table))
    )
    scored = last if new else held.subset(np.isin(held.positions, last.positions))
    return Newest(scored, survey_of(last, 0, in_blocks=True), new)


def _new_rows(table: Table, then: TrainedOn, most: int) -> int:
    """Up to `most`. If the remembered rows are not among the last, all of those are new."""
    last, size = _checksums(table, most + len(then.tail)), len(then.tail)
    # Rows can repeat, as a stuck sensor's do, so the place in a log that only grew is tried first.
    for count in (len(table) - then.survey.rows, *range(len(last) - size + 1)):
        end = len(last) - count
        if size <= end <= len(last) and last[end - size : end] == then.tail:
            return count
    return min(len(table), most)


def _checksums(table: Table, count: int) -> list[int]:
    """Of the last rows' values. Categories' numbers can change as a file grows, and have no say."""
    last, codes = table.subset(np.arange(max(len(table) - count, 0), len(table))), table.codes()
    parts = (np.nan_to_num(renumbered(last.values(part), codes)) for part in last.parts())
    return [zlib.crc32(row.tobytes()) for part in parts for row in part]
