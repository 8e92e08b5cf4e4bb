"""Which round is best, and when to stop (Pal et al. 2023, section II-E).

Both compare rounds on the devices that reported in all of them. Otherwise a round would look
good merely because a device with hard data was away.
"""

from collections.abc import Collection, Sequence
from math import inf
from statistics import median_low

import numpy as np
from msgspec.structs import replace

from edgefed_common.layout import Floats
from edgefed_common.settings import Settings
from edgefed_server.compression import Compression
from edgefed_server.records import Window
from edgefed_server.training.recording import RoundOutcome
from edgefed_server.training.screening import LOSS_NOT_FINITE, NOT_FINITE, Update
from edgefed_server.training.state import Best, Ending, Halt, State, Verdicts
from edgefed_server.training.transport import Answers

_DIVERGED_LOSS = 25.0
"""So many times the starting model's loss, or that of guessing if that is higher."""


def judge(state: State, outcome: RoundOutcome, by_scores: bool) -> State:
    """Take a round into account. Those before the compression is complete decide nothing."""
    settings, number = outcome.cohort.settings, outcome.number
    if by_scores and state.history:
        _halt_if_diverged(outcome, state)
    if number == settings.rounds:
        state = replace(state, ending=Ending("completed"))
    if not outcome.cohort.compression.complete(number):
        return state
    verdicts, best = outcome.deciding_verdicts(), state.best
    if not (best and by_scores and settings.select == "best") or is_better(verdicts, best.verdicts):
        state = replace(state, best=Best(number, state.model, verdicts))
    size = settings.early_stop_window
    if not (by_scores and size and number):
        return state
    state = replace(state, recent=(*state.recent, verdicts)[-2 * size :])
    if window := check_window(state.recent, number, size):
        state = replace(state, windows=(*state.windows, window))
        if window.worse and state.ending is None:
            rows = "the test data" if settings.test_data else "the clients' held-out rows"
            reason = f"loss and accuracy on {rows} were both worse in the last {size} rounds"
            state = replace(state, ending=Ending("stopped_early", reason))
    return state


def chosen_model(state: State, compression: Compression) -> tuple[int, Floats]:
    """The round and the model to export. It has the compression asked for, whatever happened."""
    if state.best is not None:
        return state.best.round, state.best.model.array()
    last = compression.settings.rounds
    _, model = compression.project(state.weights.array(), state.model.array(), last)
    return max(state.round, 0), model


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


def halt_if_no_update_is_finite(updates: Answers[Update], settings: Settings, number: int) -> None:
    if not updates.good and set(updates.failed.values()) == {NOT_FINITE}:
        raise _diverged(settings, number)


def _halt_if_diverged(outcome: RoundOutcome, state: State) -> None:
    """By the median device, so that no single one can end the training session."""
    settings, first = outcome.cohort.settings, state.history[0]
    losses = [verdict.loss for verdict in outcome.deciding_verdicts().values()]
    losses += [inf for why in outcome.scores.failed.values() if why == LOSS_NOT_FINITE]
    start = (first.server_loss if settings.test_data else first.client_loss) or 0.0
    limit = _DIVERGED_LOSS * max(start, outcome.cohort.task.guess_loss)
    # A network that has blown up and died scores like guessing: only its training loss shows it.
    training = [update.loss for update in outcome.updates.good.values()]
    if len(training) == 1 and len(state.online) > 1:
        training = []
    for found in (losses, training):
        if found and not median_low(found) < limit:
            raise _diverged(settings, outcome.number)


def _diverged(settings: Settings, number: int) -> Halt:
    return Halt(
        "aborted",
        f"training diverged in round {number}; try a --learning-rate well below "
        f"{settings.first_learning_rate:g}",
    )
