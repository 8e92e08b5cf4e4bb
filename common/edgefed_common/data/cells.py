"""What the text of a cell stands for: a number, a moment, or nothing."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.limits import MAX_VALUE
from edgefed_common.data.names import FULL_WIDTH
from edgefed_common.data.notes import Blemish, Notes

NO_LABEL = frozenset({"", "?", "nan", "null", "n/a", "na", "#n/a", "<na>", "\\n"})
_NO_NUMBER = NO_LABEL | {"none", "-", "--", "\u2013", "\u2014", ".", "err", "error", "missing"}
_FLAGS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0, "on": 1.0, "off": 0.0}

TORN = "\uffff"
"""Stands in a line for bytes that are no character."""

_SPACING = "'\u2019 \u00a0\u202f\u2009"
_OTHER = {".": ",", ",": "."}
_STRAY = {",": Blemish.STRAY_COMMA, ".": Blemish.STRAY_POINT}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{other}{_SPACING}]\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:e[+-]?\d+)?"
    )
    for mark, other in _OTHER.items()
}
_PLAIN = {
    mark: str.maketrans({mark: ".", **dict.fromkeys(other + _SPACING)})
    for mark, other in _OTHER.items()
}
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

_NEGATIVE = re.compile(r"\(([\d.,]+)\)|([\d.,]+)-")
_TYPOGRAPHY: dict[int, int | str] = {0x2212: "-", 0x200B: "", **FULL_WIDTH}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MOMENT = re.compile(
    r"(?:[a-z]{3,9},? )?(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d\d(?:\d\d)?(?![\d.])"
    rf"|\d\d?:\d\d|\d\d?\.?[- ]{_MONTH}[- ,]+\d\d|{_MONTH} +\d\d?,? \d\d|\d{{8}}[t_]\d{{4}}"
    r"|\d+ days?,? \d\d?:\d\d)"
)

Cells = Sequence[str] | NDArray[Any]
"""Part of a column: its cells, or an array where the format stores the column as numbers."""


class StoredNumber(str):
    """A cell that its format stores as a number. The text is for names, and is never parsed."""

    __slots__ = ("value",)
    value: float


def cell_of(value: Any) -> str:
    """The cell for a value of a format that has types."""
    if isinstance(value, str) or value is None:
        return (value or "").replace("\0", "")
    if isinstance(value, bool) or not isinstance(value, float | int | Decimal | np.number):
        return str(value).replace("\0", "")
    if isinstance(value, np.complexfloating | np.timedelta64):
        return str(value)
    number = StoredNumber(value)
    number.value = float(number if isinstance(value, int) else value)  # An int may overflow.
    return number


def texts_of(cells: Cells) -> Sequence[str]:
    return cells.astype(str).tolist() if isinstance(cells, np.ndarray) else cells


def _bare(cell: str) -> str:
    """Spreadsheets mark a number kept as text as '1 or ="1", and may write -1 as (1) or 1-."""
    text = cell if cell.isascii() else cell.translate(_TYPOGRAPHY)
    text = text.strip().lower().lstrip("='").strip('"')
    negative = text.endswith((")", "-")) and _NEGATIVE.fullmatch(text)
    return f"-{negative[1] or negative[2]}" if negative else text


def is_missing(cell: str) -> bool:
    return _bare(cell) in _NO_NUMBER


def is_moment(cell: str) -> bool:
    return bool(_MOMENT.match(_bare(cell)))


def is_flag(cell: str) -> bool:
    return _bare(cell) in _FLAGS


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    text = _bare(cell)
    return bool(_NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text)) or text in _FLAGS


def is_word(cell: str) -> bool:
    return not (is_number(cell) or is_missing(cell))


def values_of(cells: Cells, mark: str) -> NDArray[np.float64]:
    """`numbers`, for a look at cells that will be read again."""
    return numbers(cells, mark, range(len(cells)), "", Notes())


def mark_votes(cells: Iterable[str]) -> Counter[str]:
    """How many cells need each decimal mark. One such as 1,234 counts under "?,"."""
    votes: Counter[str] = Counter()
    for cell in cells:
        text = _bare(cell)
        if isinstance(cell, StoredNumber):
            votes.update("." if "." in text else "")
        elif _EITHER_WAY.fullmatch(text):
            votes[f"?{text[-4]}"] += 1
        elif "." in text or "," in text:
            votes.update(mark for mark, number in _NUMBER.items() if number.fullmatch(text))
    return votes


def numbers(
    cells: Cells, mark: str, lines: Sequence[int], column: str, notes: Notes
) -> NDArray[np.float64]:
    """A column's values, with NaN for each cell that has none."""
    values = _plain_numbers(cells, mark)
    if not (odd := np.flatnonzero(~(np.abs(values) <= MAX_VALUE)).tolist()):
        return values
    cells = list(map(cell_of, cells)) if isinstance(cells, np.ndarray) else cells
    reading = _three_digit_reading(cells, mark)
    for row in odd:
        cell = cells[row]
        if isinstance(cell, StoredNumber):
            value, kind = cell.value, Blemish.MISSING if math.isnan(cell.value) else None
        else:
            value, kind = _number(_bare(cell), mark, reading)
        if not abs(value) <= MAX_VALUE:
            value, kind = math.nan, kind or Blemish.UNREADABLE
        values[row] = value
        if kind:
            example = "" if kind is Blemish.MISSING else cell.strip()
            notes.count(kind, lines[row], column, example)
    return values


def _plain_numbers(cells: Cells, mark: str) -> NDArray[np.float64]:
    """The quick way, which leaves NaN for each cell that needs a closer look."""
    if isinstance(cells, np.ndarray):
        return cells.astype(np.float64)
    if not cells or isinstance(cells[0], StoredNumber):
        return np.array([getattr(cell, "value", math.nan) for cell in cells], np.float64)
    joined = "\0".join(cells)
    if mark == ",":
        cells = joined.replace("_", "?").replace(".", "?").replace(",", ".").split("\0")
    elif "_" in joined:  # Python would read 1_2 as 12.
        cells = joined.replace("_", "?").split("\0")
    try:
        return np.fromiter(map(float, cells), np.float64, len(cells))
    except ValueError:
        return np.fromiter(map(_float_or_nan, cells), np.float64, len(cells))


def _float_or_nan(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan


def _three_digit_reading(cells: Sequence[str], mark: str) -> Blemish | None:
    """How the rest of the column says to read 1,234 where the decimal mark is a point."""
    other = _OTHER[mark]
    votes = mark_votes(cell for cell in cells if other in cell)
    if votes[mark]:
        return None  # Cells such as 1,234.5 settle it.
    if mark in "".join(cells):
        return Blemish.AMBIGUOUS
    return _STRAY[other] if votes[other] else Blemish.THOUSANDS


def _number(text: str, mark: str, reading: Blemish | None) -> tuple[float, Blemish | None]:
    other = _OTHER[mark]
    if reading and other in text and _EITHER_WAY.fullmatch(text):
        if reading is Blemish.AMBIGUOUS:
            return math.nan, reading
        return float(
            text.translate(_PLAIN[mark if reading is Blemish.THOUSANDS else other])
        ), reading
    if _NUMBER[mark].fullmatch(text):
        return float(text.translate(_PLAIN[mark])), None
    if text in _NO_NUMBER:
        return math.nan, Blemish.MISSING
    if _NUMBER[other].fullmatch(text):
        return float(text.translate(_PLAIN[other])), _STRAY[other]
    return _FLAGS.get(text, math.nan), None
