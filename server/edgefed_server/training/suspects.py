"""Finding the device that harms the fleet, without taking one that is merely different for it.

A device that has the only rows of a class, or harder ones, also sends large updates and scores
badly. So standing apart is only a reason to look, and it takes a few rounds of evidence in a row
for a device to be left out.
"""

from collections.abc import Mapping
from statistics import median_low

import numpy as np
from msgspec.structs import replace

from edgefed_common.tasks import Tally
from edgefed_server.scores import beyond_the_rest
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.screening import Update
from edgefed_server.training.state import State, Streak

_ROUNDS = 3
_LONG_UPDATE = 2.5
_LONG_OF_TWO = 10.0
"""So many times the length of the others' updates, or of the only other one."""
_HARMLESS_SHARE = 0.08
"""With less of the fleet's rows than this, a device is outvoted, and so it is only named."""
_LEARNING = 0.03
"""A device whose score has risen by this much is being learnt, and so is not mislabelled."""


def long_updates(updates: Mapping[str, Update], max_weight_ratio: float) -> list[str]:
    """Those far longer than the others', allowing for the steps that more rows bring."""
    rows = {name: update.rows * update.work_share for name, update in updates.items()}
    usual_rows = median_low(list(rows.values()) or [1])
    lengths = {
        name: float(np.linalg.norm(update.change.astype(np.float64)))
        / min(max(rows[name] / usual_rows, 1), max_weight_ratio) ** 0.5
        for name, update in updates.items()
    }
    return beyond_the_rest(lengths, _LONG_UPDATE if len(lengths) > 2 else _LONG_OF_TWO)


def count_harm(cohort: Cohort, state: State, judged: Mapping[str, str | None]) -> State:
    """Take in, for each device that trained, why its update was dropped if it was."""
    streaks = {name: streak for name, streak in state.harmful.items() if name not in judged}
    for name, reason in judged.items():
        if reason:
            cohort.note(f"{name}: {reason}", "warning")
            streaks[name] = state.harmful.get(name, 0) + 1
            if streaks[name] >= _ROUNDS:
                cohort.dismiss(name, f"in {_ROUNDS} rounds running, {reason}")
    return replace(state, harmful=streaks)


def check_labels(cohort: Cohort, state: State, tallies: Mapping[str, Tally]) -> State:
    """Leave out a device whose rows go on contradicting what the model gets right elsewhere."""
    task, everyone = cohort.task, sum(tallies.values(), Tally())
    found = {
        name: text
        for name, tally in tallies.items()
        if (text := task.contradiction(tally, everyone - tally))
    }
    if 2 * len(found) >= len(tallies) or len(found) > max(1, len(tallies) // 5):
        found = {}  # No clear majority shows which side is wrong.
    streaks = {}
    for name, text in found.items():
        score = task.headline(tallies[name])
        rounds, first = state.contradicting.get(name, Streak(0, score))
        streaks[name] = Streak(1, score) if score > first + _LEARNING else Streak(rounds + 1, first)
        reason = f"its labels or readings contradict the other devices': {text}"
        weighty = tallies[name].rows > _HARMLESS_SHARE * everyone.rows
        if streaks[name].rounds > _ROUNDS and weighty and cohort.settings.suspects == "leave-out":
            cohort.dismiss(name, reason)
        elif state.ending:
            cohort.note(f"{name}: {reason}", "warning")
    return replace(state, contradicting=streaks)
