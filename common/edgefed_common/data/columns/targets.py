"""Labels that are no classes: a quantity to predict, or a flag that says which rows are faulty."""

from collections.abc import Sequence

import numpy as np

from edgefed_common.data.cells import NO_LABEL, Cells, texts_of, values_of
from edgefed_common.data.limits import MAX_VALUE
from edgefed_common.data.names import fold
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.layout import Floats
from edgefed_common.task_names import TaskName

NORMAL_WORDS = ("normal", "ok", "good", "healthy", "benign", "nominal")


def targets_of(
    cells: Cells, mark: str, task: TaskName, lines: Sequence[int], column: str, notes: Notes
) -> Floats:
    """NaN for a row without a label. A fault is 1, and a normal row 0."""
    values = values_of(cells, mark)
    lacking = np.flatnonzero(~(np.abs(values) <= MAX_VALUE))
    if task == "anomaly":
        texts = texts_of(cells)
        values = np.sign(np.abs(values))
        values[lacking] = [_flag(texts[row]) for row in lacking.tolist()]
    elif len(lacking):
        values = np.where(np.abs(values) <= MAX_VALUE, values, np.nan)
        notes.count(Blemish.NO_QUANTITY, lines[lacking[0]], column, count=len(lacking))
    return values.astype(np.float32)


def named_targets(name: str | None, task: TaskName, lines: Sequence[int], notes: Notes) -> Floats:
    """For rows whose label, if they have one, is in the name of their file or folder."""
    if name is None:
        return np.full(len(lines), np.nan, np.float32)
    return targets_of([name], ".", task, lines, "label", notes).repeat(len(lines))


def _flag(word: str) -> float:
    key = fold(word.strip())
    return np.nan if key in NO_LABEL else float(key not in NORMAL_WORDS)
