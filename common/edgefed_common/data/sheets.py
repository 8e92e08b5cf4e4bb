"""Reading files of named columns, one or several, as one table."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from edgefed_common.data.batches import Batch, Outline, Reading
from edgefed_common.data.cells import is_missing, is_number, numbers
from edgefed_common.data.classes import ClassIndex
from edgefed_common.data.extracts import Extract
from edgefed_common.data.formats import records
from edgefed_common.data.header import Header, find_header, sample_of
from edgefed_common.data.limits import MAX_COLUMNS
from edgefed_common.data.names import are_positional, class_name, fold, tidy
from edgefed_common.data.notes import Kind, Notes
from edgefed_common.data.options import DataOptions
from edgefed_common.data.roles import Column, Roles, prediction_roles, training_roles
from edgefed_common.data.text import Record
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema
from edgefed_common.wording import quoted

_BATCH_CELLS = 1 << 14
_POOLED_ROWS = 2000


@dataclass(frozen=True)
class Request:
    """What to read, and what for."""

    name: str
    options: DataOptions
    schema: Schema | None = None
    group_by: str | None = None
    living: bool = False
    """Whether the files are logs, which may be torn or half written."""


@dataclass(frozen=True)
class _Sheet:
    extract: Extract
    header: Header
    sample: list[list[str]]


def read_sheets(extracts: Sequence[Extract], request: Request, notes: Notes) -> Reading:
    name, schema = request.name, request.schema
    sheets = _sheets(extracts, request, notes)
    columns = _columns(sheets, name)
    if schema:
        roles = prediction_roles(columns, name, schema)
    else:
        roles = training_roles(columns, name, request.options, request.group_by, notes)
    index = ClassIndex(roles.label or "", name, notes)

    def batches() -> Iterator[Batch]:
        for sheet in sheets:
            notes.file = sheet.extract.path.name if len(extracts) > 1 else ""
            yield from _Converter(sheet, roles, index, notes).batches(request.living)

    features = schema.features if schema else tuple(roles.features)
    outline = Outline(
        name,
        features,
        (len(features),),
        roles.label,
        timed=bool(roles.times),
        label_named=bool(roles.label and not are_positional([roles.label])),
        label_given=bool(request.options.label),
    )
    return Reading(outline, batches(), index.finish, notes)


def _sheets(extracts: Sequence[Extract], request: Request, notes: Notes) -> list[_Sheet]:
    sheets = []
    met = Notes()  # The conversion meets these lines again, and counts them then.
    for extract in extracts:
        try:
            with closing(records(extract, met, request.living)) as found:
                header, rows = find_header(sample_of(found), extract.path.name, request.options)
        except InputError as error:
            if not request.living or len(extracts) == 1:
                raise
            notes.say(f"passed over a file: {error}")
            continue
        if header.doubt:
            notes.say(header.doubt)
        if rows:
            sheets.append(_Sheet(extract, header, rows[: max(2, _POOLED_ROWS // len(extracts))]))
        elif len(extracts) > 1 and extract.size_bytes:
            notes.say(f"passed over {extract.path.name}: it has no rows of numbers")
    if not sheets:
        causes = "".join(f"; {text}" for text in notes.warnings()[:2]) + met.passed_over()
        empty = not any(extract.size_bytes for extract in extracts)
        raise InputError(
            f"{request.name} {'is empty' if empty else 'has no rows of plain numbers'}{causes}"
        )
    return _with_inherited_names(sheets)


def _with_inherited_names(sheets: list[_Sheet]) -> list[_Sheet]:
    """After a rotation, a logger may carry on in a new file without a new header."""
    known = {len(s.header.names): s.header.names for s in reversed(sheets) if s.header.named}
    result = []
    for sheet in sheets:
        names = sheet.header.names
        if sheet.header.named:
            known[len(names)] = names
        inherited = replace(sheet.header, names=known.get(len(names), names))
        result.append(replace(sheet, header=inherited))
    return result


def _columns(sheets: list[_Sheet], name: str) -> list[Column]:
    found: dict[str, list[tuple[_Sheet, int]]] = {}
    for sheet in sheets:
        for place, column in enumerate(sheet.header.names):
            found.setdefault(fold(column), []).append((sheet, place))
    if len(found) > MAX_COLUMNS:
        raise InputError(f"{name} has {len(found):,} columns, and the limit is {MAX_COLUMNS:,}")
    columns = []
    for places in found.values():
        sheet, place = places[0]
        cells = [row[at] for holder, at in places for row in holder.sample]
        first = not any(cell.strip() for row in sheet.sample for cell in row[:place])
        everywhere = len(places) >= len(sheets)
        columns.append(
            Column(sheet.header.names[place], cells, sheet.header.mark, first, everywhere)
        )
    return columns


class _Converter:
    """Turns one file's records into batches."""

    def __init__(self, sheet: _Sheet, roles: Roles, index: ClassIndex, notes: Notes) -> None:
        self._extract, self._header = sheet.extract, sheet.header
        self._roles, self._index, self._notes = roles, index, notes
        places = {fold(name): place for place, name in enumerate(sheet.header.names)}
        wanted = filter(None, (*roles.features, roles.label, roles.group, *roles.times))
        self._places = {name: places[fold(name)] for name in wanted if fold(name) in places}
        self._features = [self._places[name] for name in roles.features if name in self._places]
        self._folded_names = list(map(fold, sheet.header.names))
        self._rows = 0

    def batches(self, living: bool) -> Iterator[Batch]:
        file, roles = self._extract.path.name, self._roles
        absent = [name for name in (roles.label, roles.group) if name and name not in self._places]
        if absent or not self._features:
            lacks = quoted(absent or roles.features)
            if not living:
                raise InputError(f"{file} lacks {lacks}, which the other files have")
            self._notes.say(f"passed over {file}: it lacks {lacks}")
            return
        with closing(records(self._extract, self._notes, living)) as found:
            whole = self._whole_rows(found)
            while chunk := list(islice(whole, max(16, _BATCH_CELLS // len(self._header.names)))):
                yield self._convert(chunk)

    def _whole_rows(self, found: Iterator[Record]) -> Iterator[Record]:
        header, notes = self._header, self._notes
        width, probe = len(header.names), self._features[0]
        above = max(header.skipped, default=0)
        if header.skipped:
            notes.count(Kind.TITLE, header.skipped[0], count=len(header.skipped))
        begun = False
        for line, cells in found:
            if line <= above or line == header.line:
                continue
            # Nearly every row passes this test, which is cheaper than the full one.
            cell = cells[probe] if len(cells) == width else ""
            plain = cell[-1:].isdigit() and cell[0] in "-+.0123456789"
            if (plain and cell != header.names[probe]) or self._is_row(line, cells, begun):
                begun = True
                yield line, cells if len(cells) == width else (cells + [""] * width)[:width]

    def _is_row(self, line: int, cells: list[str], begun: bool) -> bool:
        names, predicting = self._header.names, self._roles.label is None
        filled = [cell for cell in cells if cell.strip()]
        if not filled:
            return False
        features = [cells[place] for place in self._features if place < len(cells)]
        if len(cells) >= len(names) and self._is_header(line, cells):
            self._notes.count(Kind.NO_NUMBERS, line)
            return False
        # Each row needs its prediction, even one with nothing readable. Units come first.
        owed = predicting and len(cells) == len(names) and (begun or all(map(is_missing, features)))
        if not owed and not any(map(is_number, features)):
            self._notes.count(Kind.NO_NUMBERS, line)
            return False
        too_many = any(map(str.strip, cells[len(names) :]))
        if too_many and predicting:
            raise InputError(
                f"line {line} of {self._extract.path.name} has {len(cells)} cells, "
                f"but the table has {len(names)} columns"
            )
        if too_many or (len(cells) <= max(self._places.values()) and not predicting):
            self._notes.count(Kind.RAGGED, line)
            return False
        return True

    def _is_header(self, line: int, cells: list[str]) -> bool:
        names = self._folded_names
        if not self._header.named or fold(tidy(cells[self._features[-1]])) not in names:
            return False
        given = [fold(tidy(cell)) for cell in cells[: len(names)]]
        if given != names and set(given) == set(names):
            raise InputError(
                f"line {line} of {self._extract.path.name} is a header with the columns in another "
                "order; move the lines from there on into a file of their own"
            )
        return given == names

    def _convert(self, chunk: list[Record]) -> Batch:
        roles = self._roles
        ordinals = np.arange(self._rows, self._rows + len(chunk), dtype=np.int32)
        self._rows += len(chunk)
        y = np.full(len(chunk), -1, np.int32)
        if roles.label:
            place = self._places[roles.label]
            y = self._index.numbers([row[place] for _, row in chunk], [line for line, _ in chunk])
            if not (labelled := y >= 0).all():
                chunk = [record for record, keep in zip(chunk, labelled, strict=True) if keep]
                y, ordinals = y[labelled], ordinals[labelled]
        x = np.full((len(chunk), len(roles.features)), np.nan)
        if not chunk:
            return Batch(x, y, ordinals)
        lines, rows = zip(*chunk, strict=True)
        by_place = list(zip(*rows, strict=True))
        columns = {name: by_place[place] for name, place in self._places.items()}
        for feature, name in enumerate(roles.features):
            if name in columns:
                x[:, feature] = numbers(columns[name], self._header.mark, lines, name, self._notes)
            else:
                self._notes.count(Kind.MISSING, lines[0], name, count=len(lines))
        groups = timestamps = None
        if roles.group:
            groups = np.array([fold(class_name(tidy(cell))) for cell in columns[roles.group]])
        if roles.times:
            parts = [columns.get(name, [""] * len(lines)) for name in roles.times]
            timestamps = np.array(list(map(" ".join, zip(*parts, strict=True))), dtype=object)
        return Batch(x, y, ordinals, groups, timestamps)
