"""Rows that name each of their values, as `ax:0.24,ay:8.05` does for the Arduino plotter."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from edgefed_common.data.cells import is_number
from edgefed_common.data.formats.delimited import Records
from edgefed_common.data.names import are_positional, positional_name
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.errors import InputError

KeyedRow = tuple[int, dict[str, str] | None]
"""A line's number and its cells by name, or None for a row that is there but unreadable."""

_NAMING_ROWS = 1000
_NAMING_CELLS = 1 << 16
_FEW_ROWS = 10
_PAIR = re.compile(
    r"\s*+(?:>?([^\W\d][^:=,;|\t]{0,60}+)[:=]\s*+)?+"
    r'("[^"]*+"|.*?)'
    r"(?:[,;|\t]|(?<=\s)(?=[^\W\d][^\s:=,;|]{0,60}+ ?[:=])|$)"
)
"""A space parts two pairs only before the next name, since a label may hold one."""
_NO_DECIMAL_COMMAS = re.compile(r"\d\.\d|,[^\d\s]|,\d+,")
_LINE_PROTOCOL = re.compile(r"\w\S*+ \w++=\S.* \d{10,19}\s*$")


def keyed_records(rows: Iterator[KeyedRow], name: str, notes: Notes) -> Records:
    """The columns are the names of the first rows, less those of stray and torn lines."""
    first, cell_count = [], 0
    for row in rows:
        first.append(row)
        cell_count += len(row[1] or ())
        if len(first) >= _NAMING_ROWS or (cell_count > _NAMING_CELLS and len(first) > _FEW_ROWS):
            break
    names = _names([row for _, row in first if row and any(map(is_number, row.values()))], name)
    known = set(names)
    yield 0, names
    for line, cells in chain(first, rows):
        if cells is None:
            yield line, ["?"] * len(names)
        elif known.isdisjoint(cells):
            notes.count(Blemish.OTHER_FORM, line)
        else:
            if new := [key for key in cells if key not in known]:
                notes.count(Blemish.NEW_NAME, line, example=new[0], count=len(new))
            yield line, [cells.get(key, "") for key in names]


def _names(rows: list[dict[str, str]], file: str) -> list[str]:
    forms = Counter(map(tuple, rows))
    usual = max(forms, key=lambda form: forms[form] * len(form), default=())
    if (
        len(usual) == 1
        and sum(len(form) == 1 and 5 * n > forms[usual] for form, n in forms.items()) > 1
    ):
        raise InputError(
            f"each line of {file} holds one reading, under several names; "
            "print the readings of one moment on one line"
        )
    usual = next((form for form in forms if set(form) == set(usual)), usual)
    counts = Counter(key for row in rows if not row.keys().isdisjoint(usual) for key in row)
    least = 1 if len(rows) < _FEW_ROWS else 2
    return [key for key in dict.fromkeys([*usual, *counts]) if counts[key] >= least]


def are_pairs(sample: list[str], name: str) -> bool:
    """Whether the lines have more numbers with a name than without."""
    late = [line for line in sample[len(sample) // 2 :] if ":" in line or "=" in line]
    if 4 * len(late) <= len(sample) // 2:
        return False
    if 2 * sum(bool(_LINE_PROTOCOL.match(line[:2000])) for line in late) > len(late):
        raise InputError(f"{name} is in InfluxDB's line protocol; export it as CSV")
    named = bare = 0
    for line in sample[len(sample) // 2 :]:
        for key, value in _pairs(line).items():
            count = len(re.findall(r"(?:^|[\s,])[+-]?\d", value))
            if are_positional([key]) or ":" in value:
                bare += count
            else:
                named += bool(count)
    return named > bare


def pair_rows(lines: Iterable[str]) -> Iterator[KeyedRow]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield number, _pairs(line)


def _pairs(line: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    line = re.sub(" +", " ", line.strip())
    if not _NO_DECIMAL_COMMAS.search(line):
        line = re.sub(r"(?<=\d),(?=\d)", "\0", line)
    for place, (name, value) in enumerate(_PAIR.findall(line)):
        if value := value.strip().strip('"').replace("\0", ","):
            key = name.strip() or positional_name(place)
            pairs[f"{key} {place + 1}" if key in pairs else key] = value
    return pairs
