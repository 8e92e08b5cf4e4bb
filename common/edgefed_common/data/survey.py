"""All that the server learns of a device's rows before training."""

import math
import re
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Any

import msgspec
import numpy as np

from edgefed_common.data.cells import NO_LABEL
from edgefed_common.data.inputs import Markers, category_key
from edgefed_common.data.limits import (
    MAX_CATEGORIES,
    MAX_CLASSES,
    MAX_COLUMNS,
    MAX_MARKERS,
    MAX_ROW_VALUES,
    MAX_ROWS,
    MAX_VALUE,
    MAX_VOCABULARY,
)
from edgefed_common.data.names import is_name, repeated
from edgefed_common.data.table import Table

MAX_WARNINGS = 20
MAX_WARNING_CHARACTERS = 500

_NAME = re.compile(r"(?<!\w)('[^']*')(?!\w)")
_PLACE = re.compile(r" \(first at .*")
_COUNT = re.compile(r"\d[\d,]* ((?:missing |text )?(?:row|cell|line|object|value))s?\b")
_WITHHELD = "more warnings, which `edgefed data inspect` lists on the device"


class Survey(msgspec.Struct, frozen=True):
    """Statistics of the training rows alone. Those from `present` on run along `features`."""

    features: tuple[str, ...]
    shape: tuple[int, ...]
    training_rows: int
    held_out_rows: int
    class_counts: dict[str, int]
    present: tuple[float, ...]
    """The share of cells that are not missing."""
    mean: tuple[float, ...]
    variance: tuple[float, ...]
    magnitude: tuple[float, ...]
    """The geometric mean of the cells' sizes, zeros aside. A few wild cells hardly move it."""
    vocabulary: int = 0
    warnings: tuple[str, ...] = ()
    """They quote no cell."""
    label: str | None = None
    """The label column's name. None if no named column holds the labels, or from a 0.1.0 agent."""
    label_given: bool = False
    """Whether the user chose the label with --label. Otherwise the reader did."""
    in_blocks: bool = False
    """The held-out rows are runs of neighbours, and so say less than their number would."""
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """Each feature's range, as `_rounded_ranges` blurs it. A 0.1.0 agent gives none."""
    markers: tuple[tuple[float, ...], ...] = ()
    """Those of each feature that were found or named. The statistics are without them."""
    categories: dict[str, dict[str, int]] = {}
    """The rows of each category, by categorical feature. Such a feature's statistics are 0."""
    sample_rate: float = 0.0
    """In Hz, if windows were asked for and it is known. Rows are then counted in windows."""
    sound: bool = False
    target: "Survey | None" = None
    """For regression: the same statistics of the quantity, as the one feature of a table."""

    @property
    def rows(self) -> int:
        return self.training_rows + self.held_out_rows

    def outline(self) -> "Survey":
        """Names, warnings and the sample rate. The rest are stand-ins, alike on all devices."""
        zeros, classes = (0.0,) * len(self.features), sorted(self.class_counts)
        return Survey(
            features=self.features,
            shape=self.shape,
            training_rows=MAX_CATEGORIES * max(len(classes), 1),
            held_out_rows=0,
            class_counts=dict.fromkeys(classes, MAX_CATEGORIES),
            present=(1.0,) * len(self.features),
            mean=zeros,
            variance=zeros,
            magnitude=zeros,
            vocabulary=self.vocabulary,
            warnings=tuple(dict.fromkeys(map(_without_figures, self.warnings))),
            label=self.label,
            label_given=self.label_given,
            in_blocks=self.in_blocks,
            markers=self.markers,
            categories={
                name: dict.fromkeys(sorted(own), 1) for name, own in self.categories.items()
            },
            sample_rate=float(f"{self.sample_rate:.4g}"),
            sound=self.sound,
            target=self.target.outline() if self.target else None,
        )


