"""Data sets by name, and users' files by path."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from edgefed.datasets import blond, dry_bean, leaf, plaid, shakespeare
from edgefed.datasets.members import Members, UnavailableError
from edgefed_common.data import DataOptions, Table, read_table
from edgefed_common.data.columns.arrays import table_from_members
from edgefed_common.data.names import fold
from edgefed_common.data.options import DEFAULT_OPTIONS
from edgefed_common.errors import InputError, suggestion
from edgefed_common.wording import quoted

__all__ = ["NAMES", "UnavailableError", "default_model", "load"]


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


def load(
    name_or_path: str, options: DataOptions = DEFAULT_OPTIONS, group_by: str | None = None
) -> Table:
    """A named data set, or else a file, folder or pattern. Nothing ever stands in for a name."""
    name, path = name_or_path, Path(name_or_path).expanduser()
    if name not in NAMES or path.is_file():
        if shards := leaf.shards_at(path):
            return _table(path.name, leaf.read_shards(shards), options, group_by)
        if not path.exists() and name.replace("-", "").replace("_", "").isalnum():
            hint = suggestion(name, NAMES) or f"; the data sets are {', '.join(NAMES)}"
            raise InputError(f"no file or data set {name!r}{hint}")
        return read_table(path, options, group_by=group_by)

    root = os.environ.get("EDGEFED_DATA")
    folder = Path(root, name).expanduser() if root else None
    if name == "dry-bean":
        return replace(read_table(dry_bean.find(folder), options, group_by=group_by), name=name)
    if name != "digits" and not (folder and folder.is_dir()):
        fix = (
            f"put it in {folder}" if folder else f"set EDGEFED_DATA to a folder with {name}/ in it"
        )
        raise UnavailableError(f"the data set {name} is not here; {fix}")
    folder = folder or Path()
    if name in _ARRAYS:
        return _table(name, _ARRAYS[name](folder), options, group_by)
    file, label = _TABLES[name]
    if not (folder / file).is_file():
        raise UnavailableError(f"the data set {name} needs the file {folder / file}")
    labelled = msgspec.structs.replace(options, label=options.label or label)
    return replace(read_table(folder / file, labelled, group_by=group_by), name=name)


def default_model(table: Table) -> str:
    if table.vocabulary:
        return "shakespeare-lstm"
    return {1: "bean-cnn", 2: "blond-cnn"}.get(len(table.shape), "femnist-cnn")


def _table(name: str, members: Members, options: DataOptions, group_by: str | None) -> Table:
    if options.label or options.drop or options.class_source:
        raise InputError(
            f"{name} is a set of arrays, so it takes no --label, --label-from or --drop"
        )
    groups = sorted(members.keys() - {"x", "y", "features", "classes", "vocabulary"})
    if group_by and fold(group_by) not in groups:
        hint = f"; it can be divided by {quoted(groups)}" if groups else ""
        raise InputError(f"no column {group_by!r} in {name}{hint}")
    every_row = msgspec.structs.replace(options, max_rows=None)
    table = table_from_members(name, members, group_by and fold(group_by), every_row)
    if options.max_rows is None or options.max_rows >= len(table):
        return table
    # These rows have no order in time, and the last ones would all be one writer's or play's.
    return table.subset(np.linspace(0, len(table) - 1, options.max_rows).round().astype(np.int64))
