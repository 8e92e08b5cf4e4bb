"""A sweep's results by point, for the CSV, the table and the plots."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

from edgefed.experiments.folder import Result, SweepFolder
from edgefed.experiments.measures import DEFAULT_MEASURES
from edgefed.experiments.sweep_file import Point, Sweep, written
from edgefed.experiments.trials import Trial

Published = Sequence[Mapping[str, str]]
"""A paper's figures. Each row has some axes, which say where it belongs, and some measures."""


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None
    """The sample standard deviation, which one seed does not have."""


@dataclass(frozen=True)
class PointResults:
    point: Point
    runs: list[tuple[Trial, Result]]
    published: dict[str, str]

    def spread(self, measure: str) -> Spread | None:
        figures = (result.figures[trial.precision].get(measure) for trial, result in self.runs)
        values = [value for value in figures if value is not None]
        if not values:
            return None
        return Spread(fmean(values), stdev(values) if len(values) > 1 else None)

    def paper(self, measure: str) -> float | None:
        return float(text) if (text := self.published.get(measure)) else None


def gather(
    sweep: Sweep, trials: Sequence[Trial], folder: SweepFolder, published: Published
) -> list[PointResults]:
    runs = defaultdict(list)
    for trial in trials:
        if result := folder.result(trial.recipe.run):
            runs[trial.point].append((trial, result))
    axes = sweep.axes

    def of(point: Point) -> dict[str, str]:
        for row in published:
            if all(row[axis] == written(point.place.get(axis)) for axis in axes if axis in row):
                return dict(row)
        return {}

    return [PointResults(point, runs[point], of(point)) for point in sweep.chosen]


def shown_measures(sweep: Sweep, results: Sequence[PointResults]) -> list[str]:
    """The file's, or else the usual ones that were measured."""
    return list(sweep.measures) or [
        name for name in DEFAULT_MEASURES if any(point.spread(name) for point in results)
    ]
