"""When a training session ends, why, and with which round's model."""

import math
from statistics import median_low
from typing import Literal

from msgspec.structs import replace

from edgefed_common.layout import Floats
from edgefed_common.settings import Settings
from edgefed_common.wording import by_reason, listed
from edgefed_server.compression import Compression
from edgefed_server.records import Status
from edgefed_server.training.asking import Answers
from edgefed_server.training.checkpoint import Best, Ending, State
from edgefed_server.training.host import Host
from edgefed_server.training.recording import RoundOutcome
from edgefed_server.training.roll import Roll
from edgefed_server.training.screening import LOSS_NOT_FINITE, NOT_FINITE, Update
from edgefed_server.training.stopping import check_window, is_better

_DIVERGED_LOSS = 25.0
"""So many times the starting model's loss, or that of guessing if that is higher."""


class Halt(Exception):
    """Ends the training session in the middle of a round, which is dropped."""

    def __init__(self, status: Status, reason: str) -> None:
        self.ending = Ending(status, reason)


def chosen_by(settings: Settings) -> Literal["test data", "held-out rows", "last round"]:
    """Picking the best round by devices' data would release something that is not accounted."""
    if settings.select == "last" or settings.private:
        return "last round"
    return "test data" if settings.test_data else "held-out rows"


def judge(state: State, outcome: RoundOutcome, compression: Compression) -> State:
    """Take a round into account. Those before the compression is complete decide nothing."""
    settings, number = compression.settings, outcome.number
    if number == settings.rounds:
        state = replace(state, ending=Ending("completed"))
    if not compression.complete(number):
        return state
    verdicts = outcome.deciding_verdicts(settings)
    best = state.best
    if best is None or chosen_by(settings) == "last round" or is_better(verdicts, best.verdicts):
        state = replace(state, best=Best(number, state.model, verdicts))
    size = 0 if settings.private else settings.early_stop_window
    if not (size and number):
        return state
    state = replace(state, recent=(*state.recent, verdicts)[-2 * size :])
    if window := check_window(state.recent, number, size):
        state = replace(state, windows=(*state.windows, window))
        if window.worse and state.ending is None:
            rows = "the test data" if settings.test_data else "the clients' held-out rows"
            reason = f"loss and accuracy on {rows} were both worse in the last {size} rounds"
            state = replace(state, ending=Ending("stopped_early", reason))
    return state


def result(state: State, compression: Compression) -> tuple[int, Floats]:
    """The round and the model to export. It has the compression asked for, whatever happened."""
    if state.best is not None:
        return state.best.round, state.best.model.array()
    last = compression.settings.rounds
    return max(state.round, 0), compression.project(
        state.weights.array(), state.model.array(), last
    )[1]


def halt_if_stopped(host: Host) -> None:
    if host.stop.is_set():
        raise Halt("aborted", "it was told to stop")


def halt_if_no_update_is_finite(updates: Answers[Update], settings: Settings, number: int) -> None:
    if not updates.good and set(updates.failed.values()) == {NOT_FINITE}:
        raise _diverged(settings, number)


def halt_if_diverged(outcome: RoundOutcome, state: State, settings: Settings, classes: int) -> None:
    """By the median device, so that no single one can end the training session."""
    if not state.history or settings.private:
        return
    losses = [verdict.loss for verdict in outcome.deciding_verdicts(settings).values()]
    losses += [math.inf for why in outcome.scores.failed.values() if why == LOSS_NOT_FINITE]
    first = state.history[0]
    start = (first.server_loss if settings.test_data else first.client_loss) or 0.0
    limit = _DIVERGED_LOSS * max(start, math.log(classes))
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


def deserted(roll: Roll, needed: int, settings: Settings) -> Halt:
    online = roll.online()
    absent = sorted(roll.members.keys() - set(online))
    return Halt(
        "aborted",
        f"only {len(online)} of the {needed} devices needed were online within "
        f"{settings.longest_wait_s:g} s{f'; gone: {listed(absent)}' if absent else ''}",
    )


def shortfall(updates: Answers[Update], quorum: int, number: int) -> str:
    causes = "; ".join(by_reason(updates.failed)[:3])
    return f"round {number} had {len(updates.good)} of the {quorum} updates it needs ({causes})"
