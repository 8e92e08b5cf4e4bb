"""Reading arrays as a table: those in memory, and those of .npz files."""

import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.blocks import Stretches
from edgefed_common.data.cells import texts_of
from edgefed_common.data.columns.categories import category_indexes
from edgefed_common.data.columns.classes import ClassIndex
from edgefed_common.data.columns.clock import Clock
from edgefed_common.data.columns.column import Column, find_column
from edgefed_common.data.columns.targets import named_targets, targets_of
from edgefed_common.data.formats import npz
from edgefed_common.data.formats.files import DataFile, decoding
from edgefed_common.data.formats.records import notes_on
from edgefed_common.data.limits import (
    MAX_COLUMNS,
    MAX_ROW_VALUES,
    MAX_ROWS,
    MAX_VALUE,
    MAX_VOCABULARY,
)
from edgefed_common.data.names import is_name, match_columns, positional_name, repeated, tidy
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.data.options import DEFAULT_OPTIONS, DataOptions
from edgefed_common.data.reading import Reading, ReadSpec, RowBatch, in_memory
from edgefed_common.data.remarks import QuantityError, remark_of
from edgefed_common.data.table import Outline, Table
from edgefed_common.errors import InputError, suggestion
from edgefed_common.task_names import TaskName
from edgefed_common.wording import quoted


def table_from_arrays(
    x: Any,
    y: Any,
    features: Sequence[str] | None = None,
    name: str = "arrays",
    options: DataOptions = DEFAULT_OPTIONS,
    task: TaskName = "classification",
) -> Table:
    """`x` is an array or a data frame with a row for each label in `y`."""
    if features is None and hasattr(x, "columns"):
        features = [str(column) for column in x.columns]
    members = {"x": _numeric(x, name), "features": features} | ({} if y is None else {"y": y})
    return table_from_members(name, members, options=options, task=task)


def table_from_members(
    name: str,
    members: Mapping[str, Any],
    group_by: str | None = None,
    options: DataOptions = DEFAULT_OPTIONS,
    task: TaskName = "classification",
    test_by: str | None = None,
) -> Table:
    """The table that an .npz file with these arrays would give."""
    x = members["x"]
    spec = ReadSpec(name, options, group_by=group_by, test_by=test_by, task=task)
    outline = _outline(spec, x.shape, x.dtype, members)
    index, notes = ClassIndex("y", name), Notes(unit="row")
    size = npz.batch_rows(x.shape)
    parts = (x[start : start + size] for start in range(0, len(x), size))
    batches = _batches(outline, len(x), parts, members, spec, index, notes)
    return in_memory(_reading(outline, batches, index, spec, notes), spec)


def read_npz(files: Sequence[DataFile], spec: ReadSpec, notes: Notes) -> Reading:
    labelled = spec.schema is None
    if labelled and (spec.options.drop or spec.options.label not in (None, "y")):
        raise InputError(f"{spec.name} holds the arrays x and y, so takes no --label or --drop")
    index = ClassIndex("y", spec.name)

    def read(file: DataFile) -> Iterator[Any]:
        """Yield the file's outline, and then its batches."""
        path = file.path
        with decoding(path, "npz"), zipfile.ZipFile(path) as archive:
            names = [member.removesuffix(".npy") for member in archive.namelist()]
            own_labels = labelled and file.label is None
            own_labels &= spec.task != "anomaly" or bool(spec.options.label)
            for needed in ("x", own_labels and "y", *spec.columns):
                if needed and needed not in names:
                    hint = suggestion(needed, names) or f"; it has {quoted(names)}"
                    raise InputError(f"no array {needed!r} in {path.name}{hint}")
            wanted = {
                own_labels and "y",
                "features",
                not file.label and "classes",
                "vocabulary",
                *spec.columns,
            }
            members = {name: npz.member(archive, name) for name in names if name in wanted}
            with archive.open("x.npy") as content:
                shape, fortran, dtype = npz.array_header(content, archive, "x")
                if file.label:
                    members["y"] = np.broadcast_to(file.label, shape[:1])
                yield (outline := _outline(spec, shape, dtype, members))
                own = notes_on(file, notes, len(files))
                parts = npz.parts(content, shape, fortran, dtype)
                for batch in _batches(outline, shape[0], parts, members, spec, index, own):
                    yield replace(batch, file=path)

    def batches(outline: Outline) -> Iterator[RowBatch]:
        for file in files:
            found = read(file)
            if vars(next(found)) != vars(outline):
                raise InputError(
                    f"{file.path.name} and {files[0].path.name} differ in their rows' shape "
                    "or their features"
                )
            yield from found

    outline = next(read(files[0]))
    return _reading(outline, batches(outline), index, spec, notes)


