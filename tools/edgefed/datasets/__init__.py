"""Data sets by name."""

import os
from dataclasses import replace
from pathlib import Path

from edgefed_common.data import DataOptions, Table, read_table, table_from_arrays
from edgefed_common.data.options import DEFAULT_OPTIONS
from edgefed_common.errors import InputError


class UnavailableError(InputError):
    """A named data set is not on this machine, and cannot be downloaded."""


def load(
    name_or_path: str, options: DataOptions = DEFAULT_OPTIONS, group_by: str | None = None
) -> Table:
    if name_or_path == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return table_from_arrays(digits.data, digits.target, digits.feature_names, "digits")
    if name_or_path == "dry-bean":
        path = Path(os.environ.get("EDGEFED_DATA", "")) / "dry-bean" / "Dry_Bean_Dataset.csv"
        if not path.exists():
            raise UnavailableError("dry-bean is not in EDGEFED_DATA")
        return replace(read_table(path, options, group_by=group_by), name="dry-bean")
    return read_table(name_or_path, options, group_by=group_by)


def default_model(table: Table) -> str:
    if table.vocabulary:
        return "shakespeare-lstm"
    return {1: "bean-cnn", 2: "blond-cnn"}.get(len(table.shape), "femnist-cnn")
