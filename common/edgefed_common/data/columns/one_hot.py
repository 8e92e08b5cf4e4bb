"""Columns of 0s and 1s that together are one label, as pandas.get_dummies writes them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.columns.column import Column
from edgefed_common.data.limits import MAX_CLASSES
from edgefed_common.data.names import are_positional

Scan = Callable[[Sequence[str]], Iterator[NDArray[np.float64]]]
"""Goes through all rows of the named columns, for what their first rows cannot settle."""

_MARKS = "_=:. -"
_SLIPS = 0.05
"""The share of a column's 1s that may have another beside them."""


def prefix_of(names: Sequence[str]) -> str:
    """What the names share up to a mark, as `label_` of `label_walk` and `label_sit`."""
    shared = os.path.commonprefix(list(names))  # noqa: RUF071 (They are no paths.)
    prefix = shared[: max(map(shared.rfind, _MARKS)) + 1]
    return "" if are_positional(names) or prefix in names else prefix


def stem_of(names: Sequence[str]) -> str:
    return prefix_of(names).rstrip(_MARKS)


def named_after(stem: str, columns: Iterable[Column]) -> list[Column]:
    starts = tuple(stem.casefold() + mark for mark in _MARKS)
    return [c for c in columns if c.name.casefold().startswith(starts) and c.binary]


def one_hot_groups(columns: Sequence[Column], scan: Scan) -> list[dict[str, int]]:
    """Each group of neighbouring columns of which a row sets one, with each one's count of 1s.

    The first rows only propose a group: in a file sorted by class, they all have one class.
    """
    groups = []
    for binary, neighbours in groupby(columns, lambda column: column.binary):
        run = list(neighbours)[-MAX_CLASSES:]
        if binary and len(run) > 1:
            names = [column.name for column in run]
            same_rows = all(len(column.cells) == len(run[0].cells) for column in run)
            if not same_rows or _groups(names, [np.array([c.numbers for c in run]).T], False):
                groups += _groups(names, scan(names), True)
    return groups


def _groups(
    names: list[str], parts: Iterable[NDArray[np.float64]], every_row: bool
) -> list[dict[str, int]]:
    together, other = np.zeros((len(names), len(names))), np.zeros(len(names))
    rows = 0
    for values in parts:
        ones = (values == 1).astype(np.float64)
        together += ones.T @ ones
        other += (~np.isin(values, (0, 1)) & ~np.isnan(values)).sum(axis=0)
        rows += int((~np.isnan(values)).any(axis=1).sum())
    counts = together.diagonal()
    apart = (together <= _SLIPS * np.minimum.outer(counts, counts)) & (other <= _SLIPS * counts)
    groups: list[dict[str, int]] = []
    end = len(names)
    while end > 1:
        start = end - 1
        while start and apart[start - 1, start:end].all() and apart[end - 1, start - 1]:
            start -= 1
        group = _trimmed({names[n]: int(counts[n]) for n in range(start, end)})
        if _is_group(group, rows) or (len(group) > 1 and not every_row):
            groups.insert(0, group)
            end = start
        else:
            end -= 1
    return groups


def _trimmed(group: dict[str, int]) -> dict[str, int]:
    """A column that is always 0 fits any group, so its name must fit too."""
    used = [name for name, count in group.items() if count]
    for other in group if used else ():
        if (other not in used or len(used) > 1) and (prefix := prefix_of([*used, other])):
            return {name: count for name, count in group.items() if name.startswith(prefix)}
    return group


def _is_group(group: dict[str, int], rows: int) -> bool:
    used, covered = sum(map(bool, group.values())), sum(group.values()) / max(rows, 1)
    if len(group) > 1 and (used > 2 or prefix_of(list(group))):
        return covered > 0.3
    return covered >= 0.9 and (used > 1 or len(group) > 2)
