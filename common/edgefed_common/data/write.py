"""Writing a table so that reading the file gives the same table."""

import csv
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.names import csv_cell
from edgefed_common.data.table import Table, renumbered


def write_csv(
    table: Table, path: Path, blanked: Sequence[float] = (), numbered_series: bool = False
) -> None:
    """`blanked` are markers that a reader would not know, which become empty cells."""
    categories = [table.categories.get(name) for name in table.features]
    before: dict[str, Callable[[slice], Iterable[Any]]] = {}
    if (moments := table.timestamps) is not None:
        before["timestamp"] = lambda part: map(csv_cell, moments[table.positions[part]])
    if numbered_series and table.steps is not None:
        apart = np.diff(table.positions, prepend=-2) != 1
        before["series"] = np.cumsum(apart | np.isinf(table.steps[table.positions])).__getitem__
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        label = [table.label] * (table.task != "anomaly")
        writer.writerow(map(csv_cell, [*before, *table.features, *label]))
        classes = list(map(csv_cell, table.classes))
        for part in table.parts():
            x = _without(blanked, table.x[table.positions[part]], table).astype(np.float64)
            labels = [[classes[n]] if classes else [] for n in table.y[table.positions[part]]]
            if table.task == "regression":
                labels = [[str(y).removesuffix("nan")] for y in table.target_values(part)]
            firsts = [cells(part) for cells in before.values()]
            for values, own, *first in zip(x.tolist(), labels, *firsts, strict=True):
                writer.writerow([*first, *map(_cell, values, categories), *own])


def _cell(value: float, categories: Sequence[str] | None) -> str:
    if value != value:
        return ""
    return csv_cell(categories[int(value)]) if categories else repr(value).removesuffix(".0")


def _without(markers: Sequence[float], x: NDArray[Any], table: Table) -> NDArray[Any]:
    if not markers or table.vocabulary:
        return x
    marked = np.isin(renumbered(x.astype(np.float32), table.codes()), np.array(markers, "f4"))
    return np.where(marked, np.nan, x)


def write_npz(table: Table, path: Path, blanked: Sequence[float] = ()) -> None:
    x = renumbered(_without(blanked, table.x[table.positions], table), table.codes())
    arrays: dict[str, Any] = {"x": x, "features": np.array(table.features)}
    if table.targets is not None:
        arrays["y"] = table.target_values(slice(None))
    elif table.closed_classes:
        arrays.update(y=table.labels, classes=np.array(table.classes))
    else:
        numbered = all(
            name.isascii() and name.isdecimal() and len(name) < 19 for name in table.classes
        )
        arrays["y"] = np.array(table.classes).astype(np.int64 if numbered else str)[table.labels]
    if table.vocabulary:
        arrays["vocabulary"] = table.vocabulary
    with path.open("wb") as file:
        np.savez(file, **arrays)
