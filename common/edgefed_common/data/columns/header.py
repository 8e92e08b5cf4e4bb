"""Where in a file the table begins, what its columns are called, and its decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from edgefed_common.data.cells import is_number, is_word, mark_votes
from edgefed_common.data.columns.first_rows import Body, is_like_units
from edgefed_common.data.formats.delimited import Record, is_comment
from edgefed_common.data.limits import MAX_COLUMNS, MAX_NAME_CHARACTERS
from edgefed_common.data.markers import USUAL_MARKERS
from edgefed_common.data.names import are_positional, fold, is_name, positional_name, repeated, tidy
from edgefed_common.data.options import DataOptions
from edgefed_common.data.reading import ReadSpec
from edgefed_common.data.remarks import QuotingError, Remark, private, remark_of
from edgefed_common.errors import InputError
from edgefed_common.wording import plural, quoted

LABEL_NAMES = ("label", "class", "labels", "class label", "class_label")

_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 1 << 15
_TITLE_ROWS = 200
_UNIT_ROWS = 3
_COMMENT_MARK = re.compile(r"\s*(?:#+(?![A-Z/0]+[!?]|N/A)|//|% )\s*")
_PROSE = re.compile(r"a[nt]|and|by|for|from|i[ns]|o[fn]|the|to|with|.*[:=](?:\d.*)?", re.I)
_MESSAGE = re.compile(r".*(?:\d{3}|[:=!])|[^(\[]*[a-z] [a-z]|(?:WARN|WARNING|ERROR|INFO|DEBUG)$")
_NUMBERS_DOUBT = "was taken as its header, though it holds numbers"


@dataclass(frozen=True)
class Header:
    names: list[str]
    """A column without a name has one for its position."""
    named: bool
    mark: str
    skipped: list[int] = field(default_factory=list)
    """The lines above the table."""
    line: int = 0
    """The header's own, or 0."""
    units: list[list[str]] = field(default_factory=list)
    """The rows between the header and the data."""
    doubts: list[Remark] = field(default_factory=list)


def sample_of(records: Iterable[Record]) -> list[Record]:
    sample = []
    cell_count = 0
    for record in records:
        if any(map(str.strip, record[1])):
            sample.append(record)
            cell_count += len(record[1])
        if len(sample) >= _SAMPLE_ROWS or (cell_count > _SAMPLE_CELLS and len(sample) >= 20):
            break
    return sample


