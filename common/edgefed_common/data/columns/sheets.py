"""Reading files of named columns, one or several, as one table."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from edgefed_common.data.blocks import Stretches
from edgefed_common.data.cells import is_missing, is_number, numbers
from edgefed_common.data.columns.classes import ClassIndex
from edgefed_common.data.columns.header import Header, find_header, sample_of
from edgefed_common.data.columns.roles import Column, Roles, prediction_roles, training_roles
from edgefed_common.data.formats.files import DataFile
from edgefed_common.data.formats.records import notes_on, records
from edgefed_common.data.formats.text import Record
from edgefed_common.data.limits import MAX_COLUMNS
from edgefed_common.data.names import are_positional, class_name, fold, tidy
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.data.reading import Reading, ReadSpec, RowBatch
from edgefed_common.data.remarks import QuotingError, remark_of
from edgefed_common.data.table import Outline
from edgefed_common.errors import InputError
from edgefed_common.wording import quoted

_BATCH_CELLS = 1 << 14
_POOLED_ROWS = 2000


@dataclass(frozen=True)
class _Sheet:
    file: DataFile
    header: Header
    sample: list[list[str]]


def read_sheets(files: Sequence[DataFile], spec: ReadSpec, notes: Notes) -> Reading:
    name, schema = spec.name, spec.schema
    sheets = _sheets(files, spec, notes)
    columns = _columns(sheets, name)
    if schema:
        roles = prediction_roles(columns, name, schema)
    else:
        roles = training_roles(columns, name, spec.options, spec.group_by, notes)
    index = ClassIndex(roles.label or "", name)

    def batches() -> Iterator[RowBatch]:
        for sheet in sheets:
            own = notes_on(sheet.file, notes, len(files))
            yield from _Converter(sheet, roles, index, own).batches()

    features = schema.features if schema else tuple(roles.features)
    outline = Outline(
        name,
        features,
        (len(features),),
        label=roles.label or "label",
        timed=bool(roles.times),
        label_named=bool(roles.label and not are_positional([roles.label])),
        label_given=bool(spec.options.label),
    )
    return Reading(outline, batches(), index.finish, notes)


def _sheets(files: Sequence[DataFile], spec: ReadSpec, notes: Notes) -> list[_Sheet]:
    sheets = []
    met = Notes()  # The conversion meets these lines again, and counts them then.
    for file in files:
        try:
            with closing(records(file, met)) as found:
                header, rows = find_header(sample_of(found), file.path.name, spec.options)
        except InputError as error:
            if not file.growing or len(files) == 1:
                raise
            notes.say("passed over a file: " + remark_of(error))
            continue
        if header.doubt:
            notes.say(header.doubt)
        if rows:
            sheets.append(_Sheet(file, header, rows[: max(2, _POOLED_ROWS // len(files))]))
        elif len(files) > 1 and file.size_bytes:
            notes.say(f"passed over {file.path.name}: it has no rows of numbers")
    if not sheets:
        causes = notes.first(2) + met.passed_over()
        empty = not any(file.size_bytes for file in files)
        raise QuotingError(
            f"{spec.name} {'is empty' if empty else 'has no rows of plain numbers'}" + causes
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
        self._file, self._header = sheet.file, sheet.header
        self._roles, self._index, self._notes = roles, index, notes
        places = {fold(name): place for place, name in enumerate(sheet.header.names)}
        wanted = filter(None, (*roles.features, roles.label, roles.group, *roles.times))
        self._places = {name: places[fold(name)] for name in wanted if fold(name) in places}
        self._features = [self._places[name] for name in roles.features if name in self._places]
        self._folded_names = list(map(fold, sheet.header.names))
        self._rows = 0
        self._stretches = Stretches()

    def batches(self) -> Iterator[RowBatch]:
        name, roles = self._file.path.name, self._roles
        absent = [name for name in (roles.label, roles.group) if name and name not in self._places]
        if absent or not self._features:
            lacks = quoted(absent or roles.features)
            if not self._file.growing:
                raise InputError(f"{name} lacks {lacks}, which the other files have")
            self._notes.say(f"passed over {name}: it lacks {lacks}")
            return
        with closing(records(self._file, self._notes)) as found:
            whole = self._whole_rows(found)
            while chunk := list(islice(whole, max(16, _BATCH_CELLS // len(self._header.names)))):
                yield self._convert(chunk)

    def _whole_rows(self, found: Iterator[Record]) -> Iterator[Record]:
        header, notes = self._header, self._notes
        width, probe = len(header.names), self._features[0]
        above = max(header.skipped, default=0)
        if header.skipped:
            notes.count(Blemish.TITLE, header.skipped[0], count=len(header.skipped))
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
            self._notes.count(Blemish.NO_NUMBERS, line)
            return False
        # Each row needs its prediction, even one with nothing readable. Units come first.
        owed = predicting and len(cells) == len(names) and (begun or all(map(is_missing, features)))
        if not owed and not any(map(is_number, features)):
            self._notes.count(Blemish.NO_NUMBERS, line)
            return False
        too_many = any(map(str.strip, cells[len(names) :]))
        if too_many and predicting:
            raise InputError(
                f"line {line} of {self._file.path.name} has {len(cells)} cells, "
                f"but the table has {len(names)} columns"
            )
        if too_many or (len(cells) <= max(self._places.values()) and not predicting):
            self._notes.count(Blemish.RAGGED, line)
            return False
        return True

    def _is_header(self, line: int, cells: list[str]) -> bool:
        names = self._folded_names
        if not self._header.named or fold(tidy(cells[self._features[-1]])) not in names:
            return False
        given = [fold(tidy(cell)) for cell in cells[: len(names)]]
        if given != names and set(given) == set(names):
            raise InputError(
                f"line {line} of {self._file.path.name} is a header with the columns in another "
                "order; move the lines from there on into a file of their own"
            )
        return given == names

    def _convert(self, chunk: list[Record]) -> RowBatch:
        roles = self._roles
        ordinals = np.arange(self._rows, self._rows + len(chunk), dtype=np.int32)
        self._rows += len(chunk)
        y = np.full(len(chunk), -1, np.int32)
        if roles.label:
            place, lines = self._places[roles.label], tuple(line for line, _ in chunk)
            y = self._index.numbers([row[place] for _, row in chunk], lines, self._notes)
            if not (labelled := y >= 0).all():
                chunk = [record for record, keep in zip(chunk, labelled, strict=True) if keep]
                y, ordinals = y[labelled], ordinals[labelled]
        x = np.full((len(chunk), len(roles.features)), np.nan)
        places = self._stretches.places(ordinals, y)
        if not chunk:
            return RowBatch(x, y, ordinals, places)
        lines, rows = zip(*chunk, strict=True)
        by_place = list(zip(*rows, strict=True))
        columns = {name: by_place[place] for name, place in self._places.items()}
        for feature, name in enumerate(roles.features):
            if name in columns:
                x[:, feature] = numbers(columns[name], self._header.mark, lines, name, self._notes)
            else:
                self._notes.count(Blemish.MISSING, lines[0], name, count=len(lines))
        groups = timestamps = None
        if roles.group:
            groups = np.array([fold(class_name(tidy(cell))) for cell in columns[roles.group]])
        if roles.times:
            parts = [columns.get(name, [""] * len(lines)) for name in roles.times]
            timestamps = np.array(list(map(" ".join, zip(*parts, strict=True))), dtype=object)
        return RowBatch(x, y, ordinals, places, groups, timestamps)
