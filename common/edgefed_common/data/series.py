"""The runs of rows that a window may lie in.

The reader gives each row a step: the seconds since the row before it. That is NaN where nothing
tells the time, and infinite where a new series begins. A run also ends at a gap in time, where
rows have been taken out, and where the class changes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.front_end.spec import Windowing, rate_text, same_rate
from edgefed_common.layout import Mask
from edgefed_common.wording import plural

GAP_STEPS = 2.5
"""A step this many times the usual one is a gap. Jitter, or one lost sample, makes a shorter."""

_PART_ROWS = 1 << 16
_PROBES = 4096

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Runs:
    """Run n is a table's rows from `starts[n]` up to `stops[n]`."""

    starts: Indices
    stops: Indices
    sample_rate: float
    """Of these runs, or 0."""
    other_rates: dict[float, int]
    """The rows that are in no run for being at another rate, by that rate."""

    @property
    def lengths(self) -> Indices:
        return self.stops - self.starts

    def passed_over(self) -> list[str]:
        return [
            f"passed over {plural(rows, 'row')} sampled at {rate_text(rate)}, and not at "
            f"{rate_text(self.sample_rate)}"
            for rate, rows in self.other_rates.items()
        ]


@dataclass(frozen=True)
class _Series:
    start: int
    stop: int
    cuts: list[Indices]
    rate: float = 0.0
    doubt: float = 0.0


def find_runs(
    steps: NDArray[Any],
    labels: NDArray[Any],
    positions: NDArray[Any],
    shortest: int,
    sound: bool,
    sample_rate: float = 0.0,
) -> Runs:
    """Among these positions of the arrays. Without `sample_rate`, most rows' rate is the one.

    A series of fewer than `shortest` rows is not looked into.
    """
    edges = np.concatenate([[0], *_series_starts(steps, positions), [len(positions)]])
    long = np.flatnonzero(np.diff(edges) >= max(shortest, 1)).tolist()
    series = [_examined(steps, labels, positions, edges[n], edges[n + 1]) for n in long]
    sample_rate = sample_rate or _usual_rate(series)
    starts = np.unique(np.concatenate([edges, *(cuts for own in series for cuts in own.cuts)]))
    kept = np.ones(len(starts) - 1, np.bool_)
    other_rates: dict[float, int] = {}
    for own in series:
        if not same_rate(own.rate, sample_rate, sound, own.doubt):
            kept[slice(*np.searchsorted(starts, (own.start, own.stop)))] = False
            rate = next((r for r in other_rates if same_rate(r, own.rate, sound)), own.rate)
            other_rates[rate] = other_rates.get(rate, 0) + own.stop - own.start
    return Runs(starts[:-1][kept], starts[1:][kept], sample_rate, other_rates)


def window_ends(runs: Runs, windowing: Windowing, has_target: Mask) -> Indices:
    """Each window's last row. If that lacks its target, the window moves back to a row with one."""
    window, stride = windowing.window, windowing.stride
    counts = np.maximum((runs.lengths - window) // stride + 1, 0)
    firsts = runs.starts + window - 1
    ends = spaced(firsts, counts, stride)
    if has_target.all():
        return ends
    labelled = np.append(-1, np.flatnonzero(has_target))
    moved: Indices = labelled[np.searchsorted(labelled, ends, "right") - 1]
    return moved[(moved > ends - stride) & (moved >= np.repeat(firsts, counts))]


def spaced(starts: Indices, counts: Indices, step: int) -> Indices:
    """From each start, so many numbers that are `step` apart."""
    before = np.cumsum(counts) - counts
    return np.asarray(np.repeat(starts - before * step, counts) + step * np.arange(counts.sum()))


def _parts(start: int, stop: int) -> Iterator[tuple[int, int]]:
    return pairwise([*range(start, stop, _PART_ROWS), stop])


def _series_starts(steps: NDArray[Any], positions: NDArray[Any]) -> Iterator[Indices]:
    """The cache's arrays are a ring, so their first row may follow their last."""
    for start, stop in _parts(1, max(len(positions), 1)):
        own = positions[start - 1 : stop]
        apart = np.diff(own) % len(steps) != 1
        yield start + np.flatnonzero(apart | np.isinf(steps[own[1:]]))


def _examined(
    steps: NDArray[Any], labels: NDArray[Any], positions: NDArray[Any], start: int, stop: int
) -> _Series:
    """A coarse clock gives many steps of 0, so the usual step is among those above that."""
    probes = np.linspace(start + 1, stop - 1, min(stop - start - 1, _PROBES)).astype(np.intp)
    probed = steps[positions[probes]]
    probed = np.sort(probed[probed > 0])
    usual = float(probed[(len(probed) - 1) // 2]) if len(probed) else np.inf
    cuts, count, seconds = [], 0, 0.0
    for first, last in _parts(start + 1, stop):
        own = positions[first - 1 : last]
        own_steps = steps[own[1:]]
        gaps = (own_steps > GAP_STEPS * usual) | (own_steps < 0)
        cuts.append(first + np.flatnonzero(gaps | (np.diff(labels[own]) != 0)))
        timed = own_steps[~gaps & ~np.isnan(own_steps)]
        count, seconds = count + len(timed), seconds + float(timed.sum(dtype=np.float64))
    if not seconds:
        return _Series(start, stop, cuts)
    exact = probed[0] == probed[-1] and np.isclose(usual * count, seconds) if len(probed) else False
    return _Series(start, stop, cuts, count / seconds, 0.0 if exact else usual / seconds)


def _usual_rate(series: list[_Series]) -> float:
    """That of the median row."""
    timed = sorted((own.rate, own.stop - own.start) for own in series if own.rate)
    if not timed:
        return 0.0
    rows = np.cumsum([count for _, count in timed])
    return timed[int(np.searchsorted(rows, rows[-1] / 2))][0]
