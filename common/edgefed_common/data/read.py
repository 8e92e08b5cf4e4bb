"""Reading a file of rows."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np

from edgefed_common.data.arrays import table_from_arrays
from edgefed_common.data.options import DEFAULT_OPTIONS, DataOptions
from edgefed_common.data.table import Table
from edgefed_common.errors import InputError, suggestion
from edgefed_common.schema import Schema


def read_table(
    path: Path | str,
    options: DataOptions = DEFAULT_OPTIONS,
    *,
    schema: Schema | None = None,
    group_by: str | None = None,
    cache: Path | None = None,
) -> Table:
    path = Path(path)
    if not path.is_file():
        raise InputError(f"no file {path}")
    header, *rows = filter(None, csv.reader(path.read_text("utf-8-sig").splitlines()))
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    label = options.label or header[-1]
    if label not in columns:
        raise InputError(f"no column {label!r} in {path.name}{suggestion(label, header)}")
    aside = (label, group_by, *options.drop)
    features = schema.features if schema else [name for name in header if name not in aside]
    x = np.array([columns[name] for name in features], np.float64).T.copy()
    table = table_from_arrays(x, [0] * len(x) if schema else columns[label], features, path.name)
    return replace(table, groups=np.array(columns[group_by])) if group_by else table
