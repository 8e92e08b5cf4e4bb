"""Rows on their way from a file of any format to memory or to the cache."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.inputs import category_key
from edgefed_common.data.limits import MAX_ROWS
from edgefed_common.data.markers import with_markers
from edgefed_common.data.notes import Notes
from edgefed_common.data.options import DataOptions
from edgefed_common.data.remarks import QuotingError, private
from edgefed_common.data.table import Outline, Table
from edgefed_common.engine import Labels
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema
from edgefed_common.task_names import TaskName

_ENOUGH_ROWS = 20


@dataclass(frozen=True)
class ReadSpec:
    """What to read, and what for."""

    name: str
    options: DataOptions
    schema: Schema | None = None
    """The model that is to classify the rows, which then need no labels."""
    group_by: str | None = None
    test_by: str | None = None
    """These two name columns to keep as each row's groups. Each value is a series of its own."""
    task: TaskName = "classification"
    """What the label is read as."""

    def __post_init__(self) -> None:
        if self.options.no_label and self.task != "anomaly" and not self.schema:
            raise InputError(
                f"{self.name} has no label (--no-label), and {self.task} needs one; only "
                "--task anomaly does without"
            )

    @property
    def columns(self) -> tuple[str, ...]:
        """Those that say which series a row is of."""
        return tuple(name for name in (self.options.series, self.group_by, self.test_by) if name)

    @property
    def categorical(self) -> tuple[str, ...]:
        return self.schema.categorical if self.schema else self.options.categorical

    def is_category(self, cell: str) -> bool:
        """Whether the model knows it, in any of its features."""
        known = chain.from_iterable(self.schema.categories if self.schema else ())
        return category_key(cell) in map(category_key, known)


@dataclass(frozen=True)
class RowBatch:
    x: NDArray[Any]
    y: Labels
    ordinals: NDArray[np.int32]
    places: NDArray[np.int16]
    groups: NDArray[Any] | None = None
    timestamps: NDArray[Any] | None = None
    test_groups: NDArray[Any] | None = None
    steps: NDArray[np.float32] | None = None
    file: Path | None = None
    targets: NDArray[np.float32] | None = None


@dataclass(frozen=True)
class Reading:
    outline: Outline
    source: Iterator[RowBatch]
    classes: Callable[[Notes], tuple[str, ...]]
    notes: Notes
    categories: Mapping[str, Callable[[], tuple[str, ...]]] = field(default_factory=dict)
    """Gives each categorical feature's names, once all rows have been read."""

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
            is_text = self.outline.features[constant[0]] in self.categories
            value = private("" if is_text else f": always {low[constant[0]]:g}")
            self.notes.say(f"column {names[0]} is constant" + value)
        elif names:
            self.notes.say(f"{len(constant):,} columns are constant: {', '.join(names)}")

    def finished(self) -> Outline:
        classes = self.classes(self.notes)
        categories = {feature: names() for feature, names in self.categories.items()}
        remarks = self.notes.remarks()
        return replace(self.outline, classes=classes, categories=categories, remarks=remarks)


def in_memory(reading: Reading, spec: ReadSpec) -> Table:
    """A model classifies every row, and has its own markers."""
    most = (not spec.schema and spec.options.max_rows) or MAX_ROWS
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

    arrays = {part.name: joined(part.name) for part in fields(RowBatch) if part.name != "file"}
    positions = np.arange(len(arrays["y"]), dtype=np.int32)
    stops = accumulate((len(batch.y) for batch in batches), initial=len(positions) - kept)
    pairs = zip(batches, islice(stops, 1, None), strict=True)
    files = {batch.file: stop for batch, stop in pairs if batch.file}
    table = Table(**vars(reading.finished()), **arrays, positions=positions, files=files)
    return table if spec.schema else with_markers(table, spec.options)
