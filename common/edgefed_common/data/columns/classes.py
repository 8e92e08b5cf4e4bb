"""From labels as they are written to class numbers."""

from collections import Counter
from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from edgefed_common.data.cells import NO_LABEL, TORN, values_of
from edgefed_common.data.limits import MAX_CLASSES, MAX_NAME_CHARACTERS
from edgefed_common.data.names import class_name, fold, tidy, usual_spellings
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.data.remarks import QuantityError, QuotingError, private
from edgefed_common.engine import Labels
from edgefed_common.wording import plural

_LOOKALIKES = str.maketrans("013457l", "oieasti", " _-.")
_RARER = 10
_FEW_CLASSES = 20
_TELLING_ROWS = 100
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")


class ClassIndex:
    """Numbers the classes as they appear. Case and spacing make no new class."""

    def __init__(self, column: str, file: str) -> None:
        self._column = column
        self._file = file
        self._numbers: dict[str, int] = {}
        self._spellings: Counter[str] = Counter()
        self._first_places: dict[str, str] = {}
        self._declared = False

    def declare(self, names: Sequence[str]) -> None:
        self._declared |= bool(names)
        for name in names:
            self._number(class_name(tidy(name)), 0, "row 0")

    def numbers(self, cells: Sequence[str], lines: Sequence[int], notes: Notes) -> Labels:
        """Each row's class, or -1 for a row that has none."""
        first_lines = dict(zip(reversed(cells), reversed(lines), strict=True))
        known = {}
        for cell, count in Counter(cells).items():
            name = class_name(tidy(cell))
            if kind := _blemish(cell, name):
                notes.count(kind, first_lines[cell], self._column, count=count)
                known[cell] = -1
            else:
                known[cell] = self._number(name, count, notes.place(first_lines[cell]))
        return np.fromiter(map(known.__getitem__, cells), np.int32, len(cells))

    def all_of(self, name: str, lines: Sequence[int], notes: Notes) -> Labels:
        """For rows whose class no cell gives, and which may therefore be called null."""
        number = self._number(name, len(lines), notes.place(lines[0]))
        return np.full(len(lines), number, np.int32)

    def _number(self, name: str, count: int, place: str) -> int:
        key = fold(name)
        self._spellings[name] += count
        if key not in self._numbers:
            if len(self._numbers) == MAX_CLASSES:
                self._check_for_quantity(at_the_limit=True)
                raise QuotingError(
                    private(f"column {self._column!r}", "the label column")
                    + f" of {self._file} has more than {MAX_CLASSES:,} "
                    "classes, which is the limit; if it is not the label, name that with --label"
                )
            self._numbers[key] = len(self._numbers)
            self._first_places[key] = place
        return self._numbers[key]

    def _check_for_quantity(self, at_the_limit: bool = False) -> bool:
        """Whether the labels may be one. Raises QuantityError if they clearly are."""
        if len(self._numbers) <= _FEW_CLASSES or self._declared:
            return False
        values = values_of(list(self._numbers), ",")
        values = np.where(np.isnan(values), values_of(list(self._numbers), "."), values)
        if np.isnan(values).mean() > 0.1:
            return False
        rows = self._spellings.total()
        each_its_own = rows >= _TELLING_ROWS and len(values) > 0.8 * rows
        if at_the_limit or each_its_own or np.mean(values % 1 > 0) > 0.25:
            raise QuantityError(
                private(f"column {self._column!r}", "the label column")
                + f" of {self._file} has {'over ' * at_the_limit}{len(values):,} different "
                "numbers, so it is a quantity and not classes; predict it with --task regression"
            )
        return True

    def finish(self, notes: Notes) -> tuple[str, ...]:
        """Return the classes' names, and note those that look like slips of the pen."""
        names = usual_spellings(self._spellings)
        if self._check_for_quantity():
            notes.say(
                f"column {self._column!r}: each of its {len(names):,} numbers is taken as a class; "
                "if they are a quantity, use --task regression"
            )
        counts: Counter[str] = Counter()
        for name, count in self._spellings.items():
            counts[fold(name)] += count
        for key in self._numbers:
            if key in _SUMMARIES and counts[key] == 1:
                notes.say(
                    f"column {self._column!r}: the one row of "
                    + private(f"class {names[key]!r}", "a class")
                    + f" may be a summary; if so, delete it ({self._first_places[key]})"
                )
            elif meant := _meant(key, counts):
                notes.say(
                    f"column {self._column!r}: "
                    + private(repr(names[key]), "a label")
                    + " may be a misspelling of "
                    + private(repr(names[meant]), "another")
                    + f", but its {plural(counts[key], 'row')} stay a class of their own "
                    f"(first at {self._first_places[key]})"
                )
        return tuple(names[key] for key in self._numbers)


def _blemish(cell: str, name: str) -> Blemish | None:
    if TORN in cell:
        return Blemish.TORN_LABEL
    if name.casefold() in NO_LABEL:
        return Blemish.UNLABELLED
    return Blemish.LONG_LABEL if len(name) > MAX_NAME_CHARACTERS else None


def _meant(key: str, counts: Counter[str]) -> str | None:
    if not any(map(str.isalpha, key)):
        return None
    look = key.translate(_LOOKALIKES)
    commoner = [other for other in counts if counts[other] > counts[key]]
    if same := [other for other in commoner if other.translate(_LOOKALIKES) == look]:
        return same[0]
    digits = list(filter(str.isdigit, key))  # fault_1 and fault_2 are no slips.
    near = [
        other
        for other in commoner
        if counts[other] >= _RARER * counts[key] and list(filter(str.isdigit, other)) == digits
    ]
    return next(iter(get_close_matches(key, near[:50], n=1, cutoff=0.85)), None)
