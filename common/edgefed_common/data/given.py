"""The forms in which a program gives rows to a model: lists, dicts, arrays, DataFrames, paths."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from edgefed_common.data.cells import Cells, cell_of, numbers
from edgefed_common.data.columns.arrays import table_from_arrays
from edgefed_common.data.columns.categories import CategoryIndex
from edgefed_common.data.columns.sheets import read_columns
from edgefed_common.data.formats.typed import TypedColumns, frame_names
from edgefed_common.data.names import match_columns
from edgefed_common.data.notes import Notes, Reminders
from edgefed_common.data.options import DataOptions
from edgefed_common.data.read import read_table, table_from_frame
from edgefed_common.data.reading import ReadSpec, in_memory
from edgefed_common.data.table import Table
from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema


def table_to_answer(x: Any, schema: Schema, options: DataOptions) -> Table:
    """Many rows at once, through the reader."""
    if isinstance(x, str | os.PathLike):
        return read_table(os.fspath(x), options, schema=schema)
    if hasattr(x, "columns"):
        if schema.front_end or schema.detector:  # Its times and series have a say.
            return table_from_frame(x, options, schema=schema)
        try:
            x = x.iloc[:, match_columns(frame_names(x), schema.features)]
        except InputError as error:
            raise InputError(f"the DataFrame {error}") from None
        if schema.categories or any(dtype.kind not in "biuf" for dtype in x.dtypes):  # As "on" is
            named = x.set_axis(list(schema.features), axis=1)
            return table_from_frame(named, options, schema=schema)
    elif (*np.shape(x)[1:], 1) == schema.shape:
        x = np.expand_dims(x, -1)
    if np.shape(x)[1:] != schema.shape:
        raise InputError(f"x has shape {np.shape(x)}, and the model takes rows of {schema.shape}")
    if schema.categories:
        cells: list[Cells] = [list(map(cell_of, column)) for column in zip(*x, strict=True)]
        columns = TypedColumns(list(schema.features), lambda: iter([cells]))
        spec = ReadSpec("x", options, schema)
        return in_memory(read_columns(columns, spec), spec)
    as_they_are = DataOptions(missing=("none",))
    return table_from_arrays(x, np.zeros(len(x), np.int32), schema.features, "x", as_they_are)


def values_of_rows(rows: Any, schema: Schema, reminders: Reminders) -> Floats:
    """A few rows, or one, without the reader's search for a header, which takes a millisecond.

    A row is a dict by the features' names, or its values in their order.
    """
    if isinstance(rows, Mapping):
        rows = [rows]
    if not isinstance(rows, np.ndarray):
        try:
            rows = [_in_order(row, schema) if isinstance(row, Mapping) else row for row in rows]
        except TypeError:
            raise InputError(f"rows must be a list of rows, and not {rows!r:.40}") from None
    try:
        cells = np.asarray(rows, object if schema.categories else None)
    except ValueError:
        raise InputError(f"the rows differ in length; each needs {schema.shape}") from None
    if cells.dtype.kind not in "biuf":
        cells = np.asarray(rows, object)
    shapes = (schema.shape, schema.shape[:-1]) if schema.shape[-1] == 1 else (schema.shape,)
    if cells.shape != (0,) and cells.shape[1:] not in shapes and cells.shape not in shapes:
        raise InputError(f"x has shape {cells.shape}, and the model takes rows of {schema.shape}")
    notes, values = Notes(unit="row"), _numbers(cells.reshape(-1, len(schema.features)))
    if values is None:
        values = _read(cells.reshape(-1, len(schema.features)).T, schema, notes)
    for remark in notes.remarks():
        reminders.say(f"note: {remark.full}")
    if schema.vocabulary and not ((values >= 0) & (values < schema.vocabulary)).all():
        raise InputError(f"x has tokens outside 0 to {schema.vocabulary - 1}")
    return values.reshape(-1, *schema.shape)


def _in_order(row: Mapping[str, Any], schema: Schema) -> list[Any]:
    if all(name in row for name in schema.features):
        return [row[name] for name in schema.features]
    values = list(row.values())
    try:
        return [values[n] for n in match_columns(list(map(str, row)), schema.features)]
    except InputError as error:
        raise InputError(f"a row {error}") from None


def _numbers(cells: Any) -> Floats | None:
    """None if some cell needs a closer look."""
    if cells.dtype.kind == "O":
        return None
    with np.errstate(over="ignore"):
        values: Floats = cells.astype(np.float32)
    return values if np.isfinite(values).all() else None


def _read(columns: Any, schema: Schema, notes: Notes) -> Floats:
    values = np.empty((len(columns[0]), len(columns)), np.float32)
    lines = range(1, len(values) + 1)
    for n, (name, column) in enumerate(zip(schema.features, columns, strict=True)):
        cells = list(map(cell_of, column))
        if name in schema.categorical:
            index = CategoryIndex(name, "x", schema.categories[n])
            values[:, n] = index.numbers(cells, lines, notes)
        else:
            values[:, n] = numbers(cells, ".", lines, name, notes)
    return values
