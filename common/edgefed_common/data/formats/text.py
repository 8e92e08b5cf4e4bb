"""The records of text files: CSV and its kin, and ARFF."""

import csv
import io
import math
import re
from collections.abc import Generator, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from statistics import median
from typing import Any

import charset_normalizer

from edgefed_common.data.cells import is_number
from edgefed_common.data.formats.files import DataFile
from edgefed_common.data.limits import MAX_LINE_CHARACTERS
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.errors import InputError

Record = tuple[int, list[str]]
"""A line's number and its cells. The number 0 marks names that the format itself declares."""
Records = Generator[Record, None, None]

_ENCODINGS = ["utf_8", "cp1252"]
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_WIDE = re.compile(rb"\xff\xfe|\xfe\xff|([^\0]\0){4}|(\0[^\0]){4}")
_DELIMITERS = "\t;|, "
_SNIFFED_LINES = 100
_SNIFFED_CHARACTERS = 1 << 16
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'([^']*)'|"([^"]*)"|([^\s{]+))""", re.I)


def text_records(file: DataFile, notes: Notes) -> Records:
    name = file.path.name
    with file.open() as content:
        text = io.TextIOWrapper(content, _encoding(file, notes), errors="replace")
        lines = _lines(text, file, notes)
        first = list(islice(lines, 1000))
        opening = next((x for x in map(str.strip, first) if x and not x.startswith("%")), "")
        if opening.lower().startswith("@relation"):
            yield from _arff_records(chain(first, lines), name)
        else:
            yield from _parse(chain(first, lines), name, _dialect(first))


def _encoding(file: DataFile, notes: Notes) -> str:
    wide = _WIDE.match(file.head)
    sample = file.head if wide else file.accented
    found = charset_normalizer.from_bytes(
        sample, cp_isolation=_WIDE_ENCODINGS if wide else _ENCODINGS, threshold=math.inf
    )
    # The library ranks by how much a text looks like prose, but valid UTF-8 is no accident.
    match = next((m for m in found if m.encoding == "utf_8"), found.best())
    if match is None:
        raise InputError(
            f"{file.path.name} is damaged, or not text in UTF-8, UTF-16 or Windows-1252; "
            "save it as UTF-8 CSV"
        )
    if match.encoding == "cp1252":
        notes.say("the text is not UTF-8, and was read as Windows-1252")
    return match.encoding


def _lines(text: io.TextIOWrapper, file: DataFile, notes: Notes) -> Iterator[str]:
    """A line that is passed over is given as an empty one, so that the rest keep their numbers."""
    number = 1
    for line in iter(partial(text.readline, MAX_LINE_CHARACTERS), ""):
        if "\0" in line:
            notes.count(Blemish.NUL, number)
            # What came before them was cut short; a logger that restarts appends a whole row.
            line = line.rpartition("\0")[2]
            if not line:
                continue
        if line[-1] != "\n":
            if len(line) == MAX_LINE_CHARACTERS:
                raise InputError(
                    f"line {number} of {file.path.name} is longer than the limit of "
                    f"{MAX_LINE_CHARACTERS:,} characters"
                )
            if file.growing:
                notes.count(Blemish.UNFINISHED, number)
                return
            line = line.rstrip("\x1a")  # DOS's end-of-file mark
        if file.growing and line.count('"') % 2:
            notes.count(Blemish.OPEN_QUOTE, number)
            line = "\n"
        yield line.lstrip("\ufeff")
        number += 1


def _dialect(lines: list[str]) -> dict[str, Any]:
    """The way of splitting that leaves the most characters in numbers.

    `csv.Sniffer` goes by how often a character occurs, which decimal commas and titles defeat.
    """
    sample = [line for line in lines if line.strip()][:_SNIFFED_LINES]
    sample = sample[: max(3, _SNIFFED_CHARACTERS // max(map(len, sample), default=1))]

    def score(dialect: dict[str, Any]) -> tuple[int, int]:
        try:
            rows = list(csv.reader(sample, skipinitialspace=True, **dialect))
        except csv.Error:
            return -1, 0
        if not rows or median(map(len, rows[len(rows) // 2 :])) < 2:
            return -1, 0
        cells = [cell for row in rows for cell in row if cell]
        quoted = sum(cell[0] == cell[-1] in "'\"" for cell in cells if len(cell) > 1)
        return sum(len(cell.strip()) for cell in cells if is_number(cell)), -quoted

    dialects = [{"delimiter": delimiter} for delimiter in _DELIMITERS]
    if any(line.count("'") > 1 for line in sample):
        dialects += [{**dialect, "quotechar": "'"} for dialect in dialects]
    return max(dialects, key=score)


def _parse(lines: Iterable[str], name: str, dialect: dict[str, Any], after: int = 0) -> Records:
    reader = csv.reader(lines, skipinitialspace=True, **dialect)
    start = 1
    width = 0
    try:
        for cells in reader:
            if reader.line_num > start and _swallows_rows(cells, dialect["delimiter"], width):
                raise csv.Error("a quote opens there and does not close")
            if cells:
                width = len(cells)
                yield after + start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        cause = "a quote never closes, or a cell is too long" if "limit" in str(error) else error
        raise InputError(f"cannot read line {after + start} of {name}: {cause}") from None


def _swallows_rows(cells: list[str], delimiter: str, width: int) -> bool:
    """Whether a cell of several lines holds a whole row, where it might hold a note."""
    inner = (line.split(delimiter) for cell in cells for line in cell.split("\n")[1:])
    return any(len(row) >= width > 1 and any(map(is_number, row)) for row in inner)


def _arff_records(lines: Iterator[str], name: str) -> Records:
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
    yield from _parse(chain(first, data), name, {**_dialect(first), "escapechar": "\\"}, after)
