"""Reading files of named columns, one or several, as one table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.cells import values_of
from edgefed_common.data.columns.categories import category_indexes
from edgefed_common.data.columns.classes import ClassIndex
from edgefed_common.data.columns.column import Column
from edgefed_common.data.columns.convert import converted
from edgefed_common.data.columns.roles import prediction_roles, training_roles
from edgefed_common.data.columns.sheet import Sheet, open_sheet, typed_sheet
from edgefed_common.data.formats.files import DataFile
from edgefed_common.data.formats.records import notes_on
from edgefed_common.data.formats.typed import TypedColumns
from edgefed_common.data.limits import MAX_COLUMNS
from edgefed_common.data.names import fold
from edgefed_common.data.notes import Notes
from edgefed_common.data.reading import Reading, ReadSpec
from edgefed_common.data.remarks import QuotingError, remark_of
from edgefed_common.data.table import Outline
from edgefed_common.errors import InputError

_POOLED_ROWS = 2000
_LEAST_ROWS = 5


def read_sheets(files: Sequence[DataFile], spec: ReadSpec, notes: Notes) -> Reading:
    sheets = []
    met = Notes()  # The conversion meets these lines again, and counts them then.
    for file in files:
        try:
            sheet = open_sheet(file, spec, notes_on(file, notes, len(files)), met)
        except InputError as error:
            if not file.growing or len(files) == 1:
                raise
            notes.say("passed over a file: " + remark_of(error))
            continue
        if sheet.sample:
            kept = max(_LEAST_ROWS, _POOLED_ROWS // len(files))
            sheets.append(replace(sheet, sample=sheet.sample[:kept]))
        elif len(files) > 1 and file.size_bytes:
            notes.say(f"passed over {file.path.name}: it has no rows of numbers")
    if not sheets:
        empty = not any(file.size_bytes for file in files)
        what = "is empty" if empty else "has no rows of plain numbers"
        raise QuotingError(f"{spec.name} {what}" + notes.first(2) + met.first(4))
    return _reading(_with_inherited_names(sheets), spec, notes)


def read_columns(columns: TypedColumns, spec: ReadSpec) -> Reading:
    notes = Notes(unit="row")
    sheet = typed_sheet(columns, spec.name, spec, notes)
    if not sheet.sample:
        raise InputError(f"{spec.name} has no rows of plain numbers")
    return _reading([sheet], spec, notes)


def _reading(sheets: list[Sheet], spec: ReadSpec, notes: Notes) -> Reading:
    for doubt in [doubt for sheet in sheets for doubt in sheet.header.doubts][:_LEAST_ROWS]:
        notes.say(doubt)
    columns = _columns(sheets, spec.name)
    if spec.schema:
        roles = prediction_roles(columns, spec, spec.schema)
    else:
        roles = training_roles(columns, spec, partial(_scan, sheets), notes)
    label = roles.label
    index = ClassIndex(label.name if label else "", spec.name)
    features = spec.schema.features if spec.schema else tuple(roles.features)
    outline = Outline(
        spec.name,
        features,
        (len(features),),
        label=label.name if label else "label",
        label_named=bool(label and label.named),
        label_given=bool(spec.options.label or spec.options.class_source),
        task=spec.task,
        timed=bool(roles.times) or any(sheet.stamped for sheet in sheets),
    )
    places = [place for place, name in enumerate(roles.features) if name in roles.categorical]
    indexes, used = category_indexes(features, places, spec), set(roles.features)
    if indexes and not any(c.numeric and c.filled for c in columns if c.name in used):
        sheets = [replace(sheet, all_text=True) for sheet in sheets]
    batches = (b for s in sheets for b in converted(s, roles, outline.timed, index, indexes))
    categories = {own.column: own.names for own in indexes.values()}
    return Reading(outline, batches, index.finish, notes, categories)


def _scan(sheets: list[Sheet], names: Sequence[str]) -> Iterator[NDArray[np.float64]]:
    for sheet in sheets:
        if places := sheet.places(names):
            wanted = list(places.values())
            for chunk in sheet.chunks(wanted, max(wanted), Notes()):
                values = np.zeros((len(chunk.lines), len(names)))
                for n, name in enumerate(names):
                    if name in places:
                        values[:, n] = values_of(chunk.columns[places[name]], sheet.header.mark)
                yield values


def _with_inherited_names(sheets: list[Sheet]) -> list[Sheet]:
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


def _columns(sheets: list[Sheet], name: str) -> list[Column]:
    found: dict[str, list[tuple[Sheet, int]]] = {}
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
        files = [n for n, (holder, _) in enumerate(places) for _ in holder.sample]
        header = sheet.header
        columns.append(Column(header.names[place], cells, files, header.mark, first, everywhere))
    return columns
