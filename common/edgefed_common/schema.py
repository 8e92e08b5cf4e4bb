"""What a model takes and gives: the one reading of the data that a whole fleet shares."""

import msgspec

from edgefed_common.front_end.spec import FrontEnd
from edgefed_common.task_names import TaskName

NEWEST_FORMAT = 2
"""Of the files that hold a schema: see `Schema.file_format`."""


class Target(msgspec.Struct, frozen=True):
    """The quantity that a model predicts. It is `output * scale + mean`."""

    name: str
    mean: float
    scale: float
    """It is 0 until the fleet has agreed on it."""


class Detector(msgspec.Struct, frozen=True):
    """What a fleet's anomaly model says of each device's baseline. See tasks/baseline.py."""

    false_alarms: float
    span: int
    """So many rows are averaged."""
    own_drift: bool = True
    """Whether a device may find that more inputs drift than the fleet did."""
    drifting: tuple[bool, ...] = ()
    """The inputs that are judged by their change from row to row, and not by their level."""
    floors: tuple[tuple[float, ...], tuple[float, ...]] = ((), ())
    """The least deviation of each input's level, and of its change."""


class Schema(msgspec.Struct, frozen=True):
    """A measurement's input is `(x - mean) / scale`, and a missing cell counts as the mean.

    `features`, `mean` and `scale` run along the last axis of `shape`: a table's columns, or the
    channels of a window or an image. So do `markers` to `ranges`, unless they are empty.
    """

    features: tuple[str, ...]
    classes: tuple[str, ...]
    mean: tuple[float, ...]
    scale: tuple[float, ...]
    shape: tuple[int, ...]
    """One row's shape as it is read: `(len(features),)` for a table."""
    vocabulary: int = 0
    """Above 0, rows are token numbers below it, and are not scaled."""
    markers: tuple[tuple[float, ...], ...] = ()
    """The values that mean "no reading". They are compared as float32."""
    categories: tuple[tuple[str, ...], ...] = ()
    """A feature that has some gives an input for each: 1 for the row's own, and else 0."""
    shares: tuple[tuple[float, ...], ...] = ()
    """Each category's share of the training rows, which is the mean of its input."""
    ranges: tuple[tuple[float, float], ...] = ()
    """The least and the greatest raw value that is not suspect. Release 0.1.0 stored none."""
    front_end: FrontEnd | None = None
    """With one, a row is a sample, and the model's input is made from a window of scaled rows."""
    target: Target | None = None
    detector: Detector | None = None
    """A model with one of these two has no classes."""

    def __post_init__(self) -> None:
        lengths = {len(self.markers), len(self.categories), len(self.ranges)}
        lengths -= {0, len(self.features)}
        if lengths or [*map(len, self.categories)] != [*map(len, self.shares)]:
            raise ValueError("its markers, categories, shares and ranges do not fit its features")

    @property
    def file_format(self) -> int:
        """Release 0.1.0 would pass over these fields, and refuses a file of format 2."""
        newer = self.markers, self.categories, self.front_end, self.target, self.detector
        return NEWEST_FORMAT if any(newer) else 1

    @property
    def task(self) -> TaskName:
        return "regression" if self.target else "anomaly" if self.detector else "classification"

    @property
    def categorical(self) -> tuple[str, ...]:
        """The features that have categories."""
        return tuple(f for f, names in zip(self.features, self.categories, strict=False) if names)

    @property
    def sources(self) -> list[int]:
        """For each channel, the feature that it comes from. Each category has a channel."""
        widths = [len(names) or 1 for names in self.categories] or [1] * len(self.features)
        return [feature for feature, width in enumerate(widths) for _ in range(width)]

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape that the model takes: of one row, or of what is made of one window."""
        if self.front_end:
            return self.front_end.input_shape(len(self.sources))
        return (*self.shape[:-1], len(self.sources)) if self.categories else self.shape

    @property
    def input_scaling(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The mean and the scale of each of `sources`."""
        if not self.categories:
            return self.mean, self.scale
        means = (shares or (mean,) for mean, shares in zip(self.mean, self.shares, strict=True))
        return tuple(x for own in means for x in own), tuple(self.scale[n] for n in self.sources)

    @property
    def model_scaling(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The last scaling before the model, along the last axis of `input_shape`."""
        if self.front_end and self.front_end.features != "raw":
            return self.front_end.mean, self.front_end.scale
        return self.input_scaling
