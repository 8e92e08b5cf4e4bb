"""What a model takes and gives: the one reading of the data that a whole fleet shares."""

import msgspec


class Schema(msgspec.Struct, frozen=True):
    """The model's input is `(x - mean) / scale`, and a missing cell counts as the mean.

    `features`, `mean` and `scale` run along the last axis of `shape`: a table's columns, or the
    channels of a window or an image.
    """

    features: tuple[str, ...]
    classes: tuple[str, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    shape: tuple[int, ...]
    """One row's shape: `(len(features),)` for a table."""
    vocabulary: int = 0
    """Above 0, rows are token numbers below it, and are not scaled."""
