"""The records of CSV and its kin, and of ARFF."""

import csv
import re
from collections.abc import Generator, Iterable, Iterator
from itertools import chain, islice
from statistics import median
from typing import Any

from edgefed_common.data.cells import is_number
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.errors import InputError

Record = tuple[int, list[str]]
"""A line's number and its cells. The number 0 marks names that the format itself declares."""
Records = Generator[Record, None, None]

_DELIMITERS = "\t;|, "
_STRAYS = ";,"
"""At the end of a line, the one of these that is not the delimiter is no part of the last cell."""
_COMMENT = re.compile(r"#+ |#$|#-?\d+\.\d|//|% ")
_MILLISECONDS = re.compile(r"\S*:\d\d,\d+")
_SNIFFED_LINES = 100
_SNIFFED_CHARACTERS = 1 << 16
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""", re.I)


def is_comment(first_cell: str) -> bool:
    """A spreadsheet's #N/A is none."""
    return bool(_COMMENT.match(first_cell))


def sniffed(lines: Iterable[str]) -> list[str]:
    """The first lines with content, which are to show the file's form."""
    sample = [line for line in lines if line.strip() and not is_comment(line)][:_SNIFFED_LINES]
    return sample[: max(3, _SNIFFED_CHARACTERS // max(map(len, sample), default=1))]


def dialect_of(lines: list[str]) -> dict[str, Any]:
    """The way of splitting that leaves the most characters in numbers.

    `csv.Sniffer` goes by how often a character occurs, which decimal commas and titles defeat.
    """
    sample = sniffed(lines)

    def score(dialect: dict[str, Any]) -> tuple[int, int]:
        try:
            rows = [row for row in csv.reader(sample, skipinitialspace=True, **dialect) if row]
        except csv.Error:
            return -1, 0
        late = rows[len(rows) // 2 :]
        if not rows or median(map(len, late)) < 2:
            return -1, 0
        for row in rows:
            row[-1] = row[-1].rstrip(_STRAYS)
        if dialect["delimiter"] == " " and median(map(_holds_a_separator, late)):
            return -1, 0
        cells = [cell for row in rows for cell in row if cell]
        quoted = sum(cell[0] == cell[-1] in "'\"" for cell in cells if len(cell) > 1)
        return sum(len(cell.strip()) for cell in cells if is_number(cell)), -quoted

    dialects = [{"delimiter": delimiter} for delimiter in _DELIMITERS]
    if any(line.count("'") > 1 for line in sample):
        dialects += [{**dialect, "quotechar": "'"} for dialect in dialects]
    return max(dialects, key=score)


def _holds_a_separator(row: list[str]) -> bool:
    """Whether a row that was split at spaces has another separator: "1, 2" or "21.5 C,40 %"."""
    odd = (cell for cell in row if re.search(r"[\t;|,]\S", cell))
    return any(is_number(cell) and cell.endswith(",") for cell in row[:-1]) or any(
        not (is_number(cell) or _MILLISECONDS.fullmatch(cell)) for cell in odd
    )


def closed_lines(lines: Iterable[str], notes: Notes) -> Iterator[str]:
    """In a log, an open quote is a torn line. It is left empty, so the rest keep their numbers."""
    for number, line in enumerate(lines, 1):
        if '"' in line and line.count('"') % 2:
            notes.count(Blemish.OPEN_QUOTE, number)
            line = "\n"
        yield line


def split(lines: Iterable[str], name: str, dialect: dict[str, Any], after: int = 0) -> Records:
    reader = csv.reader(lines, skipinitialspace=True, **dialect)
    strays = _STRAYS.replace(dialect["delimiter"], "") + " \t"
    start = 1
    width = 0
    try:
        for cells in reader:
            if reader.line_num > start and _swallows_rows(cells, dialect["delimiter"], width):
                raise csv.Error("a quote opens there and does not close")
            if cells:
                width = len(cells)
                cells[-1] = cells[-1].rstrip(strays)
                yield after + start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        cause = "a quote never closes, or a cell is too long" if "limit" in str(error) else error
        raise InputError(f"cannot read line {after + start} of {name}: {cause}") from None


def _swallows_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Whether a cell of several lines holds a whole row, where it might hold a note."""
    inner = (line.split(delimiter) for cell in cells for line in cell.split("\n")[1:])
    return any(len(row) >= width > 1 and any(map(is_number, row)) for row in inner)


def is_arff(lines: list[str]) -> bool:
    opening = next((x for x in map(str.strip, lines) if x and not x.startswith("%")), "")
    return opening.lower().startswith("@relation")


def arff_records(lines: Iterator[str], name: str) -> Records:
    names = []
    after = 0
    for line in lines:
        after += 1
        if attribute := _ATTRIBUTE.match(line):
            names.append("".join(attribute.groups("")))
        elif line.strip().lower().startswith("@data"):
            break
    yield 0, names
    data = ("\n" if line.lstrip().startswith("%") else line for line in lines)
    first = list(islice(data, _SNIFFED_LINES))
    if any(line.lstrip().startswith("{") for line in first):
        raise InputError(f"{name} is sparse ARFF; save it with every value written out")
    yield from split(chain(first, data), name, {**dialect_of(first), "escapechar": "\\"}, after)
