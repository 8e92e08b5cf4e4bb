"""The forms in which the Python API takes rows: arrays, DataFrames, paths and names."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec.structs import replace

from edgefed import datasets
from edgefed_common.data import DataOptions, Table, read_table, table_from_arrays
from edgefed_common.data.cells import Cells, cell_of
from edgefed_common.data.columns.sheets import read_columns
from edgefed_common.data.formats.typed import TypedColumns, frame_names
from edgefed_common.data.names import match_columns
from edgefed_common.data.read import table_from_frame
from edgefed_common.data.reading import ReadSpec, in_memory
from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.prediction import inputs_of
from edgefed_common.schema import Schema


def table_to_train_on(data: Any, y: Any, options: DataOptions, group_by: str | None) -> Table:
    if isinstance(data, str | os.PathLike):
        if y is not None:
            raise InputError("a file holds its own labels: name their column with label=, not y")
        return datasets.load(os.fspath(data), options, group_by)
    if not hasattr(data, "to_csv"):
        if y is None:
            raise InputError("an array needs its labels in y")
        if group_by or options.label or options.drop or options.class_source:
            raise InputError("an array has no named columns; pass a DataFrame to name one")
        return table_from_arrays(data, y, options=options)
    if y is not None:
        if np.shape(y) != (len(data),):
            raise InputError(f"y must hold one label for each of the {len(data):,} rows")
        label = "label" if "label" not in data.columns else "label given as y"
        data = data.assign(**{label: np.asarray(y)})
        options = replace(options, label=label)
    return table_from_frame(data, options, group_by=group_by)


def rows_to_classify(x: Any, schema: Schema, options: DataOptions) -> Iterator[Floats]:
    return inputs_of(_table_to_classify(x, schema, options), schema, options)


def _table_to_classify(x: Any, schema: Schema, options: DataOptions) -> Table:
    if isinstance(x, str | os.PathLike):
        return read_table(os.fspath(x), options, schema=schema)
    if hasattr(x, "columns"):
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
