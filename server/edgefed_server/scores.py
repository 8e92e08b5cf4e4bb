"""Adding up what devices report, with a bound on each one's part."""

from collections.abc import Iterable, Mapping
from statistics import median, median_low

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
    return {
        name: tallies[name] * (weight / rows[name]) for name, weight in capped(rows, ratio).items()
    }


def total(tallies: Mapping[str, Tally], ratio: float) -> Tally:
    return sum(weighed(tallies, ratio).values(), Tally())


def pool(tallies: Mapping[str, Tally], task: Task, ratio: float) -> Score | None:
    """One score for the rows of all these tallies, or None if they have none."""
    tally = total(tallies, ratio)
    return task.score(tally) if tally.rows else None


def without(name: str, tallies: Mapping[str, Tally], task: Task) -> dict[str, Tally]:
    """With one device's say taken away, wherever other devices can speak in its place."""
    others = {other: tally for other, tally in tallies.items() if other != name}
    return {**others, name: task.unique_part(tallies[name], sum(others.values(), Tally()))}


def fleets_largest(sizes: Iterable[float]) -> float:
    """The largest that remains without one device, or a fifth of them. 0 for a fleet of one."""
    ordered = sorted(sizes, reverse=True)
    return ordered[max(1, len(ordered) // 5)] if len(ordered) > 1 else 0.0


def beyond_the_rest(sizes: Mapping[str, float], factor: float) -> list[str]:
    """The few devices, if any, whose size is more than `factor` times that of all the rest."""
    limit = factor * fleets_largest(sizes.values())
    return [name for name, size in sizes.items() if size > limit > 0]


def standing_apart(figures: Mapping[str, float], least: float) -> str | None:
    """The one device of three or more that is twice as far from the median as any other."""
    if len(figures) < 3:
        return None
    middle = median(figures.values())
    *_, (second, _), (first, name) = sorted((abs(x - middle), n) for n, x in figures.items())
    return name if first > max(least, 2 * second) else None
