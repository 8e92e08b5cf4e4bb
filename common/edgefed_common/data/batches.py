"""Rows on their way from a file of any format to memory or to the cache."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.limits import MAX_ROWS
from edgefed_common.data.notes import Notes
from edgefed_common.data.table import Table
from edgefed_common.engine import Labels
from edgefed_common.errors import InputError

_ENOUGH_ROWS = 20


class Outline(msgspec.Struct, frozen=True):
    """All that is known of a table but its rows."""

    name: str
    features: tuple[str, ...]
    shape: tuple[int, ...]
    label: str | None
    timed: bool = False
    vocabulary: int = 0
    closed_classes: bool = False
    classes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    label_named: bool = False
    label_given: bool = False


@dataclass(frozen=True)
class Batch:
    x: NDArray[Any]
    y: Labels
    ordinals: NDArray[np.int32]
    groups: NDArray[Any] | None = None
    timestamps: NDArray[Any] | None = None


@dataclass(frozen=True)
class Reading:
    outline: Outline
    source: Iterator[Batch]
    classes: Callable[[], tuple[str, ...]]
    notes: Notes

    def batches(self) -> Iterator[Batch]:
        """Go through the rows, once, and check them as a whole."""
        name, features = self.outline.name, self.outline.features
        rows = 0
        low, high = np.full((2, len(features)), np.nan)
        for batch in self.source:
            rows += len(batch.y)
            if rows > MAX_ROWS:
                raise InputError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit")
            if len(batch.y):
                if batch.x.ndim == 2:
                    low = np.fmin(low, np.fmin.reduce(batch.x))
                    high = np.fmax(high, np.fmax.reduce(batch.x))
                yield batch
        if not rows:
            raise InputError(f"{name} has no rows to use{self.notes.passed_over()}")
        if self.outline.label and rows >= _ENOUGH_ROWS and not self.outline.vocabulary:
            self._note_constants(low, high)

    def _note_constants(self, low: NDArray[Any], high: NDArray[Any]) -> None:
        constant = np.flatnonzero(low == high)
        names = [repr(self.outline.features[column]) for column in constant[:20]]
        if len(constant) == 1:
            self.notes.say(f"column {names[0]} is constant: always {low[constant[0]]:g}")
        elif names:
            self.notes.say(f"{len(constant):,} columns are constant: {', '.join(names)}")

    def finished(self) -> Outline:
        classes = self.classes()
        return msgspec.structs.replace(
            self.outline, classes=classes, warnings=self.notes.warnings()
        )


def table_of(outline: Outline, x: NDArray[Any], y: Labels, ordinals: NDArray[np.int32]) -> Table:
    return Table(
        name=outline.name,
        features=outline.features,
        classes=outline.classes,
        x=x,
        y=y,
        positions=np.arange(len(y), dtype=np.int32),
        warnings=outline.warnings,
        label=outline.label or "label",
        label_named=outline.label_named,
        label_given=outline.label_given,
        ordinals=ordinals,
        timed=outline.timed,
        vocabulary=outline.vocabulary,
        closed_classes=outline.closed_classes,
    )


def in_memory(reading: Reading, max_rows: int | None = None) -> Table:
    most = max_rows or MAX_ROWS
    batches: deque[Batch] = deque()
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

    table = table_of(reading.finished(), joined("x"), joined("y"), joined("ordinals"))
    return replace(table, groups=joined("groups"), timestamps=joined("timestamps"))
