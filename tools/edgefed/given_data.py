"""The forms in which the Python API takes rows to train on: arrays, DataFrames, paths and names."""

import os
from typing import Any

import numpy as np
from msgspec.structs import replace

from edgefed import datasets
from edgefed_common.data import DataOptions, Table, table_from_arrays
from edgefed_common.data.read import table_from_frame
from edgefed_common.errors import InputError


def table_to_train_on(data: Any, y: Any, options: DataOptions, use: datasets.Use) -> Table:
    if isinstance(data, str | os.PathLike):
        if y is not None:
            raise InputError("a file holds its own labels: name their column with label=, not y")
        return datasets.load(os.fspath(data), options, *use)
    if not hasattr(data, "to_csv"):
        if y is None and use.task != "anomaly":
            raise InputError("an array needs its labels in y")
        if use.group_by or use.test_by or options.label or options.drop or options.class_source:
            raise InputError("an array has no named columns; pass a DataFrame to name one")
        return table_from_arrays(data, y, options=options, task=use.task)
    if y is not None:
        if np.shape(y) != (len(data),):
            raise InputError(f"y must hold one label for each of the {len(data):,} rows")
        label = "label" if "label" not in data.columns else "label given as y"
        data = data.assign(**{label: np.asarray(y)})
        options = replace(options, label=label)
    return table_from_frame(data, options, **use._asdict())
