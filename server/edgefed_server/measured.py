"""Sums and means of figures among which some were not measured. With none, the result is None."""

from collections.abc import Iterable
from statistics import fmean

Figures = Iterable[float | None]


def total(figures: Figures) -> float | None:
    return sum(known) if (known := _known(figures)) else None


def mean(figures: Figures) -> float | None:
    return fmean(known) if (known := _known(figures)) else None


def most(figures: Figures) -> float | None:
    return max(_known(figures), default=None)


def _known(figures: Figures) -> list[float]:
    return [figure for figure in figures if figure is not None]
