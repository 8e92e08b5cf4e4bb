"""The server sees each update, and the strategy gets them all."""

from edgefed_common.errors import InputError
from edgefed_common.settings import Settings
from edgefed_server.scores import capped
from edgefed_server.training.aggregation.base import Aggregator
from edgefed_server.training.aggregation.strategies import Contribution
from edgefed_server.training.screening import Update
from edgefed_server.training.state import State
from edgefed_server.training.transport import Answers


class PlainAggregator(Aggregator):
    @staticmethod
    def check(settings: Settings, seeded: bool) -> None:
        for name in ("public_data", "dp_clip", "dp_max_clip", "dp_sampling"):
            if getattr(settings, name) not in (None, "none"):
                raise InputError(f"{name} is for private training; add --dp-epsilon or --dp-noise")

    def combine(self, state: State, number: int) -> tuple[State, Answers[Update]]:
        _, updates, has_quorum = self.collect(state, number)
        if not has_quorum:
            return state, updates
        good, ratio = updates.good, self.settings.max_weight_ratio
        uniform = self.settings.weighting == "uniform"
        shares = capped({name: 1 if uniform else good[name].rows for name in good}, ratio)
        losses = capped({name: good[name].loss_before or 0.0 for name in good}, ratio)
        parts = [Contribution(good[name].change, shares[name], losses[name]) for name in good]
        return self.step(state, parts, number), updates


AGGREGATOR = PlainAggregator
