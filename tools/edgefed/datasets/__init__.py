"""Data sets by name, and users' files by path."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from edgefed.datasets import blond, dry_bean, leaf, plaid, shakespeare
from edgefed.datasets.members import Members, UnavailableError
from edgefed_common.data import DataOptions, Table, read_table
from edgefed_common.data.columns.arrays import table_from_members
from edgefed_common.data.names import fold
from edgefed_common.data.options import DEFAULT_OPTIONS
from edgefed_common.data.table import GroupBy
from edgefed_common.errors import InputError, suggestion
from edgefed_common.task_names import TaskName
from edgefed_common.wording import quoted

__all__ = ["NAMES", "UnavailableError", "Use", "default_model", "load"]


def _digits(_: Path) -> Members:
    from sklearn.datasets import load_digits

    digits = load_digits()
    return {"x": digits.data, "y": digits.target, "features": digits.feature_names}


_TABLES = {
    "wisdm": ("WISDM_ar_v1.1_transformed.csv", "class"),
    "room-occupancy": ("Occupancy_Estimation.csv", "Room_Occupancy_Count"),
}
_ARRAYS: dict[str, Callable[[Path], Members]] = {
    "digits": _digits,
    "femnist": leaf.femnist,
    "shakespeare": shakespeare.read_plays,
    "plaid": plaid.read_traces,
    "blond": blond.read_events,
}
NAMES = ("dry-bean", *_TABLES, *_ARRAYS)


class Use(NamedTuple):
    """The last arguments of `load`: what the rows will be divided by, and what they are for."""

    group_by: GroupBy = None
    test_by: GroupBy = None
    task: TaskName = "classification"


def load(
    name_or_path: str,
    options: DataOptions = DEFAULT_OPTIONS,
    group_by: GroupBy = None,
    test_by: GroupBy = None,
    task: TaskName = "classification",
) -> Table:
    """A named data set, or else a file, folder or pattern. Nothing ever stands in for a name."""
    name, path = name_or_path, Path(name_or_path).expanduser()
    use = Use(group_by, test_by, task)
    read = partial(read_table, group_by=group_by, test_by=test_by, task=task)
    if name not in NAMES or path.is_file():
        if shards := leaf.shards_at(path):
            return _table(path.name, leaf.read_shards(shards), options, use)
        if not path.exists() and name.replace("-", "").replace("_", "").isalnum():
            hint = suggestion(name, NAMES) or f"; the data sets are {', '.join(NAMES)}"
            raise InputError(f"no file or data set {name!r}{hint}")
        return read(path, options)

    root = os.environ.get("EDGEFED_DATA")
    folder = Path(root, name).expanduser() if root else None
    if name == "dry-bean":
        return replace(read(dry_bean.find(folder), options), name=name)
    if name != "digits" and not (folder and folder.is_dir()):
        fix = (
            f"put it in {folder}" if folder else f"set EDGEFED_DATA to a folder with {name}/ in it"
        )
        raise UnavailableError(f"the data set {name} is not here; {fix}")
    folder = folder or Path()
    if name in _ARRAYS:
        return _table(name, _ARRAYS[name](folder), options, use)
    file, label = _TABLES[name]
    if not (folder / file).is_file():
        raise UnavailableError(f"the data set {name} needs the file {folder / file}")
    labelled = msgspec.structs.replace(options, label=options.label or label, no_label=False)
    return replace(read(folder / file, labelled), name=name)


def default_model(table: Table) -> str:
    if table.vocabulary:
        return "shakespeare-lstm"
    return {1: "bean-cnn", 2: "blond-cnn"}.get(len(table.shape), "femnist-cnn")


def _table(name: str, members: Members, options: DataOptions, use: Use) -> Table:
    if options.label or options.drop or options.class_source:
        raise InputError(
            f"{name} is a set of arrays, so it takes no --label, --label-from or --drop"
        )
    groups = sorted(members.keys() - {"x", "y", "features", "classes", "vocabulary"})
    group_by, test_by = (fold(by) if isinstance(by, str) else None for by in use[:2])
    for given, key in zip(use[:2], (group_by, test_by), strict=True):
        if key and key not in groups:
            hint = f"; it can be divided by {quoted(groups)}" if groups else ""
            raise InputError(f"no column {given!r} in {name}{hint}")
    every_row = msgspec.structs.replace(options, max_rows=None)
    table = table_from_members(name, members, group_by, every_row, use.task, test_by)
    if options.max_rows is None or options.max_rows >= len(table):
        return table
    # These rows have no order in time, and the last ones would all be one writer's or play's.
    return table.subset(np.linspace(0, len(table) - 1, options.max_rows).round().astype(np.int64))
