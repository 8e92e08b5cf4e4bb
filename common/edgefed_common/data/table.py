"""Rows as they were read, and the same rows as a model takes them."""

import hashlib
import logging
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefed_common.data.cells import values_of
from edgefed_common.data.inputs import InputEncoder, Markers, category_numbers
from edgefed_common.data.limits import MAX_VALUE
from edgefed_common.data.names import fold, match_columns, natural_order, short_names
from edgefed_common.data.remarks import Remark, remark_of
from edgefed_common.data.series import Runs, find_runs, window_ends
from edgefed_common.engine import Labels, Positions, ResidentRows, Rows, Targets
from edgefed_common.errors import InputError
from edgefed_common.front_end.spec import Windowing
from edgefed_common.layout import Floats, Mask
from edgefed_common.schema import Schema
from edgefed_common.task_names import TaskName
from edgefed_common.wording import plural, quoted

log = logging.getLogger(__name__)

_CHUNK_VALUES = 1 << 17
_RESIDENT_VALUES = 1 << 20
"""Rows with no more values than this are scaled once and kept in memory."""


@dataclass(frozen=True, eq=False)
class Outline:
    """All that is known of a table but its rows."""

    name: str
    features: tuple[str, ...]
    shape: tuple[int, ...]
    """One row's shape."""
    classes: tuple[str, ...] = ()
    remarks: tuple[Remark, ...] = ()
    label: str = "label"
    label_named: bool = False
    """Whether `label` is a column's name in the data, and not one that stands in for it."""
    label_given: bool = False
    timed: bool = False
    vocabulary: int = 0
    closed_classes: bool = False
    """Whether a model gets an output for each of `classes`, even one that no row has."""
    markers: tuple[tuple[float, ...], ...] = ()
    """Each feature's values that mean "no reading" here, unless no feature has any."""
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each categorical feature, the names that its numbers stand for."""
    sound: bool = False
    """Whether the rows are the samples of WAV files."""
    task: TaskName = "classification"
    """What the label was read as. The other tasks have `Table.targets` in place of classes."""
    target_markers: tuple[float, ...] = ()


class Origin(Enum):
    """Rows can be grouped by where they come from, as they can by a column."""

    FILE = "file"
    FOLDER = "folder"


GroupBy = str | Origin | None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Table(Outline):
    """Some of the rows of arrays that may be mapped from a file, and are shared among subsets."""

    x: NDArray[Any]
    """NaN marks a missing cell. Markers stay as they are."""
    y: Labels
    """Indices into `classes`, or -1 for a row that was read without a label."""
    positions: NDArray[np.int32]
    """Which rows of the arrays this table has, oldest first."""
    ordinals: NDArray[np.int32] | None = None
    """Each row's place in its own file, which appending and rotation do not change."""
    places: NDArray[np.int16] | None = None
    """Each row's place among the blocks of its own file, whose first rows the table may lack."""
    groups: NDArray[np.str_] | None = None
    timestamps: NDArray[Any] | None = None
    """As the file wrote them. A table in the cache has none."""
    test_groups: NDArray[np.str_] | None = None
    targets: Floats | None = None
    """A quantity, or 1 for a faulty row and 0 for a normal one. NaN where a row has no label."""
    steps: Floats | None = None
    """The seconds since the row before, as series.py explains."""
    files: Mapping[Path, int] = field(default_factory=dict)
    """Where each file's rows end in the arrays. A table in the cache has none."""
    window: int = 0
    """Above 0, each of the table's rows stands for the window of so many that ends with it."""
    sample_rate: float = 0.0
    """That of the windows, if it is known."""

    def __len__(self) -> int:
        return len(self.positions)

    def __repr__(self) -> str:
        return f"<Table {self.name}: {len(self)} rows of shape {self.shape}>"

    @property
    def warnings(self) -> tuple[str, ...]:
        """For the user of this machine: they may quote cells."""
        return tuple(remark.full for remark in self.remarks)

    def log_quotes(self) -> None:
        """Show the warnings that a survey of these rows gives only in part."""
        for remark in self.remarks:
            if remark.full != remark.unquoted:
                log.warning("note: %s", remark.full)

    @property
    def labels(self) -> Labels:
        return self.y[self.positions]

    @cached_property
    def class_counts(self) -> dict[str, int]:
        counts = np.zeros(len(self.classes) + 1, np.int64)
        for part in self.parts():
            counts += np.bincount(self.y[self.positions[part]] + 1, minlength=len(counts))
        pairs = sorted(
            zip(self.classes, counts[1:].tolist(), strict=True),
            key=lambda pair: natural_order(pair[0]),
        )
        return {name: count for name, count in pairs if count or self.closed_classes}

    def subset(self, positions: ArrayLike) -> "Table":
        """These rows, as if they were a file of their own. A boolean mask selects rows too."""
        chosen = np.asarray(positions)
        kept = self.positions[chosen] if chosen.size else self.positions[:0]
        return replace(self, positions=kept, ordinals=None, places=None)

    def parts(self, shape: tuple[int, ...] = ()) -> Iterator[slice]:
        """Slices of the rows, each small enough to hold in memory, in this shape too."""
        size = self.rows_a_part(shape)
        for start in range(0, len(self), size):
            yield slice(start, min(start + size, len(self)))

    def rows_a_part(self, shape: tuple[int, ...]) -> int:
        values = max(math.prod(self.shape) * max(self.window, 1), math.prod(shape))
        return max(1, _CHUNK_VALUES // values)

    def values(self, rows: slice | Positions) -> Floats:
        """A copy of these rows or windows, unscaled. A short sound has silence before it."""
        places: NDArray[Any] = self.positions[rows]
        if self.window:  # The cache's arrays are a ring.
            places = (places[:, None] + np.arange(1 - self.window, 1, dtype=np.int32)) % len(self.x)
        x: Floats = self.x[places].astype(np.float32, copy=False)
        if self.window and self.sound and self.steps is not None:
            files_begun = np.cumsum(np.isinf(self.steps[places]), axis=1)
            x[files_begun < files_begun[:, -1:]] = 0
        return x

    def target_values(self, rows: slice | Positions) -> Floats:
        assert self.targets is not None
        values = self.targets[self.positions[rows]]
        return Markers([self.target_markers]).blank(values[:, None])[:, 0]

    def of_target(self) -> "Table":
        """The quantity, as a table of one feature."""
        assert self.targets is not None
        markers = (self.target_markers,) * bool(self.target_markers)
        outline = Outline(self.name, (self.label,), (1,), markers=markers)
        return Table(**vars(outline), x=self.targets[:, None], y=self.y, positions=self.positions)

    def has_target(self) -> Mask:
        """Which rows can be learnt from or scored. Only a quantity can be lacking by now."""
        if self.task != "regression":
            return np.broadcast_to(True, len(self))
        parts = (~np.isnan(self.target_values(part)) for part in self.parts())
        return np.concatenate([np.zeros(0, np.bool_), *parts])

    def runs(self, window: int, sample_rate: float = 0.0) -> Runs:
        if len(self.shape) > 1 or self.vocabulary or self.steps is None:
            raise InputError(
                f"--window cuts rows of samples, and those of {self.name} have shape {self.shape} "
                "or are tokens; leave it out"
            )
        shortest = 2 if self.sound else window
        return find_runs(self.steps, self.y, self.positions, shortest, self.sound, sample_rate)

    def windows(self, runs: Runs, windowing: Windowing) -> "Table":
        """Those that lie within these runs. A sound that is shorter than a window gives one."""
        ends = window_ends(runs, windowing, self.has_target())
        if self.sound and self.steps is not None:
            begins_a_file = np.isinf(self.steps[self.positions[runs.starts]])
            short = runs.stops[begins_a_file & (runs.lengths < windowing.window)] - 1
            ends = np.union1d(ends, short[self.has_target()[short]])
        remarks = (*self.remarks, *map(remark_of, runs.passed_over()))
        cut = replace(self.subset(ends), window=windowing.window, sample_rate=runs.sample_rate)
        return replace(cut, remarks=remarks)

    def examples(self, schema: Schema) -> "Table":
        """What a model learns from or is scored on: windows, or the rows that have a target."""
        front_end = schema.front_end
        if front_end and not self.window:
            runs = self.runs(front_end.window, front_end.sample_rate)
            for text in runs.passed_over():
                log.warning("%s: %s", self.name, text)
            return self.windows(runs, front_end)
        return self if (kept := self.has_target()).all() else self.subset(kept)

    def grouped(self, by: GroupBy, testing: bool = False) -> tuple[list[str], NDArray[np.intp]]:
        """The groups' names in their natural order, and each row's place among them."""
        if isinstance(by, Origin):
            if not self.files:
                raise InputError(f"{self.name} is not read from files, so it has no {by.value}s")
            paths = [path.parent if by is Origin.FOLDER else path for path in self.files]
            numbers = np.searchsorted([*self.files.values()], self.positions, "right")
            values, own = np.array(short_names(paths)), numbers
        elif (column := self.test_groups if testing else self.groups) is None:
            raise InputError(f"no column {by!r} in {self.name}")
        else:
            values, own = np.unique(column[self.positions], return_inverse=True)
        names = sorted(set(values[np.unique(own)].tolist()), key=natural_order)
        places = {name: place for place, name in enumerate(names)}
        return names, np.array([places.get(value, -1) for value in values.tolist()])[own]

    def codes(self) -> dict[int, NDArray[np.float64]]:
        """By column, what each category reads as without --categorical: a number, or NaN."""
        own = enumerate(self.categories.get(name) for name in self.features)
        return {column: values_of(names, ".") for column, names in own if names}

    def digest(self) -> str:
        """A hash of the names, values and labels, whatever the format that held them."""
        digest = hashlib.sha256(repr((self.features, self.shape, self.vocabulary)).encode())
        digest.update(repr(self.categories).encode() if self.categories else b"")
        names = np.array([*self.classes, ""], dtype=object)
        for part in self.parts():
            digest.update(np.nan_to_num(self.values(part), nan=np.inf).tobytes())
            digest.update("\0".join(names[self.y[self.positions[part]]]).encode())
            if self.targets is not None:
                digest.update(np.nan_to_num(self.target_values(part), nan=np.inf).tobytes())
        return digest.hexdigest()

    def rows(self, schema: Schema) -> Rows:
        return scaled_rows(self.examples(schema), schema, Scaler(self, schema))

    def scaled(self, schema: Schema) -> Iterator[Floats]:
        """Every row as the model takes it, in order, a chunk at a time."""
        scaler = Scaler(self, schema)
        return (scaler(self.values(part)) for part in self.parts(schema.input_shape))


def fit_columns(features: tuple[str, ...], shape: tuple[int, ...], schema: Schema) -> list[int]:
    """Where the schema's features are. An error's text follows the name of the data."""
    if shape[:-1] != schema.shape[:-1]:
        raise InputError(f"has rows of shape {shape}, but the model takes {schema.shape}")
    if len(shape) > 1 and shape == schema.shape and set(features) != set(schema.features):
        return list(range(len(features)))  # Channels rarely have names.
    return match_columns(features, schema.features)


def other_kind(
    features: Sequence[str], categorical: Container[str], schema: Schema, columns: list[int]
) -> str | None:
    """Which of the schema's features is numbers on one side and categories on the other."""
    theirs = set(schema.categorical)
    for name, column in zip(schema.features, columns, strict=True):
        if name in theirs and features[column] not in categorical:
            return f"has numbers in {name!r}, where the model takes categories; add --categorical"
        if name not in theirs and features[column] in categorical:
            return f"has --categorical for {name!r}, where the model takes numbers"
    return None


class Scaler:
    """Turns a table's values into a model's input."""

    def __init__(self, table: Table, schema: Schema) -> None:
        try:
            self.columns = fit_columns(table.features, table.shape, schema)
        except InputError as error:
            raise InputError(f"{table.name} {error}") from None
        if reason := other_kind(table.features, table.categories, schema, self.columns):
            raise InputError(f"{table.name} {reason}")
        self._name = table.name
        self._in_order = self.columns == list(range(len(table.features)))
        self._vocabulary = schema.vocabulary
        self._encode = InputEncoder(schema)
        self._renumbering = {
            place: category_numbers(table.categories[table.features[self.columns[place]]], names)
            for place, names in enumerate(schema.categories)
            if names
        }

    def __call__(self, values: Floats) -> Floats:
        x = self.arranged(values)
        return x if self._vocabulary else self._encode(x)

    def arranged(self, values: Floats) -> Floats:
        """In the schema's order and with its numbers for categories, but not yet scaled."""
        x = values if self._in_order else np.take(values, self.columns, axis=-1)
        if self._vocabulary:
            if not ((x >= 0) & (x < self._vocabulary)).all():
                raise InputError(f"{self._name} has tokens outside 0 to {self._vocabulary - 1}")
            return x
        return renumbered(x, self._renumbering)


def renumbered(x: Floats, numbers: Mapping[int, NDArray[Any]]) -> Floats:
    """In each of these columns, category n becomes number n of that column's array."""
    for column, new in numbers.items():
        old = np.nan_to_num(x[..., column], nan=-1).astype(np.intp)
        x[..., column] = np.append(new, np.nan)[old]
    return x


def scaled_rows(table: Table, schema: Schema, scaler: Scaler) -> Rows:
    if table.task != schema.task:
        raise InputError(
            f"{table.name} was read for {table.task}, and the model is for {schema.task}"
        )
    table, targets = (
        _with_classes(table, schema) if schema.classes else _with_targets(table, schema)
    )
    rows = _MappedRows(table, scaler, targets, table.rows_a_part(schema.input_shape))
    if len(table) * math.prod(schema.input_shape) > _RESIDENT_VALUES:
        return rows
    return ResidentRows(*rows.take(np.arange(len(table))))


_TargetsOf = Callable[[Positions], Targets]


def _with_classes(table: Table, schema: Schema) -> tuple[Table, _TargetsOf]:
    """Without the rows of other classes."""
    places = {fold(name): index for index, name in enumerate(schema.classes)}
    # The extra last entry is where the label -1 points.
    indices = np.array([*(places.get(fold(name), -1) for name in table.classes), -1], np.int32)
    counts = table.class_counts
    unknown = [name for name, count in counts.items() if count and fold(name) not in places]
    if unknown:
        count = plural(sum(counts[name] for name in unknown), "row")
        log.warning(
            "%s: passed over %s of classes that the model lacks: %s",
            *(table.name, count, quoted(unknown)),
        )
    if unknown or sum(counts.values()) < len(table):
        table = table.subset(indices[table.labels] >= 0)
    return table, lambda rows: indices[table.y[table.positions[rows]]]


def _with_targets(table: Table, schema: Schema) -> tuple[Table, _TargetsOf]:
    mean, scale = (schema.target.mean, schema.target.scale) if schema.target else (0, 1)

    def scaled(rows: Positions) -> Targets:
        values = (table.target_values(rows).astype(np.float64) - mean) / scale
        return np.asarray(values.clip(-MAX_VALUE, MAX_VALUE), np.float32)

    return table, scaled


@dataclass(frozen=True, eq=False)
class _MappedRows:
    table: Table
    scaler: Scaler
    targets: _TargetsOf
    part_rows: int
    """A window's samples may take far more memory than its features."""

    def __len__(self) -> int:
        return len(self.table)

    def take(self, positions: Positions) -> tuple[Floats, Targets]:
        parts = np.split(positions, range(self.part_rows, len(positions), self.part_rows))
        x = [self.scaler(self.table.values(part)) for part in parts]
        return np.concatenate(x) if x[1:] else x[0], self.targets(positions)
