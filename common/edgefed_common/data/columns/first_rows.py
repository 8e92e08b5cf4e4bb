"""Whether a row at the top of a table is one of its rows, or its header, or its units."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.cells import (
    is_flag,
    is_missing,
    is_moment,
    is_number,
    is_word,
    mark_votes,
    values_of,
)
from edgefed_common.data.formats.delimited import is_comment

_UNIT = re.compile(
    r"[-\u2013\u2014]*|1|[(\[].*[)\]]|\S*[/°%²^]\S*|[mkµuh]?(?:g|m|s|v|a|w|pa|hz|bar|t|n)"
    r"|c|f|k|rpm|lux|lx|db|pp[mb]|rad|dps|deg\w*|sec|min|none",
    re.I,
)
_ABSENCE = re.compile(r"no|un|ok|good|healthy|empty|vacant|clear|0$|$", re.I)
_NAME = re.compile(r"\s*[^\W\d][\w=.-]*\s*")
_DASHES = {"-", "--", "\u2013", "\u2014"}
_ENOUGH_ROWS = 10
_COMPARED_ROWS = 200


def is_like_units(row: list[str]) -> bool:
    return all(len(cell) < 40 and _UNIT.fullmatch(cell.strip()) for cell in row)


class Body:
    """The rows of a sample that are shaped like its later ones, and so are no titles."""

    def __init__(self, rows: list[list[str]], width: int, markers: Sequence[float]) -> None:
        self.width, self._markers = width, markers
        self.late = [row for row in rows[len(rows) // 2 :] if len(row) == width][-50:]
        self.numeric = [
            column
            for column, cells in enumerate(zip(*self.late, strict=True))
            if 2 * sum(map(is_number, cells)) >= max(1, sum(not is_missing(x) for x in cells))
        ]
        self._others = sorted(set(range(width)) - set(self.numeric))
        self._sample = rows

    def has(self, row: list[str]) -> bool:
        if len(row) != self.width or is_comment(row[0]):
            return False
        cells = [row[column] for column in self.numeric]
        return 2 * sum(map(is_number, cells)) > len(cells) or (
            any(map(is_number, cells))
            and not any(map(is_word, cells))
            and bool(row[0].strip() and row[-1].strip())
        )

    @cached_property
    def _rows(self) -> list[list[str]]:
        probes = self.numeric[:20]
        full = (row for row in self._sample if len(row) == self.width)
        return [row for row in full if any(is_number(row[column]) for column in probes)]

    @cached_property
    def _texts(self) -> dict[int, Counter[str]]:
        return {n: Counter(row[n].strip() for row in self._rows) for n in self._others}

    def shares_a_text(self, row: list[str]) -> bool:
        """Whether other rows have one of its words, such as its label, in the same column."""
        own = any(other is row for other in self._rows)
        cells = ((n, row[n].strip()) for n in self._others if n < len(row))
        return any(is_word(cell) and self._texts[n][cell] > own for n, cell in cells)

    def shares_a_time(self, row: list[str]) -> bool:
        timed = (n for n in self._others if n < len(row) and is_moment(row[n]))
        return any(is_moment(other[n]) for n in timed for other in self.late[-5:])

    def is_failed_row(self, row: list[str]) -> bool:
        """Whether a row of words is one whose sensors gave messages, and so is no header."""
        cells = [row[n].strip() for n in self.numeric if n < len(row)]
        unlike_names = len(set(cells)) < len(cells) or any(re.match(r"[-+]?\d", x) for x in cells)
        if self.shares_a_time(row) or not self.shares_a_text(row):
            return self.shares_a_time(row)
        # The column "fault" may hold "fault" and "ok", but none called "walk" holds activities.
        shared = (
            texts for n, texts in self._texts.items() if n < len(row) and row[n].strip() in texts
        )
        return unlike_names or any(
            len(texts) > 1 and not any(map(_ABSENCE.match, texts)) for texts in shared
        )

    def is_units(self, row: list[str]) -> bool:
        """For a row just below the header."""
        if len(row) > self.width + 1 or self.shares_a_time(row) or self.shares_a_text(row):
            return False
        if any(map(is_number, row)):
            return is_like_units(row) and any(map(is_word, row))
        cells = [row[n].strip() for n in self.numeric if n < len(row)]
        if any(map(is_word, cells)):
            return True
        # A dash may stand for no unit, or for no reading.
        return not _DASHES.isdisjoint(cells) and (
            bool(self._others) or all(_DASHES.isdisjoint(other) for other in self._rows)
        )

    def is_led_by_number_names(self, row: list[str]) -> bool | None:
        """Whether its first row is a header of numbers, as wavelengths are. None is perhaps."""
        places = [n for n in self.numeric if is_number(row[n]) and not is_flag(row[n])]
        below = [other for other in self._rows if other is not row][:_COMPARED_ROWS]
        if len(places) < 2 or not below or self.shares_a_time(row):
            return False
        votes = mark_votes(cell for other in self.late[-5:] for cell in other)
        mark = "," if votes[","] > votes["."] else "."
        table = np.array([values_of([x[n] for n in places], mark) for x in (row, *below)])
        names, values = table[0], table[1:]
        if np.isnan(names).any() or len(set(names)) < len(names):
            return False
        values[np.isin(values, self._markers)] = np.nan
        ordered, whole = _is_ordered(table), table % 1 == 0
        enough = len(below) >= _ENOUGH_ROWS
        read = np.isfinite(values).sum(axis=0) >= min(3, len(below))
        far = (_is_far(names, values) | ~read) & (len(below) >= 3 and read.sum() >= 2)
        odd = (far | (whole[0] & (whole[1:].mean(axis=0) < 0.2) & enough)).mean() > 0.8
        steps = np.diff(table).round(6)
        even = (steps == steps[:, :1]).all(axis=1)
        scale = len(places) >= 8 and ordered[1:].mean() < 0.05
        scale |= len(places) >= 3 and even[0] and even[1:].mean() < 0.02
        unlike = odd or (scale and enough)
        # The name of a label column stands above numbers, or above classes that it is none of.
        among_numbers = any(_NAME.fullmatch(row[n]) and is_word(row[n]) for n in self.numeric)
        among_classes = any(
            is_word(row[n]) and 2 * len(texts) <= len(below) for n, texts in self._texts.items()
        )
        if not (among_numbers or among_classes) or self.shares_a_text(row):
            plain = (names > 0).all() and (not self.shares_a_text(row) or whole[0].all())
            return bool(
                plain
                and ordered[0]
                and len(places) >= 3
                and (far.all() or (unlike and len(places) >= 5))
            )
        if (far.all() and (names > 0).all()) or (ordered[0] and unlike):
            return True
        if ordered[0] and whole[0].all():
            return True if among_numbers and (len(places) >= 3 or not enough) else None
        return False


def _is_ordered(rows: NDArray[np.float64]) -> NDArray[np.bool_]:
    steps = np.diff(rows)
    return np.asarray((steps > 0).all(axis=1) | (steps < 0).all(axis=1))


def _is_far(row: NDArray[np.float64], others: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Further from a column's values than they are from one another, or more if they are few."""
    low, high = np.fmin.reduce(others), np.fmax.reduce(others)
    margin = (high - low) * max(1, 30 / len(others))
    return np.asarray((margin > 0) & ((row < low - margin) | (row > high + margin)))
