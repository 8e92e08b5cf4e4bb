"""Which round is best, and when to stop (Pal et al. 2023, section II-E).

Both compare rounds on the devices that reported in all of them. Otherwise a round would look
good merely because a device with hard data was away.
"""

from collections.abc import Collection, Sequence

import msgspec
import numpy as np

from edgefed_server.records import Window


class Verdict(msgspec.Struct, frozen=True, array_like=True):
    """How a round's model did on one device's held-out rows, or on the server's test file."""

    weight: float
    loss: float
    accuracy: float


Verdicts = dict[str, Verdict]


def is_better(new: Verdicts, best: Verdicts) -> bool:
    """By loss. With nothing to compare, the later round wins unless only it went unscored."""
    if not (new and best):
        return not best
    judges = _common([new, best])
    return _mean(new, judges)[0] < _mean(best, judges)[0]


def check_window(recent: Sequence[Verdicts], round_number: int, size: int) -> Window | None:
    """Every `size`th round, the means of the last `size` rounds and of those before them."""
    if size == 0 or round_number % size or len(recent) < 2 * size:
        return None
    rounds = recent[-2 * size :]
    if not all(rounds):
        return None
    judges = _common(rounds)
    means = np.array([_mean(verdicts, judges) for verdicts in rounds])
    previous, last = means[:size].mean(axis=0).tolist(), means[size:].mean(axis=0).tolist()
    return Window(round_number, last[0], last[1], previous[0], previous[1])


def _common(rounds: Sequence[Verdicts]) -> set[str]:
    """The devices in all these rounds, or none if they are too few to speak for the fleet."""
    common = set(rounds[0]).intersection(*rounds)
    return common if 2 * len(common) >= max(map(len, rounds)) else set()


def _mean(verdicts: Verdicts, judges: Collection[str]) -> tuple[float, float]:
    """Over the judges, or over every device if there are none."""
    counted = [verdicts[name] for name in sorted(judges or verdicts)]
    total = sum(verdict.weight for verdict in counted)
    return (
        sum(verdict.weight * verdict.loss for verdict in counted) / total,
        sum(verdict.weight * verdict.accuracy for verdict in counted) / total,
    )
