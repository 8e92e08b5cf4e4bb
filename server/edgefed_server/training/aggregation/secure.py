"""The server sees only the sum of the updates, and sums in place of all other figures too."""

from collections.abc import Sequence

from edgefed_common import messages
from edgefed_common.errors import InputError
from edgefed_common.secure.summands import LARGEST_CHANGE
from edgefed_common.settings import Settings
from edgefed_server.training.aggregation.base import Aggregator
from edgefed_server.training.aggregation.plain import PlainAggregator
from edgefed_server.training.aggregation.strategies import STRATEGIES, Contribution
from edgefed_server.training.screening import Update
from edgefed_server.training.state import State
from edgefed_server.training.summed import SummedCohort, updates_of
from edgefed_server.training.transport import Answers


class _CannotRepeatError(Exception):
    pass


class SummingAggregator(Aggregator):
    """The exchange of updates by a secure sum, whatever is then done with it."""

    cohort: SummedCohort
    short = 0
    """How many of the latest sum's updates needed no clipping."""

    @staticmethod
    def check(settings: Settings, seeded: bool) -> None:
        if STRATEGIES[settings.strategy].needs_each_update:
            raise InputError(
                f"{settings.strategy} needs each device's own update, which --secure-aggregation "
                "hides; choose another strategy"
            )

    def clip_norm(self, state: State) -> float | None:
        return None

    def train(
        self, names: Sequence[str], request: messages.TrainRequest, state: State, quorum: int
    ) -> Answers[Update]:
        summed = self.cohort.train_together(
            names, request, state.model.array(), self.moves, self.clip_norm(state), quorum
        )
        if summed.repeats:
            raise _CannotRepeatError
        self.short = summed.total.short if summed.total else 0
        return updates_of(summed)

    def collect(self, state: State, number: int) -> tuple[list[str], Answers[Update], bool]:
        try:
            return super().collect(state, number)
        except _CannotRepeatError:
            self.cohort.note(
                f"round {number} was given up: it had been summed before, and the same devices "
                "could not give the same sum again",
                "warning",
            )
            return [], Answers(), False


class SecureAggregator(SummingAggregator):
    unread = (*PlainAggregator.unread, "suspects", "update_encoding")

    @staticmethod
    def check(settings: Settings, seeded: bool) -> None:
        PlainAggregator.check(settings, seeded)
        SummingAggregator.check(settings, seeded)

    def combine(self, state: State, number: int) -> tuple[State, Answers[Update]]:
        _, updates, has_quorum = self.collect(state, number)
        if not has_quorum:
            return state, updates
        if self.short < len(updates.good):
            text = f"some update changed a weight by over {LARGEST_CHANGE:g}, and was cut to that"
            self.cohort.note(text, "warning")
        (mean,) = updates.figures().values()
        return self.step(state, [Contribution(mean.change, 1.0)], number), updates


AGGREGATOR = SecureAggregator
