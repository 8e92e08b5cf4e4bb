"""Adding up what devices report, with a bound on each one's part."""

from collections.abc import Mapping
from statistics import median_low

from edgefed_common.tasks import Score, Tally, Task


def capped(rows: Mapping[str, float], ratio: float) -> dict[str, float]:
    """Row counts as weights, none above `ratio` times the median, whatever a device claims.

    The lower median keeps that true for a fleet of two.
    """
    most = ratio * median_low([count for count in rows.values() if count] or [0])
    return {name: min(float(count), most) for name, count in rows.items()}


def weighed(tallies: Mapping[str, Tally], ratio: float) -> dict[str, Tally]:
    """The tallies that have rows, each as much as it counts for, in the order of their names."""
    rows = {name: tallies[name].rows for name in sorted(tallies) if tallies[name].rows}
    return {name: tallies[name].weighing(weight) for name, weight in capped(rows, ratio).items()}


def pool(tallies: Mapping[str, Tally], task: Task, ratio: float) -> Score | None:
    """One score for the rows of all these tallies, or None if they have none."""
    total = sum(weighed(tallies, ratio).values(), Tally())
    return task.score(total) if total.rows else None
