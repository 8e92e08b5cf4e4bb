"""Which round is best, and when to stop (Pal et al. 2023, section II-E).

Both compare rounds on the devices that reported in all of them. Otherwise a round would look
good merely because a device with hard data was away. They go by the bounded loss, and bound
each device's part in a difference, so that no row and no device decides alone.
"""

from collections.abc import Collection, Sequence
from math import inf
from statistics import median_low

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from edgefed_common.layout import Floats
from edgefed_common.messages import LOSS_NOT_FINITE, NOT_FINITE
from edgefed_common.settings import Settings
from edgefed_common.wording import listed
from edgefed_server.compression import Compression
from edgefed_server.records import Window
from edgefed_server.scores import fleets_largest
from edgefed_server.training.outcome import RoundOutcome
from edgefed_server.training.screening import Update
from edgefed_server.training.state import Best, Ending, Halt, State, Verdicts
from edgefed_server.training.transport import Answers

_DIVERGED_LOSS = 25.0
"""So many times the starting model's loss, or that of guessing if that is higher."""
_TOLERATED_LOSS = 0.05
_TOLERATED_ACCURACY = 0.02
"""Differences that are too small to insist on. The loss is a share of guessing's."""


def judge(state: State, outcome: RoundOutcome, by_scores: bool) -> State:
    """Take a round into account. Those before the compression is complete decide nothing."""
    settings, number = outcome.cohort.settings, outcome.number
    state = _with_training_loss(state, outcome)
    if by_scores and state.history:
        _halt_if_diverged(outcome, state)
    if number == settings.rounds:
        state = replace(state, ending=Ending("completed"))
    if not outcome.cohort.compression.complete(number):
        return state
    verdicts, best, guess = outcome.deciding_verdicts(), state.best, outcome.cohort.task.guess_loss
    surveys = [member.survey for member in outcome.cohort.members.values()]
    coarse = not settings.test_data and 2 * sum(s.in_blocks for s in surveys) > len(surveys)
    choosing = best and by_scores and settings.select == "best"
    if not (best and choosing) or is_better(verdicts, best.verdicts, guess):
        state = replace(state, best=Best(number, state.model, verdicts))
    elif coarse and verdicts and _too_close(_gains([best.verdicts], [verdicts], guess), guess):
        # The lower loss stays the one to match, so that small steps down cannot add up.
        state = replace(state, best=Best(number, state.model, best.verdicts))
    size = settings.early_stop_window
    if not (by_scores and size and number):
        return state
    state = replace(state, recent=(*state.recent, verdicts)[-2 * size :])
    if window := check_window(state.recent, number, size, guess, coarse):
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


def is_better(new: Verdicts, best: Verdicts, guess_loss: float) -> bool:
    """By loss. With nothing to compare, the later round wins unless only it went unscored."""
    if not (new and best):
        return not best
    return _gains([best], [new], guess_loss)[0] > 0


def check_window(
    recent: Sequence[Verdicts],
    round_number: int,
    size: int,
    guess_loss: float,
    coarse: bool = False,
) -> Window | None:
    """Every `size`th round, the means of the last `size` rounds and of those before them."""
    if size == 0 or round_number % size or len(recent) < 2 * size:
        return None
    rounds = recent[-2 * size :]
    if not all(rounds):
        return None
    judges = _common(rounds)
    before, after = (_mean(part, judges).tolist() for part in (rounds[:size], rounds[size:]))
    gains = _gains(rounds[:size], rounds[size:], guess_loss)
    worse = max(gains) < 0 and not (coarse and _too_close(gains, guess_loss))
    return Window(round_number, after[0], after[1], before[0], before[1], worse)


def _too_close(gains: tuple[float, float], guess_loss: float) -> bool:
    """Whether a few blocks of a log cannot tell two rounds apart."""
    return gains[0] > -_TOLERATED_LOSS * guess_loss and gains[1] > -_TOLERATED_ACCURACY