def _without_figures(warning: str) -> str:
    """It keeps the names of columns. One that still has a number, or may have, is withheld."""
    parts = _NAME.split(_PLACE.sub("", warning))
    parts[::2] = [_COUNT.sub(r"some \1s", words).replace("its some", "its") for words in parts[::2]]
    return _WITHHELD if any(map(str.isdigit, "".join(parts[::2]))) else "".join(parts)


def survey_of(training: Table, held_out_rows: int, in_blocks: bool) -> Survey:
    """Chunks are merged as in Chan, Golub and LeVeque (1979), which loses nothing to a big mean."""
    width = len(training.features)
    count, mean, squares, nonzero, logs = np.zeros((5, width))
    low, high = np.full((2, width), np.nan)
    categorical = [name in training.categories for name in training.features]
    kinds = zip(training.markers, categorical, strict=False)
    markers = tuple(() if has_categories else own for own, has_categories in kinds)
    cells, blank = 0, Markers(markers).blank
    for part in training.parts():
        x = blank(training.values(part)).reshape(-1, width).astype(np.float64)
        cells += len(x)
        missing = np.isnan(x)
        x[:, categorical] = 0
        low, high = np.fmin(low, np.fmin.reduce(x)), np.fmax(high, np.fmax.reduce(x))
        x[missing] = 0
        part_count = len(x) - missing.sum(axis=0)
        part_mean = x.sum(axis=0) / np.maximum(part_count, 1)
        weight = part_count / np.maximum(count + part_count, 1)
        squares += (np.where(missing, 0, x - part_mean) ** 2).sum(axis=0)
        squares += (part_mean - mean) ** 2 * count * weight
        mean += (part_mean - mean) * weight
        count += part_count
        nonzero += np.count_nonzero(x, axis=0)
        logs += np.log(np.where(x == 0, 1, np.abs(x))).sum(axis=0)
    magnitude = np.where(nonzero > 0, np.exp(logs / np.maximum(nonzero, 1)), 0)
    variance = squares / np.maximum(count, 1)
    low, high = _rounded_ranges(low, high, mean, variance)
    warnings = tuple(remark.unquoted for remark in training.remarks)
    if len(warnings) > MAX_WARNINGS:
        more = len(warnings) - MAX_WARNINGS + 1
        warnings = (
            *warnings[:-more],
            f"{more:,} more warnings, which `edgefed data inspect` lists",
        )
    return Survey(
        features=training.features,
        shape=training.shape,
        training_rows=len(training),
        held_out_rows=held_out_rows,
        in_blocks=in_blocks,
        class_counts=training.class_counts,
        present=tuple((count / max(cells, 1)).tolist()),
        mean=tuple(mean.tolist()),
        variance=tuple(variance.tolist()),
        magnitude=tuple(magnitude.tolist()),
        vocabulary=training.vocabulary,
        warnings=tuple(text[:MAX_WARNING_CHARACTERS] for text in warnings),
        label=training.label if training.label_named else None,
        label_given=training.label_given,
        low=tuple(low.tolist()),
        high=tuple(high.tolist()),
        markers=markers if any(markers) else (),
        categories={name: _category_counts(training, name) for name in training.categories},
        sample_rate=training.sample_rate,
        sound=training.sound,
        target=survey_of(training.of_target(), 0, False) if training.task == "regression" else None,
    )


def _rounded_ranges(low: Any, high: Any, mean: Any, variance: Any) -> tuple[Any, Any]:
    """Outwards, so that they are no copies of cells: to one digit, or if that is nearer, to a whole
    number of quarter deviations from the mean. One digit alone would make 1013 hPa 2000."""
    quarter = np.sqrt(variance) / 4
    with np.errstate(divide="ignore", invalid="ignore"):
        below = mean - np.floor((mean - low) / quarter + 1) * quarter
        above = mean + np.floor((high - mean) / quarter + 1) * quarter
    return (
        np.fmax(below, [_one_digit(value, ROUND_FLOOR) for value in low.tolist()]),
        np.fmin(above, [_one_digit(value, ROUND_CEILING) for value in high.tolist()]),
    )


