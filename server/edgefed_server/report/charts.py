"""Where everything on a chart goes, in shares of its width and height from the top left.

The pages draw a `Chart` as SVG and curves.png draws it as pixels, so the two always agree.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

Point = tuple[float, float]
Colour = Literal["first", "second"]

# Between these, no step, power or ratio of an axis can overflow or vanish.
_SMALLEST, _LARGEST = 1e-12, 1e100


class Series(NamedTuple):
    label: str
    values: dict[int, float | None]
    """By round. None was not measured, and leaves a gap."""
    colour: Colour = "first"


class Line(NamedTuple):
    label: str
    colour: Colour
    pieces: list[list[Point]]


class Tick(NamedTuple):
    at: float
    label: str


class Band(NamedTuple):
    start: float
    end: float
    worse: bool


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Line]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    bands: list[Band]
    best: Tick | None
    note: str


def lay_out(
    title: str,
    series: Sequence[Series],
    last_round: int,
    *,
    unit: str = "",
    from_zero: bool = False,
    bands: Sequence[Band] = (),
    best_round: int | None = None,
    note: str = "",
) -> Chart | None:
    """The chart, or None if nothing was measured. `bands` are given in rounds."""
    series = [one._replace(values=_drawable(one.values)) for one in series]
    values = [value for one in series for value in one.values.values() if value is not None]
    if not values:
        return None
    low, high = min([0, *values] if from_zero else values), max(values)
    height_of, y_ticks = _y_axis(low, high, unit)
    width = max(last_round, 1)
    lines = [Line(one.label, one.colour, _pieces(one, width, height_of)) for one in series]
    step = max(1, round(_round_step(width / 6)))
    return Chart(
        title=title,
        lines=[line for line in lines if line.pieces],
        x_ticks=[Tick(number / width, f"{number:,}") for number in range(0, width + 1, step)],
        y_ticks=y_ticks,
        bands=[Band(max(start, 0) / width, end / width, worse) for start, end, worse in bands],
        best=None if best_round is None else Tick(best_round / width, f"round {best_round:,}"),
        note=note,
    )


def _drawable(values: dict[int, float | None]) -> dict[int, float | None]:
    """Next to nothing is drawn as 0. What is beyond measure, or no number, leaves a gap."""
    return {
        number: value * (abs(value) >= _SMALLEST)
        if value is not None and abs(value) < _LARGEST
        else None
        for number, value in values.items()
    }


def _pieces(series: Series, width: int, height_of: Callable[[float], float]) -> list[list[Point]]:
    runs = groupby(series.values.items(), key=lambda item: item[1] is not None)
    return [
        [(number / width, height_of(value)) for number, value in run if value is not None]
        for drawable, run in runs
        if drawable
    ]


def _y_axis(low: float, high: float, unit: str) -> tuple[Callable[[float], float], list[Tick]]:
    # A loss that diverged would flatten every other round on a linear axis.
    if low > 0 and high / low > 200 and not unit:
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        powers = range(first, last + 1, math.ceil((last - first) / 5))
        return (
            lambda value: (last - math.log10(value)) / (last - first),
            [Tick((last - power) / (last - first), f"{10.0**power:g}") for power in powers],
        )
    if high - low <= 1e-3 * abs(high):
        low, high = min(low, 0), max(high, 0)
    step = _round_step(((high - low) or 1) / 5)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return (
        lambda value: (last - value / step) / (last - first),
        [
            Tick((last - count) / (last - first), f"{count * step:,g}{unit}")
            for count in range(first, last + 1)
        ],
    )


def _round_step(least: float) -> float:
    """The smallest of 1, 2 or 5 times a power of ten that is at least this."""
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * (1 - 1e-9))
