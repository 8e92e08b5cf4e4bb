"""Tables from arrays that are already in memory."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgefed_common.data.names import (
    class_name,
    fold,
    natural_order,
    positional_name,
    tidy,
    usual_spellings,
)
from edgefed_common.data.table import Table


def table_from_arrays(
    x: Any, y: Any, features: Sequence[str] | None = None, name: str = "arrays"
) -> Table:
    if features is None and hasattr(x, "columns"):
        features = [str(column) for column in x.columns]
    x = np.asarray(x)
    names = [class_name(tidy(str(label))) for label in np.asarray(y).tolist()]
    classes = sorted(usual_spellings(Counter(names)).values(), key=natural_order)
    places = {fold(text): index for index, text in enumerate(classes)}
    return Table(
        name,
        tuple(features or map(positional_name, range(x.shape[-1]))),
        tuple(classes),
        x,
        np.array([places[fold(text)] for text in names], np.int32),
        np.arange(len(x), dtype=np.int32),
    )
