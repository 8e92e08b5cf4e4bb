"""The figures that models are scored by, under the names that they have in files."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec


class Measure(NamedTuple):
    key: str
    heading: str
    """As it stands within a sentence."""
    share: bool = False
    """Whether people read it in percent."""
    falls: bool = False
    """Whether less is better."""

    @property
    def title(self) -> str:
        return self.heading[0].upper() + self.heading[1:]

    def text(self, value: float | None, decimals: int = 1) -> str:
        """What was not measured is a dash."""
        if value is None or not math.isfinite(value):
            return "\N{EN DASH}"
        if not self.share and 100 <= abs(value) < 1e9:
            return f"{value:,.{max(decimals - 1, 0) if abs(value) < 1000 else 0}f}"
        return f"{value:.{decimals}%}" if self.share else f"{value:#.{decimals + 2}g}".rstrip(".")


class Figure(NamedTuple):
    measure: Measure
    value: float

    def text(self, decimals: int = 1) -> str:
        return self.measure.text(self.value, decimals)

    def __str__(self) -> str:
        heading = "right" if self.measure == ACCURACY else self.measure.heading
        return f"{self.text()} {heading}" if self.measure.share else f"{heading} {self.text()}"


ACCURACY = Measure("accuracy", "accuracy", share=True)
RMSE = Measure("rmse", "RMSE", falls=True)
FALSE_ALARMS = Measure("false_alarms", "false alarms", share=True, falls=True)
LEADING = (ACCURACY, RMSE, FALSE_ALARMS)
"""One for each task. Rounds and devices are recorded by these alone."""

MEASURES = (
    ACCURACY,
    Measure("balanced_accuracy", "balanced accuracy", share=True),
    Measure("macro_f1", "macro F1"),
    RMSE,
    Measure("mae", "MAE", falls=True),
    Measure("r2", "R²"),
    Measure("mean_rmse", "RMSE of always answering the mean", falls=True),
    Measure("mean_mae", "MAE of always answering the mean", falls=True),
    FALSE_ALARMS,
    Measure("probes_caught", "probes caught", share=True),
    Measure("f1", "F1"),
    Measure("always_f1", "F1 of always alarming"),
    Measure("missed_alarms", "missed alarms", share=True, falls=True),
    Measure("events_caught", "events caught", share=True),
)


class Score(msgspec.Struct, frozen=True, omit_defaults=True):
    """A task fills in its own measures, as far as the rows give them. docs/formats.md has all."""

    rows: int
    loss: float
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    macro_f1: float | None = None
    confusion: list[list[int]] = []
    """Rows by what they are, then by the model's answer, in the order of `Task.kinds`."""
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    mean_rmse: float | None = None
    mean_mae: float | None = None
    """These two are of always answering the mean of the training rows."""
    false_alarms: float | None = None
    probes_caught: float | None = None
    f1: float | None = None
    always_f1: float | None = None
    missed_alarms: float | None = None
    events: int | None = None
    events_caught: float | None = None

    def figures(self) -> list[Figure]:
        return [Figure(m, value) for m in MEASURES if (value := getattr(self, m.key)) is not None]


def leading(record: object, prefix: str = "") -> Figure | None:
    """The leading figure of a score or a record, whatever its task."""
    values = ((measure, getattr(record, prefix + measure.key, None)) for measure in LEADING)
    return next((Figure(measure, value) for measure, value in values if value is not None), None)


def fields_of(figure: Figure | None, prefix: str = "") -> dict[str, Any]:
    """What stores a leading figure in a record."""
    return {prefix + figure.measure.key: figure.value} if figure else {}


def leading_measure(records: Iterable[object], *prefixes: str) -> Measure:
    """That of the first of these records that has a figure."""
    figures = (leading(record, prefix) for record in records for prefix in prefixes or [""])
    return next((figure.measure for figure in figures if figure), ACCURACY)