def _one_digit(value: float, direction: str) -> float:
    return 0.0 if math.isnan(value) else float(Context(1, direction).create_decimal(value))


def _category_counts(table: Table, feature: str) -> dict[str, int]:
    """A code that --missing names is no category."""
    column, names = table.features.index(feature), table.categories[feature]
    counts = np.zeros(len(names), np.int64)
    for part in table.parts():
        numbers = table.x[table.positions[part], column]
        counts += np.bincount(numbers[~np.isnan(numbers)].astype(np.intp), minlength=len(names))
    if names and table.markers:
        counts[np.isin(table.codes()[column], table.markers[column])] = 0
    return {name: count for name, count in zip(names, counts.tolist(), strict=True) if count}


def flaw(survey: Survey) -> str | None:
    """What is impossible in a survey. It comes from a device, which may be broken."""
    width = len(survey.features)
    counts = survey.class_counts
    if survey.training_rows < 1:
        return "has no rows to train on"
    if survey.training_rows > MAX_ROWS or not 0 <= survey.held_out_rows <= MAX_ROWS:
        return f"claims a number of rows outside 0 to {MAX_ROWS:,}"
    if not 0 < width <= MAX_COLUMNS or len(counts) > MAX_CLASSES:
        return f"claims {width:,} features and {len(counts):,} classes, outside the limits"
    names = (*survey.features, *counts, *([] if survey.label is None else [survey.label]))
    if not all(map(is_name, names)) or repeated(survey.features):
        return "sent names that are empty, overlong, repeated or not text"
    if counts and (min(counts.values()) < 0 or sum(counts.values()) != survey.training_rows):
        return "sent class counts that do not add up to its rows"
    shape = survey.shape
    if not 0 < len(shape) <= 4 or shape[-1] != width or min(shape) < 1:
        return "sent a row shape that does not fit its features"
    if math.prod(shape) > MAX_ROW_VALUES or not 0 <= survey.vocabulary <= MAX_VOCABULARY:
        return "claims rows or a vocabulary past the limits"
    largest = MAX_VALUE * 1.001
    for values, low, high in (
        (survey.present, 0, 1),
        (survey.mean, -largest, largest),
        (survey.variance, 0, largest**2),
        (survey.magnitude, 0, largest),
    ):
        if len(values) != width or not all(low <= value <= high for value in values):
            return "sent statistics that are incomplete, out of range or not numbers"
    ranges = [*survey.low, *survey.high]
    if {len(survey.low), len(survey.high)} not in ({0}, {width}) or not np.isfinite(ranges).all():
        return "sent ranges that are incomplete or not numbers"
    if len(survey.markers) not in (0, width) or not all(map(_are_markers, survey.markers)):
        return "sent markers that do not fit its features, or are past the limits"
    if not _has_sound_categories(survey):
        return "sent categories that do not fit its features and rows, or are past the limits"
    if not 0 <= survey.sample_rate <= MAX_VALUE:
        return "sent a sample rate that is no number"
    if (target := survey.target) and (target.target or target.shape != (1,) or flaw(target)):
        return "sent statistics of its label that are incomplete, out of range or not numbers"
    return None


def _are_markers(values: tuple[float, ...]) -> bool:
    return len(values) <= MAX_MARKERS and all(abs(value) <= MAX_VALUE for value in values)


def _has_sound_categories(survey: Survey) -> bool:
    tabular = set(survey.features if len(survey.shape) == 1 and not survey.vocabulary else ())
    return survey.categories.keys() <= tabular and all(
        len(counts) <= MAX_CATEGORIES
        and all(is_name(name) and category_key(name) not in NO_LABEL for name in counts)
        and min(counts.values(), default=1) > 0
        and sum(counts.values()) <= survey.training_rows
        for counts in survey.categories.values()
    )
