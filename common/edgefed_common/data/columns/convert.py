"""From a sheet's cells to rows of numbers and their classes."""

from collections.abc import Iterator

import numpy as np

from edgefed_common.data.blocks import Stretches
from edgefed_common.data.cells import numbers, texts_of, values_of
from edgefed_common.data.columns.categories import CategoryIndex
from edgefed_common.data.columns.classes import ClassIndex
from edgefed_common.data.columns.labels import Label
from edgefed_common.data.columns.roles import Roles
from edgefed_common.data.columns.sheet import Chunk, Sheet
from edgefed_common.data.names import class_name, fold, tidy
from edgefed_common.data.notes import Blemish
from edgefed_common.data.reading import RowBatch
from edgefed_common.engine import Labels
from edgefed_common.errors import InputError
from edgefed_common.wording import quoted


def converted(
    sheet: Sheet, roles: Roles, timed: bool, index: ClassIndex, indexes: dict[int, CategoryIndex]
) -> Iterator[RowBatch]:
    label, notes = roles.label, sheet.notes
    needed = [names for names in (label and label.columns, roles.group and [roles.group]) if names]
    if absent := [names for names in (*needed, roles.features) if not sheet.places(names)]:
        if not sheet.growing:
            raise InputError(f"{sheet.name} lacks {quoted(absent[0])}, which the other files have")
        notes.say(f"passed over {sheet.name}: it lacks {quoted(absent[0])}")
        return
    features = sheet.places(roles.features)
    places = features | sheet.places(name for names in (*needed, roles.times) for name in names)
    rows, stretches = 0, Stretches()
    numbers_first = sorted(features, key=roles.categorical.__contains__)
    for chunk in sheet.chunks(
        [features[name] for name in numbers_first], max(places.values()), notes
    ):
        ordinals = np.arange(rows, rows + len(chunk.lines), dtype=np.int32)
        rows += len(ordinals)
        y = _labels(chunk, label, sheet, index) if label else np.full(len(ordinals), -1, np.int32)
        if label and not (kept := y >= 0).all():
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
        groups = timestamps = None
        if roles.group:
            groups = np.array([fold(class_name(tidy(c))) for c in texts_of(columns[roles.group])])
        if timed:
            parts = [texts_of(columns[name]) for name in roles.times if name in columns]
            parts = parts or [chunk.stamps or [""] * len(y)]
            timestamps = np.array(list(map(" ".join, zip(*parts, strict=True))), dtype=object)
        yield RowBatch(x, y, ordinals, stretches.places(ordinals, y), groups, timestamps)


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
