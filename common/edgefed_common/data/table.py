"""Rows as they were read, and the same rows as a model takes them."""

import hashlib
import logging
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefed_common.data.cells import values_of
from edgefed_common.data.inputs import InputEncoder, category_numbers
from edgefed_common.data.names import fold, match_columns, natural_order
from edgefed_common.data.remarks import Remark
from edgefed_common.engine import Labels, Positions, ResidentRows, Rows
from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema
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
        size = max(1, _CHUNK_VALUES // math.prod(max(self.shape, shape)))
        for start in range(0, len(self), size):
            yield slice(start, min(start + size, len(self)))

    def values(self, rows: slice | Positions) -> Floats:
        """A copy of these rows, unscaled."""
        return self.x[self.positions[rows]].astype(np.float32, copy=False)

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
        return digest.hexdigest()

    def rows(self, schema: Schema) -> Rows:
        return scaled_rows(self, schema, Scaler(self, schema))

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
        x[:, column] = np.append(new, np.nan)[np.nan_to_num(x[:, column], nan=-1).astype(np.intp)]
    return x


def scaled_rows(table: Table, schema: Schema, scaler: Scaler) -> Rows:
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
    rows = _MappedRows(table, scaler, indices)
    if len(table) * math.prod(max(table.shape, schema.input_shape)) > _RESIDENT_VALUES:
        return rows
    return ResidentRows(*rows.take(np.arange(len(table))))


@dataclass(frozen=True, eq=False)
class _MappedRows:
    table: Table
    scaler: Scaler
    indices: Labels

    def __len__(self) -> int:
        return len(self.table)

    def take(self, positions: Positions) -> tuple[Floats, Labels]:
        labels = self.table.y[self.table.positions[positions]]
        return self.scaler(self.table.values(positions)), self.indices[labels]