def find_header(sample: list[Record], file: str, spec: ReadSpec) -> tuple[Header, list[list[str]]]:
    """Return the header and the sample's rows of data, or no rows for a file that has none."""
    options, rows = spec.options, [cells for _, cells in sample]
    width = _usual_width([row for row in rows if not is_comment(row[0])])
    if width > MAX_COLUMNS:
        raise InputError(f"{file} has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    search = _HeaderSearch(rows, Body(rows, width, [*USUAL_MARKERS, *options.markers]), spec)
    at, doubt = (0, "") if sample and sample[0][0] == 0 else search.find()
    below = [] if at is None or not sample[at][0] else rows[at + 1 : at + 1 + _UNIT_ROWS]
    units = [
        row for row in takewhile(search.body.is_units, below) if not any(map(spec.is_category, row))
    ]
    # A log that was cut at the front has rows above its first header.
    begins = search.first if at is None else min(search.first, at)
    body = [
        row
        for n, row in enumerate(rows)
        if n >= begins and n != at and _has_number(row)
        if row not in units and not is_comment(row[0])
    ]
    prose = sum(len(row) == width for row in body) < min(10, (len(rows) - begins) // 10)
    if not body or prose:
        return _header_of_categories(sample, spec)
    line = 0 if at is None else sample[at][0]
    given = [""] * width if at is None else _fitted((line, search.names(at)), body, width, file)
    names = [name or positional_name(index) for index, name in enumerate(given)]
    dropped = set(map(fold, options.drop))
    if twice := [name for name in repeated(names) if name not in dropped]:
        which = private(f"called {quoted(twice)}", "of one name")
        raise QuotingError(f"{file} has more than one column " + which + "; rename them")
    if max(map(len, names)) > MAX_NAME_CHARACTERS:
        raise InputError(f"{file} has a column name of over {MAX_NAME_CHARACTERS} characters")
    doubts = [remark_of(f"line {line or sample[begins][0]} of {file} {doubt}")] if doubt else []
    if not options.decimal and (point := _doubtful_point(body, names)):
        doubts.append(point)
    mark = _decimal_mark(body, sample, file, options)
    skipped = [line for line, _ in sample[:begins]]
    header = Header(names, at is not None, mark, skipped, line, units, doubts)
    for row in body:
        row += [""] * (len(names) - len(row) if len(row) >= width else 0)
    return header, [row for row in body if len(row) >= width]


def _header_of_categories(sample: list[Record], spec: ReadSpec) -> tuple[Header, list[list[str]]]:
    """A table with no numbers begins at the line that names its categorical columns."""
    wanted = set(map(fold, spec.categorical))
    for at, (line, cells) in enumerate(sample[: _TITLE_ROWS * bool(wanted)]):
        names = [tidy(cell) or positional_name(index) for index, cell in enumerate(cells)]
        usable = len(names) <= MAX_COLUMNS and all(map(is_name, names)) and not repeated(names)
        if usable and wanted <= set(map(fold, names)):
            mark = "," if spec.options.decimal == "comma" else "."
            header = Header(names, True, mark, [line for line, _ in sample[:at]], line)
            return header, [row for _, row in sample[at + 1 :] if len(row) == len(names)]
    return Header([], False, "."), []


class _HeaderSearch:
    def __init__(self, rows: list[list[str]], body: Body, spec: ReadSpec) -> None:
        self.body, self._rows = body, rows
        self.first = next((n for n, row in enumerate(rows) if body.has(row)), len(rows))
        label = fold(spec.options.label or "label")
        self._labels = {*LABEL_NAMES, label, *map(str.strip, label.split(","))}
        features = spec.schema.features if spec.schema else ()
        self._features = set() if are_positional(features) else set(map(fold, features))

    def find(self) -> tuple[int | None, str]:
        """The header's place among the rows, and what to say of it if that may be wrong."""
        tops = {n: self.names(n) for n in range(min(len(self._rows), _TITLE_ROWS))}
        ranks = {n: rank for n, row in tops.items() if (rank := self._rank(n, row))}
        if ranks:
            at = max(ranks, key=ranks.__getitem__)
            doubtful = at > self.first or self._is_comment(at)
            return at, "was taken as its header" * (doubtful and not self._is_expected(tops[at]))
        if self.first == len(self._rows):
            return None, ""
        above = self.names(self.first - 1) if self.first else []
        if len(above) > 2 and all(map(is_word, above)) and self._may_name(self.first - 1, above):
            return self.first - 1, ""  # Of the wrong width
        if self.first and len(above) == self.body.width and self._heads_with_numbers(above):
            return self.first - 1, "" if self._is_expected(above) else _NUMBERS_DOUBT
        return self._number_header(self._rows[self.first])

    def _number_header(self, row: list[str]) -> tuple[int | None, str]:
        """Wavelengths, say, or pandas's 0, 1, 2."""
        counted = [cell.strip() for cell in row if is_number(cell)]
        fractions = any("." in cell or "," in cell for cells in self.body.late for cell in cells)
        counting = counted == list(map(str, range(max(len(counted), 2 if fractions else 5))))
        if self._names_features(row) or (
            (counting or self._is_expected(row)) and not self.body.shares_a_text(row)
        ):
            return self.first, ""
        if (named := self.body.is_led_by_number_names(row)) is None:
            return None, "was read as a row; if it is a header, name its label column with --label"
        return (self.first, _NUMBERS_DOUBT) if named else (None, "")

    def _is_comment(self, index: int) -> bool:
        return self.names(index) is not self._rows[index]

    def names(self, index: int) -> list[str]:
        """A row as it would name the columns. A comment may be split otherwise than the table."""
        row, width = self._rows[index], self.body.width
        mark = _COMMENT_MARK.match(row[0] + " ")
        if not mark or (not is_comment(row[0]) and index >= self.first):
            return row
        numbers = {late[0] for late in self.body.late if late[0].strip().isdecimal()}
        counts_rows = row[0] == "#" and len(numbers) == len(self.body.late)
        is_percent = row[0].startswith("% ")
        if ((counts_rows or is_percent) and len(row) == width) or fold(row[0]) in self._features:
            return row  # It is a column's name.
        cells = [row[0][mark.end() :], *row[1:]]
        text = " ".join(cells).strip()
        ways = [cells[not cells[0] :]]
        for part in (text, text.partition(":")[2]):
            ways += [
                re.split(r"[,;|\t]", part),
                re.findall(r"[^\s,;]+(?: [(\[]\S{0,20}[)\]])?", part),
            ]
        widths = {width, width - all(not late[-1] for late in self.body.late)}
        fitting = [way for way in ways if way and len(way) in widths]
        return next(
            (way for way in fitting if way[0][-1:] not in ",;" and ":" not in way[0]),
            fitting[0] if fitting else [],
        )

    def _is_expected(self, row: Sequence[str]) -> bool:
        """Whether a row names the label, or all that the model takes."""
        names = {fold(tidy(cell)) for cell in row if not is_number(cell)}
        return bool(names & self._labels) or self._names_features(row)

    def _names_features(self, row: Sequence[str]) -> bool:
        return bool(self._features) and self._features <= {fold(tidy(cell)) for cell in row}

    def _heads_with_numbers(self, row: list[str]) -> bool:
        return self._is_expected(row) or bool(self.body.is_led_by_number_names(row))

    def _may_name(self, index: int, row: list[str]) -> bool:
        """False for what is more likely a failed reading, a sentence or a logger's message."""
        if self.body.is_failed_row(row):
            return False
        if self._is_comment(index):
            return not any(_PROSE.fullmatch(cell.strip()) or is_number(cell) for cell in row)
        top = self._rows[min(self.first, index)]  # A title may pass for a row, by its numbers.
        below_rows = index > self.first and (
            self.body.shares_a_text(top) or not any(map(is_word, top))
        )
        return not below_rows or not (
            self.body.shares_a_text(row) or any(_MESSAGE.match(x) or is_number(x) for x in row)
        )

    def _rank(self, index: int, row: list[str]) -> tuple[int, ...] | None:
        """For a row with words above most of the columns of numbers. The highest is the header."""
        width, numeric = self.body.width, self.body.numeric
        if not row or abs(len(row) - width) > 1 or (len(row) == 1 and width > 1):
            return None
        words = sum(is_word(row[column]) for column in numeric if column < len(row))
        expected = self._is_expected(row)
        if not expected or _has_number(row) or self.body.shares_a_time(row):  # Na may be sodium.
            unnamed_index = 0 in numeric and not row[0].strip()
            if not words or 2 * words <= len(numeric) - unnamed_index:
                return None
            if not self._may_name(index, row):
                return None
        comment = self._is_comment(index)
        # Unlike units, or titles over groups of columns, a header's names all differ.
        distinct = len(set(row[:width]) - {""})
        plain = expected or not comment
        return (
            expected or not is_like_units(row),
            plain,
            distinct,
            expected,
            words,
            index if comment and index < self.first else 0,
        )


def _has_number(row: list[str]) -> bool:
    return any(map(is_number, row))


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in rows[len(rows) // 3 :] if _has_number(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _fitted(header: Record, body: list[list[str]], width: int, file: str) -> list[str]:
    line, cells = header
    names = [tidy(cell) for cell in cells]
    while len(names) > width and not names[-1]:
        names.pop()
    if len(names) < width and not any(any(row[len(names) :]) for row in body if len(row) == width):
        return names + [""] * (width - len(names))
    full = [row for row in body if len(row) == width]
    if (
        len(names) == width - 1
        and len({row[0] for row in full}) == len(full)
        and all(row[0].isdecimal() for row in full)
    ):
        return ["", *names]  # R names every column but the row numbers.
    if len(names) < width or (
        len(names) > width and not any(len(row) == len(names) for row in body)
    ):
        raise InputError(
            f"the header of {file} (line {line}) has {plural(len(names), 'column')}, but most rows "
            f"have {width} cells; quote any cell that holds the separator, as a decimal comma may"
        )
    return names


def _decimal_mark(
    body: list[list[str]], sample: list[Record], file: str, options: DataOptions
) -> str:
    if options.decimal:
        return "." if options.decimal == "point" else ","
    votes = mark_votes(cell for row in body for cell in row)
    if votes["."] or votes[","]:
        return "," if votes[","] > votes["."] else "."
    if not votes["?,"]:
        return "."
    line, cell = next((n, c) for n, cells in sample for c in cells if mark_votes([c])["?,"])
    raise QuotingError(
        private(repr(cell.strip()), "a number")
        + f" in line {line} of {file} may have a decimal comma or a comma between "
        "thousands, and no other number settles it; give --decimal comma or --decimal point"
    )


def _doubtful_point(body: list[list[str]], names: list[str]) -> Remark | None:
    """A column of 950 and 1.250, in a file with no other decimals, may hold whole numbers."""
    for name, cells in zip(names, zip(*body, strict=False), strict=False):
        if any(map(str.isdecimal, cells)) and mark_votes(cells)["?."] > 2:
            if mark_votes(cell for row in body for cell in row).keys() != {"?."}:
                break
            example = next(cell for cell in cells if "." in cell)
            return (
                f"column {name!r}: read the point"
                + private(f" in {example.strip()!r}")
                + " as a decimal point; if it separates thousands, give --decimal comma"
            )
    return None
