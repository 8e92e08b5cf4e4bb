"""Rows on their way from a file of any format to memory or to the cache."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.limits import MAX_ROWS
from edgefed_common.data.notes import Notes
from edgefed_common.data.options import DataOptions
from edgefed_common.data.remarks import QuotingError, private
from edgefed_common.data.table import Outline, Table
from edgefed_common.engine import Labels
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema

_ENOUGH_ROWS = 20


@dataclass(frozen=True)
class ReadSpec:
    """What to read, and what for."""

    name: str
    options: DataOptions
    schema: Schema | None = None
    """The model that is to classify the rows, which then need no labels."""
    group_by: str | None = None


@dataclass(frozen=True)
class RowBatch:
    x: NDArray[Any]
    y: Labels
    ordinals: NDArray[np.int32]
    places: NDArray[np.int16]
    groups: NDArray[Any] | None = None
    timestamps: NDArray[Any] | None = None


@dataclass(frozen=True)
class Reading:
    outline: Outline
    source: Iterator[RowBatch]
    classes: Callable[[Notes], tuple[str, ...]]
    notes: Notes

    def batches(self) -> Iterator[RowBatch]:
        """Go through the rows, once, and check them as a whole."""
        name, features = self.outline.name, self.outline.features
        rows, labelled = 0, False
        low, high = np.full((2, len(features)), np.nan)
        for batch in self.source:
            rows += len(batch.y)
            if rows > MAX_ROWS:
                raise InputError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit")
            if len(batch.y):
                labelled = batch.y[0] >= 0
                if batch.x.ndim == 2:
                    low = np.fmin(low, np.fmin.reduce(batch.x))
                    high = np.fmax(high, np.fmax.reduce(batch.x))
                yield batch
        if not rows:
            raise QuotingError(f"{name} has no rows to use" + self.notes.passed_over())
        if labelled and rows >= _ENOUGH_ROWS and not self.outline.vocabulary:
            self._note_constants(low, high)

    def _note_constants(self, low: NDArray[Any], high: NDArray[Any]) -> None:
        constant = np.flatnonzero(low == high)
        names = [repr(self.outline.features[column]) for column in constant[:20]]
        if len(constant) == 1:
            value = private(f": always {low[constant[0]]:g}")
            self.notes.say(f"column {names[0]} is constant" + value)
        elif names:
            self.notes.say(f"{len(constant):,} columns are constant: {', '.join(names)}")

    def finished(self) -> Outline:
        classes = self.classes(self.notes)
        return replace(self.outline, classes=classes, remarks=self.notes.remarks())


def in_memory(reading: Reading, max_rows: int | None = None) -> Table:
    most = max_rows or MAX_ROWS
    batches: deque[RowBatch] = deque()
    rows = kept = 0
    for batch in reading.batches():
        batches.append(batch)
        rows += len(batch.y)
        kept += len(batch.y)
        while kept - len(batches[0].y) >= most:
            kept -= len(batches.popleft().y)
    if rows > most:
        reading.notes.say(f"kept the newest {most:,} of {rows:,} rows, as --max-rows says")

    def joined(name: str) -> Any:
        parts = [getattr(batch, name) for batch in batches]
        return None if parts[0] is None else np.concatenate(parts)[-most:]

    arrays = {field.name: joined(field.name) for field in fields(RowBatch)}
    positions = np.arange(len(arrays["y"]), dtype=np.int32)
    return Table(**vars(reading.finished()), **arrays, positions=positions)
