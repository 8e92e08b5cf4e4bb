"""Where in a file the table begins, what its columns are called, and its decimal mark."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from edgefed_common.data.cells import is_missing, is_moment, is_number, mark_votes
from edgefed_common.data.limits import MAX_COLUMNS, MAX_NAME_CHARACTERS
from edgefed_common.data.names import fold, listing, plural, positional_name, repeated, tidy
from edgefed_common.data.options import DataOptions
from edgefed_common.data.text import Record
from edgefed_common.errors import InputError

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
    declared = bool(sample) and sample[0][0] == 0
    at = 0 if declared else _header_index(rows, width, options.label)
    # A log that was cut at the front has rows above its first header.
    begins = next((n for n, row in enumerate(rows) if n == at or _is_data(row, width)), len(rows))
    body = [row for n, row in enumerate(rows) if n >= begins and n != at and _has_number(row)]
    if not body:
        return Header([], False, "."), []
    given = [""] * width if at is None else _fitted(sample[at], body, width, file)
    names = [name or positional_name(index) for index, name in enumerate(given)]
    dropped = set(map(fold, options.drop))
    if twice := [name for name in repeated(names) if name not in dropped]:
        raise InputError(f"{file} has more than one column called {listing(twice)}; rename them")
    if max(map(len, names)) > MAX_NAME_CHARACTERS:
        raise InputError(f"{file} has a column name of over {MAX_NAME_CHARACTERS} characters")
    header = Header(
        names,
        named=at is not None,
        mark=_decimal_mark(body, sample, file, options),
        skipped=[line for line, _ in sample[:begins]],
        line=0 if at is None else sample[at][0],
    )
    return header, [row + [""] * (len(names) - len(row)) for row in body if len(row) >= width]


def _has_number(row: list[str]) -> bool:
    return any(map(is_number, row))


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in rows[len(rows) // 3 :] if _has_number(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_data(row: list[str], width: int) -> bool:
    values = sum(is_number(cell) or is_moment(cell) for cell in row)
    filled = sum(bool(cell.strip()) for cell in row)
    comment = row[0].startswith(("# ", "//"))
    return (
        len(row) == width
        and not comment
        and values > 0
        and 2 * filled > width > filled - 1
        and 2 * values >= filled - 1
    )


def _header_index(rows: list[list[str]], width: int, label: str | None) -> int | None:
    """The row with the most words above columns of numbers."""
    late = [row for row in rows[len(rows) // 2 :] if len(row) == width][-50:]
    numeric = [
        column
        for column, cells in enumerate(zip(*late, strict=True))
        if 2 * sum(map(is_number, cells)) >= max(1, sum(not is_missing(cell) for cell in cells))
    ]

    def words(row: list[str]) -> int:
        cells = (row[column] for column in numeric if column < len(row))
        return sum(not (is_number(cell) or is_missing(cell)) for cell in cells)

    def rank(index: int) -> tuple[int, int]:
        return words(rows[index]), sum(map(bool, rows[index][:width]))

    full = [n for n, row in enumerate(rows[:_TITLE_ROWS]) if len(row) > 1 or width == 1]
    fitting = [
        n for n in full if abs(len(rows[n]) - width) <= 1 and 2 * words(rows[n]) > len(numeric)
    ]
    if fitting:
        # Of a header and a row of units or of group titles, the header's names all differ.
        return max(fitting, key=lambda n: (len(set(rows[n][:width]) - {""}), rank(n)))
    first = next((n for n in full if _has_number(rows[n]) and len(rows[n]) == width), None)
    if first is None:
        return None
    if (
        first
        and len(rows[first - 1]) > 2
        and not _has_number(rows[first - 1])
        and all(rows[first - 1])
    ):
        return first - 1  # A header of another width, which is an error to report.
    cells = [fold(tidy(cell)) for cell in rows[first] if cell.strip()]
    named = {*LABEL_NAMES, fold(label) if label and not is_number(label) else "label"} & set(cells)
    counting = [cell for cell in cells if is_number(cell)]
    fractions = any("." in cell or "," in cell for row in late for cell in row)
    counts = len(counting) > (1 if fractions else 4) and counting == list(
        map(str, range(len(counting)))
    )
    worded = any(
        rows[first][column].strip()[:1].isalpha()
        and not is_missing(rows[first][column])
        and not is_number(rows[first][column])
        for column in numeric
    )
    return first if named or counts or worded else None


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
    raise InputError(
        f"{cell.strip()!r} in line {line} of {file} may have a decimal comma or a comma between "
        "thousands, and no other number settles it; give --decimal comma or --decimal point"
    )
