"""The server sees each update, and the strategy gets them all."""

from collections.abc import Mapping
from statistics import median_low

from edgefed_common.errors import InputError
from edgefed_common.settings import Settings
from edgefed_server.scores import capped
from edgefed_server.training import sampling, suspects
from edgefed_server.training.aggregation.base import Aggregator
from edgefed_server.training.aggregation.strategies import STRATEGIES, Contribution
from edgefed_server.training.screening import Update
from edgefed_server.training.state import State
from edgefed_server.training.transport import Answers

_LEAST_LOSS = 1e-4
_HARM = 0.03
_GRAVE_HARM = 0.25
"""Rises in the fleet's loss, as shares of guessing's: more than noise, and more than any gain."""


class PlainAggregator(Aggregator):
    unread = ("dp_delta", "dp_quantile", "dp_population", "allow_unprotected_statistics")

    @staticmethod
    def check(settings: Settings, seeded: bool) -> None:
        for name in ("public_data", "dp_clip", "dp_max_clip", "dp_sampling"):
            if getattr(settings, name) not in (None, "none"):
                raise InputError(f"{name} is for private training; add --dp-epsilon or --dp-noise")

    def combine(self, state: State, number: int) -> tuple[State, Answers[Update]]:
        _, updates, has_quorum = self.collect(state, number)
        if not has_quorum:
            return state, updates
        harmful = self._harmful(state, updates, number)
        state = suspects.count_harm(self.cohort, state, {n: harmful.get(n) for n in updates.good})
        updates.good = {name: good for name, good in updates.good.items() if name not in harmful}
        updates.failed |= harmful
        return self._with(state, updates.good, number), updates

    def _with(self, state: State, updates: Mapping[str, Update], number: int) -> State:
        ratio, uniform = self.settings.max_weight_ratio, self.settings.weighting == "uniform"
        shares = capped({name: 1 if uniform else updates[name].rows for name in updates}, ratio)
        # q-FedAvg weighs by the losses, and one near 0 would bring its step to a standstill.
        losses = capped({name: updates[name].loss_before for name in updates}, ratio)
        least = max(median_low(losses.values()) / ratio, _LEAST_LOSS)
        parts = [Contribution(updates[n].change, shares[n], max(losses[n], least)) for n in updates]
        return self.step(state, parts, number)

    def _harmful(self, state: State, updates: Answers[Update], number: int) -> dict[str, str]:
        """Score the model with and without the updates that are far longer than the rest.

        A sound update, however long, helps on its own device's rows, and does not wreck the rest.
        """
        cohort, ratio = self.cohort, self.settings.max_weight_ratio
        long = suspects.long_updates(updates.good, ratio)
        if (
            not long
            or self.settings.suspects == "keep"
            or STRATEGIES[self.settings.strategy].robust
        ):
            return {}
        judges = sorted({*long, *sampling.panel(self.settings, [*updates.good])})
        trials = []
        for names in (updates.good, [name for name in updates.good if name not in long]):
            weights = self._with(state, {n: updates.good[n] for n in names}, number).weights.array()
            _, model = cohort.compression.project(weights, state.model.array(), number)
            updates.add_costs(scores := cohort.evaluate(judges, model, number))
            trials.append({name: scored.tally for name, scored in scores.good.items()})
            judges = list(scores.good)
        rise = {
            name: trials[0][name].bounded_loss - trials[1][name].bounded_loss for name in judges
        }
        rows = sum(trials[1][name].rows for name in judges)
        harm = sum(rise.values()) / max(rows, 1) / cohort.task.guess_loss
        reason = "its update was far longer than the others', and made the model worse"
        return {n: reason for n in long if harm > (_HARM if rise.get(n, 0) >= 0 else _GRAVE_HARM)}


AGGREGATOR = PlainAggregator
