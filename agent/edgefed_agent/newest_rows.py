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

_TAIL_ROWS = 32
_ENOUGH_ROWS = 30


class TrainedOn(msgspec.Struct, frozen=True):
    """This device's rows in a training session."""

    dataset: str | None
    survey: Survey
    tail: list[int]

    @classmethod
    def of(cls, dataset: str | None, data: LocalData) -> "TrainedOn":
        return cls(dataset, data.survey(), _checksums(data.table, _TAIL_ROWS))


class Newest(NamedTuple):
    data: LocalData
    """Its held-out rows are those to score. None of them was trained on."""
    survey: Survey
    new: bool
    """Whether they have all come since the training session."""


def newest_rows(data: LocalData, then: TrainedOn | None, most: int, least: int) -> Newest:
    """The new rows if there are enough. Otherwise the last rows, scored on the held-out ones."""
    table = data.table
    count = _new_rows(table, then, most) if then else 0
    new = count >= max(least, _ENOUGH_ROWS)
    window = np.zeros(len(table), np.bool_)
    window[-(count if new else max(most, least)) :] = True
    scored = LocalData(table, window if new else window & data.held, in_blocks=True)
    return Newest(scored, survey_of(table.subset(window), 0, in_blocks=True), new)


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