def _reading(
    outline: Outline, batches: Iterator[RowBatch], index: ClassIndex, spec: ReadSpec, notes: Notes
) -> Reading:
    """With the codes in each categorical column turned into the numbers of its categories."""
    indexes = category_indexes(outline.features, _categorical_places(outline, spec), spec)

    def numbered(batch: RowBatch) -> RowBatch:
        x, rows = batch.x.astype(np.float64), (batch.ordinals + 1).tolist()
        for place, own in indexes.items():
            x[:, place] = own.numbers(texts_of(batch.x[:, place]), rows, notes)
        return replace(batch, x=x)

    categories = {own.column: own.names for own in indexes.values()}
    source = map(numbered, batches) if indexes else batches
    return Reading(outline, source, index.finish, notes, categories)


def _categorical_places(outline: Outline, spec: ReadSpec) -> list[int]:
    if not spec.categorical:
        return []
    if len(outline.shape) > 1 or outline.vocabulary:
        raise InputError(f"--categorical is for tables, and {spec.name} holds windows or tokens")
    if not spec.schema:
        columns = [Column(name, (), (), ".", False, True) for name in outline.features]
        return [columns.index(find_column(name, columns, spec.name)) for name in spec.categorical]
    try:
        places = match_columns(outline.features, spec.schema.features)
    except InputError as error:
        raise InputError(f"{spec.name} {error}") from None
    return list(compress(places, spec.schema.categories))


def _numeric(x: Any, name: str) -> NDArray[Any]:
    try:
        if hasattr(x, "isna"):  # A data frame's own mark for a missing cell is no number.
            return np.asarray(x.to_numpy(dtype=np.float64, na_value=np.nan))
        array = np.asarray(x)
        return array if array.dtype.kind in "biufc" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"x of {name} must hold numbers only, in rows of one size: {error}"
        ) from None


def _outline(
    spec: ReadSpec, shape: tuple[int, ...], dtype: np.dtype[Any], members: Mapping[str, Any]
) -> Outline:
    name, schema = spec.name, spec.schema
    if dtype.kind not in "biuf" or not 2 <= len(shape) <= 5 or 0 in shape:
        raise InputError(
            f"x of {name} must be numbers, shaped (rows, features), (rows, steps, channels) or "
            f"(rows, height, width, channels), but it is {dtype} of shape {shape}"
        )
    if shape[0] > MAX_ROWS or shape[-1] > MAX_COLUMNS or math.prod(shape[1:]) > MAX_ROW_VALUES:
        raise InputError(
            f"x of {name} has shape {shape}, past the limit of {MAX_ROWS:,} rows, "
            f"{MAX_COLUMNS:,} columns or {MAX_ROW_VALUES:,} values a row"
        )
    given = members.get("features")
    grey = dtype == np.uint8 and len(shape) == 3 and given is None
    if (*shape[1:], 1) == schema.shape if schema else grey:
        shape = (*shape, 1)
    names = map(positional_name, range(shape[-1])) if given is None else _texts(given)
    features = tuple(map(tidy, names))
    if len(features) != shape[-1] or not all(map(is_name, features)) or repeated(features):
        raise InputError(f"{name} needs {shape[-1]} different, short names for its features")
    vocabulary = int(members.get("vocabulary", 0))
    if not 0 <= vocabulary <= MAX_VOCABULARY:
        raise InputError(f"the vocabulary of {name} is outside 0 to {MAX_VOCABULARY:,}")
    closed = "classes" in members
    return Outline(
        name,
        features,
        shape[1:],
        label="y",
        vocabulary=vocabulary,
        closed_classes=closed,
        task=spec.task,
    )


