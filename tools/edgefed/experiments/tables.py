"""results.csv, with a row for each run, and table.md, with means and deviations."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from edgefed.experiments.measures import MEASURES
from edgefed.experiments.outcomes import PointResults, shown_measures
from edgefed.experiments.sweep_file import Sweep, written
from edgefed_common.data import csv_cell
from edgefed_common.wording import aligned, plural

_MOST_COLUMNS = 4
_MOST_NOTICES = 10


def results_csv(sweep: Sweep, results: Sequence[PointResults]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*sweep.axes, "seed", "status", *MEASURES, "run", "data_sha256"])
    for point in results:
        place = [csv_cell(written(point.point.place.get(axis))) for axis in sweep.axes]
        for trial, result in point.runs:
            recipe, figures = trial.recipe, result.figures[trial.precision]
            values = ["" if (v := figures.get(name)) is None else f"{v:.10g}" for name in MEASURES]
            source = [f"runs/{recipe.run}", recipe.sha256.get("data", "")]
            writer.writerow([*place, recipe.settings.seed, result.status, *values, *source])
    return text.getvalue().encode()


def table_text(sweep: Sweep, results: Sequence[PointResults]) -> str:
    """Markdown that reads as well in a terminal."""
    measures = shown_measures(sweep, results)
    if len(measures) <= 2 and len(sweep.axes) > 2 and len(results) > 12:
        tables = [_by_last_axis(sweep, results, measure) for measure in measures]
    else:
        groups = range(0, len(measures), _MOST_COLUMNS)
        tables = [_by_point(sweep, results, measures[n : n + _MOST_COLUMNS]) for n in groups]
    legend = f"Seeds {', '.join(map(str, sweep.seeds))}: mean ± sample standard deviation."
    if len(sweep.seeds) == 1:
        legend = f"One seed, {sweep.seeds[0]}."
    if any(point.published for point in results):
        legend += " The paper's figures are in brackets."
    parts = [f"# {_escaped(sweep.title)}", legend, *tables, *_caveats(sweep, results), sweep.notes]
    return "\n\n".join(filter(None, parts)) + "\n"


def _by_point(sweep: Sweep, results: Sequence[PointResults], measures: Sequence[str]) -> str:
    rows = [
        [*_place(point, sweep.axes), *(_cell(sweep, point, name) for name in measures)]
        for point in results
    ]
    return _markdown([*sweep.axes, *(MEASURES[name].label for name in measures)], rows)


def _by_last_axis(sweep: Sweep, results: Sequence[PointResults], measure: str) -> str:
    across = across_axis(sweep)
    down = [axis for axis in sweep.axes if axis != across]
    cells: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for point in results:
        cells[_place(point, down)][_place(point, [across])[0]] = _cell(sweep, point, measure)
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    rows = [[*place, *(row.get(column, "") for column in columns)] for place, row in cells.items()]
    headings = [*down, *(f"{across} {column}" for column in columns)]
    return f"## {MEASURES[measure].label}\n\n{_markdown(headings, rows)}"


def across_axis(sweep: Sweep) -> str:
    """The last axis of the largest grid, which runs across a wide table and along a plot."""
    last_axes = Counter(next(reversed(point.place)) for point in sweep.points if point.place)
    return last_axes.most_common(1)[0][0]


def _place(point: PointResults, axes: Sequence[str]) -> tuple[str, ...]:
    return tuple(_escaped(written(point.point.place.get(axis))) or "-" for axis in axes)


def _cell(sweep: Sweep, point: PointResults, name: str) -> str:
    measure, spread, paper = MEASURES[name], point.spread(name), point.paper(name)
    text = measure.text(spread.mean) if spread else "-"
    if spread and spread.deviation:
        text += f" ± {measure.text(spread.deviation)}"
    if paper is not None:  # With the paper's own digits.
        text += f" ({measure.shown(paper):,.7g})"
    return text + "*" * bool(_flaws(sweep, point))


def _flaws(sweep: Sweep, point: PointResults) -> list[str]:
    flaws = []
    if missing := len(sweep.seeds) - len(point.runs):
        flaws.append(f"{missing} of {plural(len(sweep.seeds), 'run')} missing")
    if diverged := sum(result.status == "diverged" for _, result in point.runs):
        flaws.append(f"{diverged} diverged, and the last sound model counts")
    return flaws


def _caveats(sweep: Sweep, results: Sequence[PointResults]) -> list[str]:
    flawed = defaultdict(list)
    fleets = defaultdict(set)
    noticed_by = defaultdict(set)
    for point in results:
        for flaw in _flaws(sweep, point):
            flawed[flaw].append(point.point.name)
        for trial, result in point.runs:
            for text in result.notices:
                noticed_by[text].add(trial.recipe.run)
            if trial.recipe.server:
                settings = trial.recipe.settings
                fleets[settings.dataset, settings.devices].add((result.clients, result.rows or 0))
    lines = [f"\\* {flaw}: {_escaped(_some(names))}." for flaw, names in flawed.items()]
    for seen in fleets.values():
        if len(seen) > 1:
            sizes = (
                f"{plural(n, 'device')} with {plural(rows, 'row')}" for n, rows in sorted(seen)
            )
            lines.append(f"The runs did not all have the same data: {_some(list(sizes))}.")
    notices = [
        f"- In {plural(len(runs), 'run')}: {_escaped(text)}"
        for text, runs in sorted(noticed_by.items(), key=lambda pair: -len(pair[1]))
    ]
    if len(notices) > _MOST_NOTICES:
        notices[_MOST_NOTICES:] = ["- Each run's summary.json has the other notices."]
    return [*lines, "\n".join(notices)]


def _some(names: Sequence[str]) -> str:
    return "; ".join(names[:5]) + f"; and {len(names) - 5} more" * (len(names) > 5)


def _markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return aligned([[*(f"| {cell}" for cell in line), "|"] for line in lines])


def _escaped(text: str) -> str:
    """Users' text stays text, and on one line."""
    return re.sub(r"([\\|<>\[\]*])", r"\\\1", " ".join(text.split()))
