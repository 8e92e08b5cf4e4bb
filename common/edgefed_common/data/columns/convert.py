"""From a sheet's cells to rows of numbers and their classes."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.blocks import Stretches
from edgefed_common.data.cells import numbers, texts_of, values_of
from edgefed_common.data.columns.categories import CategoryIndex
from edgefed_common.data.columns.classes import ClassIndex
from edgefed_common.data.columns.clock import Clock
from edgefed_common.data.columns.labels import Label
from edgefed_common.data.columns.roles import Roles
from edgefed_common.data.columns.sheet import Chunk, Sheet
from edgefed_common.data.columns.targets import named_targets, targets_of
from edgefed_common.data.formats.files import DataFile
from edgefed_common.data.names import class_name, fold, tidy
from edgefed_common.data.notes import Blemish
from edgefed_common.data.reading import RowBatch
from edgefed_common.engine import Labels
from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.wording import quoted


def converted(
    sheet: Sheet, roles: Roles, timed: bool, index: ClassIndex, indexes: dict[int, CategoryIndex]
) -> Iterator[RowBatch]:
    label, notes = roles.label, sheet.notes
    needed = [names for names in (label.columns if label else (), *zip(roles.series)) if names]
    if absent := [names for names in (*needed, roles.features) if not sheet.places(names)]:
        if not sheet.growing:
            raise InputError(f"{sheet.name} lacks {quoted(absent[0])}, which the other files have")
        notes.say(f"passed over {sheet.name}: it lacks {quoted(absent[0])}")
        return
    features = sheet.places(roles.features)
    places = features | sheet.places(
        name for names in (*needed, roles.times, roles.clock) for name in names
    )
    rows, stretches, clock = (
        0,
        Stretches(),
        Clock(sheet.header.mark, sheet.spec.options.sample_rate),
    )
    file = sheet.source.path if isinstance(sheet.source, DataFile) else None
    numbers_first = sorted(features, key=roles.categorical.__contains__)
    for chunk in sheet.chunks(
        [features[name] for name in numbers_first], max(places.values()), notes
    ):
        ordinals = np.arange(rows, rows + len(chunk.lines), dtype=np.int32)
        rows += len(ordinals)
        y, targets = np.full(len(ordinals), -1, np.int32), None
        if sheet.spec.task != "classification":
            targets = _targets(chunk, label, sheet)
        elif label and not (kept := (y := _labels(chunk, label, sheet, index)) >= 0).all():
            if not kept.any():
                continue
            chunk, y, ordinals = chunk.only(kept.tolist()), y[kept], ordinals[kept]
        columns = {name: chunk.columns[place] for name, place in places.items()}
        x = np.full((len(y), len(roles.features)), np.nan)
        for n, name in enumerate(roles.features):
            if name in columns and n in indexes:
                x[:, n] = indexes[n].numbers(texts_of(columns[name]), chunk.lines, notes)
            elif name in columns:
                x[:, n] = numbers(columns[name], sheet.header.mark, chunk.lines, name, notes)
            else:
                notes.count(Blemish.MISSING, chunk.lines[0], name, count=len(y))
        keys = {name: _keys(texts_of(columns[name])) for name in roles.series}
        groups, test_groups = (keys.get(name or "") for name in (roles.group, roles.test_group))
        times = {name: columns[name] for name in roles.clock if name in columns}
        # A serial monitor's stamps say when lines arrived, which is not when they were sampled.
        steps, timestamps = clock.steps(times, keys, ordinals), None
        if timed:
            parts = [texts_of(columns[name]) for name in roles.times if name in columns]
            parts = parts or [chunk.stamps or [""] * len(y)]
            timestamps = np.array(list(map(" ".join, zip(*parts, strict=True))), dtype=object)
        blocks = stretches.places(ordinals, y)
        yield RowBatch(
            x, y, ordinals, blocks, groups, timestamps, test_groups, steps, file, targets
        )


def _keys(cells: Sequence[str]) -> NDArray[np.str_]:
    known = {cell: fold(class_name(tidy(cell))) for cell in set(cells)}
    return np.array([known[cell] for cell in cells])


def _targets(chunk: Chunk, label: Label | None, sheet: Sheet) -> Floats:
    task, lines = sheet.spec.task, chunk.lines
    if not (label and label.columns):
        return named_targets(sheet.label, task, lines, sheet.notes)
    cells = chunk.columns[sheet.places(label.columns)[label.name]]
    return targets_of(cells, sheet.header.mark, task, lines, label.name, sheet.notes)


def _labels(chunk: Chunk, label: Label, sheet: Sheet, index: ClassIndex) -> Labels:
    """Each row's class, or -1 for a row that has none."""
    if sheet.label:
        return index.all_of(sheet.label, chunk.lines, sheet.notes)
    places = sheet.places(label.columns)
    if not label.classes:
        return index.numbers(texts_of(chunk.columns[places[label.name]]), chunk.lines, sheet.notes)
    values = np.zeros((len(label.columns), len(chunk.lines)))
    for n, name in enumerate(label.columns):
        if name in places:
            values[n] = np.nan_to_num(values_of(chunk.columns[places[name]], sheet.header.mark))
    single = (np.count_nonzero(values, axis=0) == 1) & (values.sum(axis=0) == 1)
    lines, y = np.array(chunk.lines), np.full(len(single), -1, np.int32)
    if not single.all():
        sheet.notes.count(Blemish.SEVERAL_LABELS, lines[~single][0], count=int((~single).sum()))
    for name, column in zip(label.classes, values, strict=True):
        if (own := single & (column == 1)).any():
            y[own] = index.all_of(class_name(name), lines[own].tolist(), sheet.notes)
    return y