def _gains(
    earlier: Sequence[Verdicts], later: Sequence[Verdicts], guess_loss: float
) -> tuple[float, float]:
    """How far the bounded loss has fallen, and the accuracy has risen.

    Of three devices or more, the one with the largest part counts for no more than the next. It
    may be the only one with a class, though, so it has more say in favour of training on.
    """
    judges = _common([*earlier, *later])
    groups = [[name] for name in judges] or [[]]
    weights = np.array([later[-1][name].weight for name in judges] or [1.0])
    changes = np.array([_mean(later, group) - _mean(earlier, group) for group in groups])
    gains = []
    for change, tolerated in (
        (-changes[:, 2], _TOLERATED_LOSS * guess_loss),
        (changes[:, 1], _TOLERATED_ACCURACY),
    ):
        parts = change * weights / weights.sum()
        limit = fleets_largest(np.abs(parts)) if len(parts) > 2 else inf
        gains.append(float(parts.clip(-limit, max(limit, tolerated)).sum()))
    return gains[0], gains[1]


def _common(rounds: Sequence[Verdicts]) -> list[str]:
    """The devices in all these rounds, or none if they are too few to speak for the fleet."""
    common = set(rounds[0]).intersection(*rounds)
    return sorted(common) if 2 * len(common) >= max(map(len, rounds)) else []


def _mean(rounds: Sequence[Verdicts], judges: Collection[str]) -> NDArray[np.float64]:
    """Loss, accuracy and bounded loss: over the judges, or over every device if there are none."""
    sums = np.zeros(3)
    for verdicts in rounds:
        counted = [verdicts[name] for name in judges or sorted(verdicts)]
        weight = sum(verdict.weight for verdict in counted)
        for v in counted:
            bounded = v.loss if v.bounded_loss is None else v.bounded_loss
            sums += np.multiply((v.loss, v.accuracy, bounded), v.weight / weight)
    return sums / len(rounds)


def _with_training_loss(state: State, outcome: RoundOutcome) -> State:
    losses = [update.loss for update in outcome.updates.figures().values()]
    if not losses:
        return state
    now = median_low(losses)
    first, highest, _ = state.training_losses or (now, now, now)
    return replace(state, training_losses=(first, max(highest, now), now))


def halt_if_no_update_is_finite(updates: Answers[Update], settings: Settings, number: int) -> None:
    if not updates.good and set(updates.failed.values()) == {NOT_FINITE}:
        raise _diverged(settings, number, f"no update was finite ({listed([*updates.failed])})")


def _halt_if_diverged(outcome: RoundOutcome, state: State) -> None:
    """By the median device, so that no single one can end the training session."""
    settings, first, guess = (
        outcome.cohort.settings,
        state.history[0],
        outcome.cohort.task.guess_loss,
    )
    start = (first.server_loss if settings.test_data else first.client_loss) or 0.0
    # A network that has blown up and died scores like guessing: only its training loss shows it.
    training = [update.loss for update in outcome.updates.figures().values()]
    if len(training) == 1 and len(state.online) > 1:
        training = []
    # One wild held-out row can make the starting loss as high as it likes.
    limit = _DIVERGED_LOSS * max(min(start, _DIVERGED_LOSS * guess), guess)
    if training and (loss := median_low(training)) >= limit:
        raise _diverged(settings, outcome.number, f"the training loss reached {loss:.3g}")
    # It can do the same to a sound model's, which leaves that model better than guessing.
    verdicts = outcome.deciding_verdicts().values()
    losses = [v.loss if (v.bounded_loss or 0) > 1.5 * guess else 0 for v in verdicts]
    losses += [inf for why in outcome.scores.failed.values() if why == LOSS_NOT_FINITE]
    if losses and (loss := median_low(losses)) >= limit:
        seen = f"the devices trained soundly, and the combined model's loss reached {loss:.3g}"
        raise _diverged(settings, outcome.number, seen, combined=True)


def _diverged(settings: Settings, number: int, seen: str, combined: bool = False) -> Halt:
    rates = [] if combined else [f"a --learning-rate well below {settings.first_learning_rate:g}"]
    if settings.server_learning_rate:
        rates = ["a lower server_learning_rate", *rates * (settings.server_learning_rate <= 1)]
    advice = f"; try {', or '.join(rates)}" if rates else ""
    return Halt("aborted", f"training diverged in round {number}: {seen}{advice}")
