"""Where in a file the table begins, what its columns are called, and its decimal mark."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from edgefed_common.data.cells import is_missing, is_number, mark_votes
from edgefed_common.data.formats.text import Record
from edgefed_common.data.limits import MAX_COLUMNS, MAX_NAME_CHARACTERS
from edgefed_common.data.names import fold, positional_name, repeated, tidy
from edgefed_common.data.options import DataOptions
from edgefed_common.data.remarks import QuotingError, Remark, private
from edgefed_common.errors import InputError
from edgefed_common.wording import plural, quoted

LABEL_NAMES = ("label", "class", "labels", "class label", "class_label")

_SAMPLE_ROWS = 1000
_SAMPLE_CELLS = 1 << 15
_TITLE_ROWS = 200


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
    doubt: Remark | None = None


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


def find_header(
    sample: list[Record], file: str, options: DataOptions
) -> tuple[Header, list[list[str]]]:
    """Return the header and the sample's rows of data, or no rows for a file that has none."""
    rows = [cells for _, cells in sample]
    width = _usual_width(rows)
    if width > MAX_COLUMNS:
        raise InputError(f"{file} has {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    late = [row for row in rows[len(rows) // 2 :] if len(row) == width][-50:]
    numeric = [
        column
        for column, cells in enumerate(zip(*late, strict=True))
        if 2 * sum(map(is_number, cells)) >= max(1, sum(not is_missing(cell) for cell in cells))
    ]
    first = next((n for n, row in enumerate(rows) if _is_data(row, width, numeric)), len(rows))
    if sample and sample[0][0] == 0:
        at: int | None = 0
    else:
        labels = {*LABEL_NAMES, fold(options.label or "label")}
        at = _worded_header(rows, width, numeric, labels)
        at = _other_header(rows, first, late, numeric, labels) if at is None else at
    # A log that was cut at the front has rows above its first header.
    begins = first if at is None else min(first, at)
    body = [row for n, row in enumerate(rows) if n >= begins and n != at and _has_number(row)]
    if not body:
        return Header([], False, "."), []
    given = [""] * width if at is None else _fitted(sample[at], body, width, file)
    names = [name or positional_name(index) for index, name in enumerate(given)]
    dropped = set(map(fold, options.drop))
    if twice := [name for name in repeated(names) if name not in dropped]:
        which = private(f"called {quoted(twice)}", "of one name")
        raise QuotingError(f"{file} has more than one column " + which + "; rename them")
    if max(map(len, names)) > MAX_NAME_CHARACTERS:
        raise InputError(f"{file} has a column name of over {MAX_NAME_CHARACTERS} characters")
    header = Header(
        names,
        named=at is not None,
        mark=_decimal_mark(body, sample, file, options),
        skipped=[line for line, _ in sample[:begins]],
        line=0 if at is None else sample[at][0],
        doubt=None if options.decimal else _doubt(body, names),
    )
    return header, [row + [""] * (len(names) - len(row)) for row in body if len(row) >= width]


def _has_number(row: list[str]) -> bool:
    return any(map(is_number, row))


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in rows[len(rows) // 3 :] if _has_number(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_data(row: list[str], width: int, numeric: list[int]) -> bool:
    """Whether a row is shaped like those further down, and not like a title."""
    if len(row) != width or row[0].startswith(("# ", "//")):
        return False
    cells = [row[column] for column in numeric]
    return 2 * sum(map(is_number, cells)) > len(cells) or (
        any(map(is_number, cells))
        and all(is_number(cell) or is_missing(cell) for cell in cells)
        and bool(row[0].strip() and row[-1].strip())
    )


def _is_word(cell: str) -> bool:
    return not (is_number(cell) or is_missing(cell))


def _names_label(row: list[str], labels: set[str]) -> bool:
    return any(fold(tidy(cell)) in labels and not is_number(cell) for cell in row)


def _worded_header(
    rows: list[list[str]], width: int, numeric: list[int], labels: set[str]
) -> int | None:
    """A row with words above most of the columns of numbers."""
    ranks = {}
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        if abs(len(row) - width) <= 1 and (len(row) > 1 or width == 1):
            words = sum(_is_word(row[column]) for column in numeric if column < len(row))
            unnamed_index = 0 in numeric and not row[0].strip()
            sure = _names_label(row, labels) and not _has_number(row)  # Na may be sodium.
            if sure or (words and 2 * words > len(numeric) - unnamed_index):
                # Unlike units, or titles over groups of columns, a header's names all differ.
                ranks[index] = len(set(row[:width]) - {""}), _names_label(row, labels), words
    return max(ranks, key=ranks.__getitem__, default=None)


def _other_header(
    rows: list[list[str]], first: int, late: list[list[str]], numeric: list[int], labels: set[str]
) -> int | None:
    """A header of numbers, such as wavelengths or pandas's 0, 1, 2, or one of the wrong width."""
    if first == len(rows):
        return None
    row, above = rows[first], rows[first - 1] if first else []
    if len(above) > 2 and all(map(_is_word, above)):
        return first - 1
    counted = [cell.strip() for cell in row if is_number(cell)]
    fractions = any("." in cell or "," in cell for cells in late for cell in cells)
    counting = counted == list(map(str, range(max(len(counted), 2 if fractions else 5))))
    worded = row[-1].strip().isidentifier() and _is_word(row[-1]) and len(row) - 1 in numeric
    return first if counting or worded or _names_label(row, labels) else None


def _fitted(header: Record, body: list[list[str]], width: int, file: str) -> list[str]:
    line, cells = header
    names = [tidy(cell) for cell in cells]
    names[0] = names[0].removeprefix("# ")  # As numpy.savetxt writes a header.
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


def _doubt(body: list[list[str]], names: list[str]) -> Remark | None:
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
