"""Writing a table so that reading the file gives the same table."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from edgefed_common.data.names import csv_cell
from edgefed_common.data.table import Table


def write_csv(table: Table, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        time = [] if table.timestamps is None else ["timestamp"]
        writer.writerow(map(csv_cell, [*time, *table.features, table.label]))
        labels = list(map(csv_cell, table.classes))
        for part in table.parts():
            rows = table.positions[part]
            for row, values in zip(rows, table.x[rows].astype(np.float64).tolist(), strict=True):
                moment = [] if table.timestamps is None else [csv_cell(table.timestamps[row])]
                writer.writerow([*moment, *map(_cell, values), labels[table.y[row]]])


def _cell(value: float) -> str:
    return "" if value != value else repr(value).removesuffix(".0")


def write_npz(table: Table, path: Path) -> None:
    arrays: dict[str, Any] = {"x": table.x[table.positions], "features": np.array(table.features)}
    if table.closed_classes:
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
