"""What the reader dropped, filled or doubts, gathered into one warning for each kind and column."""

import logging
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from itertools import product

from edgefed_common.data.remarks import Remark, private, remark_of
from edgefed_common.wording import plural

_EXAMPLE_CHARACTERS = 40
_REMINDER_S = 60
_PARTICULARS = re.compile(r"('[^']*')|\(first at .*|\d[\d,]* (?:\w+ )?(?:row|cell|line)s?")

_FILLED = "filled with the mean, or in a window with the reading before"


class Blemish(Enum):
    """Each value is what is counted, and the warning's text."""

    TITLE = "line", "passed over {count} above the table"
    UNITS = "line", "passed over {count} of units below the header"
    TOTALS = "line", "passed over {count} of totals"
    COMMENT = "line", "passed over {count} of comment"
    OTHER_FORM = "line", "passed over {count} of another form than the rest"
    UNFINISHED = "line", "passed over {count} without a line end, perhaps still being written"
    NUL = "line", "passed over NUL bytes, as a power cut leaves, in {count}"
    OPEN_QUOTE = "line", "passed over {count} with a quote that never closes"
    RAGGED = "line", "passed over {count} with too few or too many cells"
    NO_NUMBERS = "line", "passed over {count} without a number, such as a repeated header"
    UNLABELLED = "row", "column {column!r}: passed over {count} without a label"
    NO_QUANTITY = "row", "column {column!r}: no number to predict in {count}"
    LONG_LABEL = "row", "column {column!r}: passed over {count} with a label too long for a class"
    TORN_LABEL = "row", "column {column!r}: passed over {count} with a broken character"
    SEVERAL_LABELS = "row", "passed over {count} whose one-hot columns are not a single 1 among 0s"
    NOT_UTF8 = "text line", "read {count} as Windows-1252, not UTF-8; --encoding names another"
    TORN = (
        "text line",
        "a broken character, as a power cut or a wrong --encoding leaves, in {count}",
    )
    BAD_JSON = "object", "{count} of JSON cannot be read"
    NEW_NAME = "value", "left out {count} whose name is no column in the first lines"
    MISSING = "missing cell", "column {column!r}: {count}, " + _FILLED
    UNREADABLE = "cell", "column {column!r}: no plain number in {count}, " + _FILLED
    NO_CATEGORY = "cell", "column {column!r}: no known category in {count}, counted as missing"
    STRAY_COMMA = "cell", "column {column!r}: a stray decimal comma in {count}, read as a point"
    STRAY_POINT = "cell", "column {column!r}: a stray decimal point in {count}, read as a comma"
    THOUSANDS = "cell", "column {column!r}: a mark in {count} read as separating thousands"
    AMBIGUOUS = (
        "cell",
        "column {column!r}: a mark that may be decimal or separate thousands in {count}, "
        + _FILLED,
    )


_COSTING_ROWS = [kind for kind in Blemish if kind.value[0] in ("line", "row")]


@dataclass
class _Occurrences:
    place: str
    example: str
    count: int = 0


@dataclass(frozen=True)
class Notes:
    """A copy with another `file` or `unit` adds to the same notes."""

    file: str = ""
    unit: str = "line"
    _found: dict[tuple[Blemish, str], _Occurrences] = field(default_factory=dict)
    _remarks: dict[Remark, None] = field(default_factory=dict)

    def place(self, line: int) -> str:
        return f"{self.unit} {line} of {self.file}" if self.file else f"{self.unit} {line}"

    def count(
        self, kind: Blemish, line: int, column: str = "", example: str = "", count: int = 1
    ) -> None:
        first = _Occurrences(self.place(line), example[:_EXAMPLE_CHARACTERS])
        self._found.setdefault((kind, column), first).count += count

    def say(self, text: Remark | str) -> None:
        self._remarks[remark_of(text)] = None

    def remarks(self) -> tuple[Remark, ...]:
        return (*self._remarks, *self._counted(Blemish))

    def first(self, count: int) -> Remark:
        """The first remarks, to end an error message with."""
        return sum(("; " + remark for remark in self.remarks()[:count]), Remark())

    def passed_over(self) -> Remark:
        """Why rows are gone, to end an error message with."""
        return sum(("; " + remark for remark in self._counted(_COSTING_ROWS)), Remark())

    def _counted(self, kinds: Iterable[Blemish]) -> Iterator[Remark]:
        for kind, ((its_kind, column), found) in product(kinds, self._found.items()):
            if its_kind is kind:
                noun, text = kind.value
                what = text.format(column=column, count=plural(found.count, noun))
                example = f": {found.example!r}" if found.example else ""
                yield f"{what} (first at {found.place}" + private(example) + ")"


class Reminders:
    """Warns about rows that keep coming: of each kind and column at most once a minute."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._due: dict[str, float] = {}

    def say(self, text: str) -> None:
        kind, now = _PARTICULARS.sub(r"\1", text), time.monotonic()
        if now >= self._due.get(kind, now):
            self._due[kind] = now + _REMINDER_S
            self._log.warning("%s", text)
