"""measures.png and curves.png."""

import io
import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from edgefed.experiments.measures import DEFAULT_MEASURES, MEASURES
from edgefed.experiments.outcomes import PointResults, shown_measures
from edgefed.experiments.sweep_file import Sweep, place_name, written
from edgefed.experiments.tables import across_axis
from edgefed_server import measured

_MOST_SERIES = 10
_MOST_PANELS = 36
_MOST_TICKS = 12
_LOGARITHMIC_SPAN = 50
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}

Results = Sequence[PointResults]


def draw_measures(sweep: Sweep, results: Results) -> bytes:
    """A panel for each measure: lines along a numeric axis, or else a dot for each point."""
    measures = [m for m in shown_measures(sweep, results) if any(p.spread(m) for p in results)]
    across = _numeric_axis(sweep, results)
    facets = _facets(sweep, results, across)
    panels = [(name, *facet) for name in measures for facet in facets.items()][:_MOST_PANELS]
    most_dots = 0 if across else max(map(len, facets.values()))
    with matplotlib.rc_context(_STYLE):
        figure, grid = _figure(sweep, len(panels), min(max(3.2, 1 + 0.28 * most_dots), 30))
        colours: dict[str, int] = {}
        for axes, (name, title, points) in zip(grid, panels, strict=False):
            axes.set_title(title, loc="left")
            left_out = [across or "", sweep.axes[0] if title else ""]
            if across:
                _draw_lines(axes, name, across, _grouped(points, left_out), colours)
            else:
                spec = axes.get_subplotspec()
                labelled = len(facets) > 1 or not spec or spec.is_first_col()
                _draw_dots(axes, name, points, left_out, labelled)
        paper = any(point.paper(name) is not None for point in results for name in measures)
        return _png(figure, colours, paper)


def draw_curves(sweep: Sweep, results: Results) -> bytes:
    """The task's leading figure by round, as a mean over the seeds that got that far."""
    facets = list(_facets(sweep, results, None).items())[:_MOST_PANELS]
    names = (name for name in DEFAULT_MEASURES if any(point.spread(name) for point in results))
    measure = MEASURES[next((n for n in names if n.startswith(("test", "held"))), "test_accuracy")]
    with matplotlib.rc_context(_STYLE):
        figure, grid = _figure(sweep, len(facets), 4)
        colours: dict[str, int] = {}
        for axes, (title, points) in zip(grid, facets, strict=False):
            left_out = ["precision", sweep.axes[0] if title else ""]
            for name, (point, *_) in _grouped(points, left_out).items():
                means = map(measured.mean, zip_longest(*(result.curve for _, result in point.runs)))
                # Round 0 is a guess, and would squeeze all the rest against the top.
                shown = [math.nan if mean is None else measure.shown(mean) for mean in means][1:]
                style = _style(colours.setdefault(name, len(colours)))
                axes.plot(
                    range(1, len(shown) + 1),
                    shown,
                    marker=".",
                    markevery=[-1] if shown else [],
                    **style,
                )
            axes.set_title(title, loc="left")
            axes.set(xlabel="round", ylabel=measure.label)
            axes.locator_params("x", integer=True)
        return _png(figure, colours, paper=False)


def _numeric_axis(sweep: Sweep, results: Results) -> str | None:
    if not sweep.axes:
        return None
    across = across_axis(sweep)
    values = [point.point.place[across] for point in results if across in point.point.place]
    numeric = all(type(value) in (int, float) for value in values)
    return across if numeric and len(set(values)) > 1 else None


def _facets(sweep: Sweep, results: Results, across: str | None) -> dict[str, list[PointResults]]:
    """One panel or, if that would have too many lines, one for each value of the first axis."""
    series = _grouped(results, [across or "", "precision"])
    if len(series) <= _MOST_SERIES or len({*sweep.axes} - {across, "precision"}) < 2:
        return {"": list(results)}
    return {name or "others": points for name, points in _grouped(results, sweep.axes[1:]).items()}


def _grouped(results: Results, left_out: Sequence[str]) -> dict[str, list[PointResults]]:
    groups = defaultdict(list)
    for point in results:
        place = {axis: value for axis, value in point.point.place.items() if axis not in left_out}
        groups[place_name(place)].append(point)
    return groups


def _draw_lines(
    axes: Axes,
    name: str,
    across: str,
    series: dict[str, list[PointResults]],
    colours: dict[str, int],
) -> None:
    measure, ticks = MEASURES[name], set[float]()
    for label, points in series.items():
        style = _style(colours.setdefault(label, len(colours)))
        line = []
        for point in points:
            x, spread, paper = point.point.place.get(across), point.spread(name), point.paper(name)
            if spread and x is None:  # A baseline, which has no place on this axis.
                axes.axhline(measure.shown(spread.mean), color=style["color"], linestyle=":")
            elif spread:
                line.append((x, measure.shown(spread.mean), measure.shown(spread.deviation or 0)))
            if paper is not None and x is not None:
                axes.plot(x, measure.shown(paper), "x", color=style["color"])
        if line:
            xs, means, deviations = zip(*sorted(line), strict=True)
            axes.errorbar(xs, means, deviations, marker="o", markersize=4, capsize=2, **style)
            ticks.update(xs)
    if ticks and 0 < _LOGARITHMIC_SPAN * min(ticks) <= max(ticks):
        axes.set_xscale("log")
        axes.minorticks_off()
    labelled = sorted(ticks)[:: len(ticks) // _MOST_TICKS + 1]
    axes.set_xticks(labelled, map(written, labelled))
    axes.set(xlabel=across, ylabel=measure.label)


def _draw_dots(
    axes: Axes, name: str, points: Results, left_out: Sequence[str], labelled: bool
) -> None:
    measure = MEASURES[name]
    for row, point in enumerate(points):
        if spread := point.spread(name):
            mean, deviation = measure.shown(spread.mean), measure.shown(spread.deviation or 0)
            axes.errorbar(mean, row, xerr=deviation, marker="o", capsize=2, color="C0")
        if (paper := point.paper(name)) is not None:
            axes.plot(measure.shown(paper), row, "x", color="black")
    labels = [textwrap.shorten(label, 50) * labelled for label in _grouped(points, left_out)]
    axes.set_yticks(range(len(points)), labels)
    axes.set(xlabel=measure.label, ylim=(len(points) - 0.5, -0.5))
    axes.locator_params("x", nbins=5)


def _style(number: int) -> dict[str, Any]:
    return {"color": f"C{number % 10}", "linestyle": ("-", "--", "-.", ":")[number // 10 % 4]}


def _figure(sweep: Sweep, panels: int, height: float) -> tuple[Figure, list[Axes]]:
    columns = 2 if panels == 4 else min(max(panels, 1), 3 if panels <= 9 else 4)
    rows = math.ceil(max(panels, 1) / columns)
    figure = Figure(figsize=(3.5 + 3.6 * columns, 0.8 + height * rows), layout="constrained")
    figure.suptitle(sweep.title)
    grid = [figure.add_subplot(rows, columns, number + 1) for number in range(panels)]
    for axes in grid:
        axes.grid(alpha=0.25)
    return figure, grid


def _png(figure: Figure, colours: dict[str, int], paper: bool) -> bytes:
    keys = {name: Line2D([], [], **_style(number)) for name, number in colours.items() if name}
    keys = dict(list(keys.items())[:40])
    if paper:
        keys["the paper"] = Line2D([], [], color="black", marker="x", linestyle="")
    if keys:
        figure.legend(keys.values(), keys, loc="outside right center", frameon=False, fontsize=9)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    return content.getvalue()
