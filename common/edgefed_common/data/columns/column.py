"""What a column's name and first cells show of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.cells import is_flag, is_missing, is_moment, is_number, values_of
from edgefed_common.data.names import are_positional, fold, positional_name
from edgefed_common.data.remarks import QuotingError, private
from edgefed_common.errors import InputError, suggestion
from edgefed_common.wording import quoted

_ID = re.compile(
    r"(.* )?(id|uuid|guid)|id .*|index|idx|unnamed \d+|index level \d+|level 0|(row|record|serial)"
    r"( (no|nr|num|number|index))?|seq|sequence|user|subject|participant|device"
)
_TIME = re.compile(r"(.* )?(timestamp|time stamp|datetime|date)( .*)?|unix ?time( .*)?")
_PERHAPS_TIME = re.compile(r"(.* )?(time|uptime|elapsed|millis|micros)( .*)?|t|ts|epoch")
_CLOCK = re.compile(r"(time|uptime|elapsed|millis|micros)( ([mnu]?s|secs?|seconds))?")
_NOTE = re.compile(r"(note|comment|remark|description|message)s?")
_ENOUGH_ROWS = 20
_ENOUGH_TICKS = 4


@dataclass(frozen=True, eq=False)
class Column:
    """A column's name and its first cells."""

    name: str
    cells: Sequence[str]
    files: Sequence[int]
    """Which file each cell is from."""
    mark: str
    first: bool
    in_every_file: bool

    @cached_property
    def words(self) -> str:
        spaced = re.sub(r"(?<=[a-z]{2})(?=I[Dd]$)", " ", self.name)
        return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))

    @cached_property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if not is_missing(cell)]

    @cached_property
    def numeric(self) -> bool:
        """Distinct values decide, so that a sensor's one fault message cannot outvote it."""
        distinct = set(self.filled)
        return 2 * sum(map(is_number, distinct)) >= len(distinct)

    @cached_property
    def numbers(self) -> NDArray[np.float64]:
        """One for each cell, with NaN where it has none."""
        return values_of(self.cells, self.mark)

    @cached_property
    def values(self) -> NDArray[np.float64]:
        return self.numbers[~np.isnan(self.numbers)]

    @cached_property
    def steps(self) -> NDArray[np.float64]:
        """From each value to the next in its file."""
        files = np.array(self.files)[~np.isnan(self.numbers)]
        return np.extract(np.diff(files) == 0, np.diff(self.values))

    @property
    def steady(self) -> bool:
        """Whether it rises as a clock or a counter does."""
        if len(self.steps) < _ENOUGH_ROWS or (self.steps > 0).mean() <= 0.9:
            return False
        usual = np.median(self.steps)
        return bool((np.abs(self.steps - usual) < usual / 2).mean() > 0.9)

    @property
    def tells_files_apart(self) -> bool:
        """Whether it has one whole number in each file, as a user's number would."""
        same = len(self.steps) >= _ENOUGH_ROWS and not self.steps.any()
        return same and self.whole and not self.binary and len(set(self.values)) > 1

    @cached_property
    def binary(self) -> bool:
        return self.numeric and bool(len(self.values) and np.isin(self.values, (0, 1)).all())

    @property
    def whole(self) -> bool:
        return bool((self.values % 1 == 0).all())

    @property
    def textual(self) -> bool:
        return not self.numeric or (bool(self.filled) and all(map(is_flag, self.filled)))

    @property
    def like_classes(self) -> bool:
        few = len(set(self.filled)) <= max(_ENOUGH_ROWS, len(self.filled) // 2)
        return few and (self.whole if self.numeric else not self.measured)

    @property
    def measured(self) -> bool:
        """Whether the cells are numbers with a unit, such as 21.5 C."""
        units = sum(bool(re.match(r"\D?-?\d++[.,]\d++\D+$", cell)) for cell in self.filled)
        return 2 * units > len(self.filled)

    @cached_property
    def is_time(self) -> bool:
        if 2 * sum(map(is_moment, self.filled)) > len(self.filled) or _TIME.fullmatch(self.words):
            return True
        if not self.numeric or not len(self.values):
            return False
        steps = self.steps
        rising = len(steps) >= 4 and (steps > 0).mean() > 0.9
        unix = any(1e9 < self.values[0] / unit < 2.2e9 for unit in (1, 1e3, 1e6, 1e9))
        hinted = bool(_PERHAPS_TIME.fullmatch(self.words))
        return (hinted and unix) or ((hinted or unix) and (bool(rising) or self._ticks))

    @property
    def _ticks(self) -> bool:
        """Whether it moves in even steps, as a coarse clock does, or one with the newest first."""
        moves = self.steps[self.steps != 0]
        if len(moves) < _ENOUGH_TICKS or len(self.steps) < _ENOUGH_ROWS:
            return False
        usual = np.median(moves)
        return bool((np.abs(moves - usual) < abs(usual) / 2).mean() > 0.9)

    @property
    def named_as_clock(self) -> bool:
        return self.numeric and bool(_CLOCK.fullmatch(self.words))

    def is_notes(self, named: bool) -> bool:
        in_margin = named and are_positional([self.name]) and 2 * len(self.filled) < len(self.cells)
        titled = bool(_NOTE.fullmatch(self.words)) and not (self.numeric and self.filled)
        return in_margin or titled

    def is_id(self, named: bool) -> bool:
        if self.numeric and not self.whole:
            return False
        if _ID.fullmatch(self.words) or (named and self.first and are_positional([self.name])):
            return True
        steps = self.steps
        return self.first and len(steps) >= _ENOUGH_ROWS and bool((steps == 1).mean() > 0.9)


def find_column(name: str, columns: Sequence[Column], file: str) -> Column:
    by_name = {fold(column.name): column for column in columns}
    names = [column.name for column in columns]
    key = fold(name)
    if key not in by_name and key.isdecimal() and len(key) < 9 and are_positional(names):
        key = positional_name(int(key) - 1)
    if key in by_name:
        return by_name[key]
    if are_positional(names):
        hint = f"it has no header, so give a column's number, from 1 to {len(names)}"
        raise InputError(f"no column {name!r} in {file}; {hint}")
    hint = suggestion(name, names) or f"; it has {quoted(names, 30)}"
    raise QuotingError(f"no column {name!r} in {file}" + private(hint))
