"""Values that mean "no reading", such as -999.

A table keeps them as they were written, and only says which they are. The fleet decides which
count, and a row's values, which hold it out or not, are the same before and after one is found.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.options import DataOptions
from edgefed_common.data.remarks import Remark, remark_of
from edgefed_common.data.table import Table, fit_columns
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema
from edgefed_common.wording import listed, plural

USUAL_MARKERS = (
    *(-99.0, -99.9, -999.0, -999.9, -999.99, -9999.0, -9999.9, -99999.0),
    *(999.0, 999.9, 9999.0, 9999.9, 99999.0),
    *(-127.0, -200.0, -32768.0, 32767.0, 65535.0),
)
"""docs/data.md has the same list."""

_EXTREMES = 8
"""So many of a column's least and greatest values are kept, to see past a few wild cells."""
_CELLS_A_STRAY = 50
_MARKERS_A_STRAY = 10
_NAMED_COLUMNS = 20
_MISSING = 'counts as "no reading"'

Counts = NDArray[np.int64]
"""Cells, by value and then by column."""


def with_markers(table: Table, options: DataOptions) -> Table:
    """The table, knowing the markers that it was told, and the usual ones that it has."""
    if table.task == "regression":
        target = with_markers(table.of_target(), options)
        (own,) = target.markers or [()]
        table = replace(table, target_markers=own, remarks=(*target.remarks, *table.remarks))
    told = options.markers
    searching = options.finds_markers and not table.sound  # A loud sound clips at 32767.
    usual = [v for v in USUAL_MARKERS if searching and np.float32(v) not in told]
    if table.vocabulary or not (values := [*told, *usual]):
        return table
    counts = _count(table, values)
    marks = _standing_apart(table, values, counts)
    marks[: len(told)] = True
    markers = tuple(
        tuple(v for v, mark in zip(values, own, strict=True) if mark) for own in marks.T
    )
    found = f"stands far apart, so it {_MISSING} (--missing none turns that off)"
    remarks = [
        *_remarks(table, told, counts[: len(told)], f"{_MISSING}, as --missing says"),
        *_remarks(table, usual, (counts * marks)[len(told) :], found),
    ]
    return replace(
        table, markers=markers if marks.any() else (), remarks=(*remarks, *table.remarks)
    )


def remarks_on_markers(table: Table, schema: Schema) -> list[Remark]:
    """Where the rows that a model is to classify have its markers."""
    values = sorted({value for own in schema.markers for value in own})
    if not values:
        return []
    marks = np.zeros((len(values), len(table.features)), np.bool_)
    columns = fit_columns(table.features, table.shape, schema)
    for column, own in zip(columns, schema.markers, strict=True):
        marks[:, column] = [value in own for value in values]
    return [*_remarks(table, values, _count(table, values) * marks, f"{_MISSING} for this model")]


def marker_text(value: float) -> str:
    return repr(value).removesuffix(".0")


def _remarks(
    table: Table, values: Sequence[float], counts: Counts, verdict: str
) -> Iterator[Remark]:
    for value, own in zip(values, counts, strict=True):
        places = [f"{table.features[n]!r} ({plural(own[n], 'cell')})" for n in np.flatnonzero(own)]
        if places:
            columns = f"column{'s' * (len(places) > 1)} {listed(places, _NAMED_COLUMNS)}"
            yield remark_of(f"{marker_text(value)} {verdict}, in {columns}")


def _cells(table: Table) -> Iterator[Floats]:
    """Each channel of a window or an image is one column."""
    categorical = [name in table.categories for name in table.features]
    for part in table.parts():
        x = table.values(part).reshape(-1, len(table.features))
        x[:, categorical] = np.nan
        yield x


def _count(table: Table, values: Sequence[float]) -> Counts:
    counts = np.zeros((len(values), len(table.features)), np.int64)
    wanted = np.array(values, np.float32)
    for x in _cells(table):
        within = (wanted >= np.fmin.reduce(x, None)) & (wanted <= np.fmax.reduce(x, None))
        for index in np.flatnonzero(within):
            if (equal := x == wanted[index]).any():
                counts[index] += equal.sum(axis=0)
    return counts


def _standing_apart(table: Table, values: Sequence[float], counts: Counts) -> NDArray[np.bool_]:
    """Which values are far from all others of their column, by value and then by column."""
    marks = np.zeros(counts.shape, np.bool_)
    present, columns = np.flatnonzero(counts.any(axis=1)), np.flatnonzero(counts.any(axis=0))
    if not len(columns):
        return marks
    candidates = np.array(values, np.float32)[present]
    least = np.full((2, _EXTREMES, len(columns)), np.nan, np.float32)
    others = np.zeros(len(columns), np.int64)
    multiples = counts[present][:, columns] > 0
    for cells in _cells(table):
        x = cells[:, columns]
        x[np.isin(x, candidates)] = np.nan
        others += (~np.isnan(x)).sum(axis=0)
        least = np.partition(np.concatenate([least, [x, -x]], axis=1), _EXTREMES - 1, axis=1)
        least = least[:, :_EXTREMES]
        for own, value in zip(multiples, candidates, strict=True):
            with np.errstate(invalid="ignore"):  # --missing may name 0.
                own[own] = ~(x[:, own] % abs(value) > 0).any(axis=0)
    least.sort(axis=1)
    for row, n in zip(*np.nonzero(counts[present][:, columns]), strict=True):
        place, value = (present[row], columns[n]), float(candidates[row])
        lows, highs = least[0, :, n].tolist(), (-least[1, :, n]).tolist()
        # A setting of -200, 0 or 200 has nothing between its steps, and nor has 0 or 65535.
        is_step = multiples[row, n] and (value > 0 or lows[0] or highs[0])
        marks[place] = not others[n] or (
            not is_step and _is_far(value, counts[place], lows, highs, others[n])
        )
    return marks


def _is_far(value: float, count: int, lows: list[float], highs: list[float], others: int) -> bool:
    """`lows` and `highs` are the column's other values, from each end inwards."""
    strays = min(others // _CELLS_A_STRAY, _EXTREMES - 1)
    near = min(strays, count // _MARKERS_A_STRAY)  # A few cells beside a few like it are a tail.
    if value < lows[near]:
        gap, span = lows[near] - value, highs[strays] - lows[near]
    else:
        gap, span = value - highs[near], highs[near] - lows[strays]
    # Nothing that is hardly ever negative is measured as -200, however widely it ranges.
    impossible = value < 0 and lows[near] >= value / 10
    return impossible or gap > max(span, abs(value) / 5)