def _texts(values: Any) -> list[str]:
    items = np.asarray(values).ravel().tolist()
    texts = (x.decode(errors="replace") if isinstance(x, bytes) else x for x in items)
    return ["" if text is None else str(text) for text in texts]


def _labels(members: Mapping[str, Any], rows: int, spec: ReadSpec) -> NDArray[Any]:
    y, name = np.asarray(members["y"]), spec.name
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.shape not in ((rows,), (rows, 1)):
        raise InputError(f"{name} has {rows:,} rows in x, but y has shape {y.shape}")
    if spec.task == "classification" and y.dtype.kind == "f" and (y[np.isfinite(y)] % 1).any():
        text = f"y of {name} holds fractions; give each row's class, or use --task regression"
        raise QuantityError(remark_of(text))
    if (
        "classes" in members
        and y.dtype.kind in "iu"
        and not 0 <= y.min() <= y.max() < len(members["classes"])
    ):
        raise InputError(f"y of {name} must hold positions in its array of classes")
    return y.ravel()


def _batches(
    outline: Outline,
    rows: int,
    parts: Iterator[NDArray[Any]],
    members: Mapping[str, Any],
    spec: ReadSpec,
    index: ClassIndex,
    notes: Notes,
) -> Iterator[RowBatch]:
    labels = _labels(members, rows, spec) if "y" in members else None
    classes = _texts(members.get("classes", ()))
    index.declare(classes)
    for name in spec.columns:
        if np.shape(members.get(name, ())) != (rows,):
            raise InputError(f"{outline.name} has no array {name!r} with a value for each row")
    start, stretches, clock = 0, Stretches(), Clock(".", spec.options.sample_rate)
    for x in parts:
        part = slice(start, start + len(x))
        start, lines = part.stop, range(part.start + 1, part.stop + 1)
        ordinals = np.arange(part.start, part.stop, dtype=np.int32)
        y, kept, targets = np.full(len(x), -1, np.int32), np.ones(len(x), np.bool_), None
        if labels is not None:
            numbered = classes and labels.dtype.kind in "iu"
            texts = [classes[n] for n in labels[part]] if numbered else _texts(labels[part])
            if spec.task == "classification":
                kept = (y := index.numbers(texts, lines, notes)) >= 0
            else:
                targets = targets_of(texts, ".", spec.task, lines, "y", notes)
        elif spec.task != "classification":
            targets = named_targets(None, spec.task, lines, notes)
        if not kept.any():
            continue
        keys = {name: np.array(_texts(members[name][part]))[kept] for name in spec.columns}
        x = np.ascontiguousarray(x[kept]).reshape(-1, *outline.shape)
        y, ordinals = y[kept], ordinals[kept]
        yield RowBatch(
            _checked(x, ordinals, outline, notes),
            y,
            ordinals,
            stretches.places(ordinals, y),
            groups=keys.get(spec.group_by or ""),
            test_groups=keys.get(spec.test_by or ""),
            steps=clock.steps({}, keys, ordinals),
            targets=targets,
        )


def _checked(
    x: NDArray[Any], ordinals: NDArray[np.int32], outline: Outline, notes: Notes
) -> NDArray[Any]:
    if outline.vocabulary and not ((x >= 0) & (x < outline.vocabulary)).all():
        raise InputError(f"{outline.name} has tokens outside 0 to {outline.vocabulary - 1}")
    if x.dtype.kind == "f" and (missing := ~(np.abs(x, dtype=np.float64) <= MAX_VALUE)).any():
        x[missing] = np.nan
        counts = missing.reshape(len(x), -1, x.shape[-1]).sum(axis=1)
        for column in np.flatnonzero(counts.any(axis=0)):
            first = int(ordinals[(counts[:, column] > 0).argmax()]) + 1
            notes.count(
                Blemish.MISSING, first, outline.features[column], count=int(counts[:, column].sum())
            )
    return x
