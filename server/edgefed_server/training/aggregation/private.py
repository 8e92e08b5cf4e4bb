"""Only a noised sum of clipped updates reaches the model, and each one is charged to a budget."""

import secrets
from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from edgefed_common.errors import InputError
from edgefed_common.layout import Floats, Layout, Mask, TensorSpec
from edgefed_common.settings import Settings
from edgefed_common.tensors import Tensor
from edgefed_server.privacy import mechanism
from edgefed_server.privacy.accountant import NEIGHBOURING, Accountant, Guarantee
from edgefed_server.records import PrivacyResult
from edgefed_server.training import sampling
from edgefed_server.training.aggregation.base import Aggregator
from edgefed_server.training.aggregation.strategies import STRATEGIES, Contribution
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.screening import Update
from edgefed_server.training.state import Halt, State
from edgefed_server.training.transport import Answers

_FIRST_CLIP_NORM = 0.2
_MAX_CLIP_NORM = 0.3
"""Noise lengthens the updates, which raises the clip norm and so the noise: a cap ends that."""
_LEAST_VARIANCE = 1e-3


class PrivateAggregator(Aggregator):
    steered_by_scores = False  # Choosing by devices' data would be a release of its own.

    def __init__(self, cohort: Cohort) -> None:
        super().__init__(cohort)
        assert cohort.setup.guarantee
        self._accountant = cohort.setup.guarantee.accountant
        self._noise = cohort.setup.guarantee.noise_multiplier
        self._ledger, self._session = cohort.host.ledger, cohort.setup.session

    @staticmethod
    def check(settings: Settings, seeded: bool) -> None:
        if STRATEGIES[settings.strategy].needs_each_update:
            raise InputError(
                f"{settings.strategy} cannot be private: it needs each device's own update, and "
                "the noise protects only their plain sum; choose another strategy"
            )
        if settings.public_data is None and not settings.allow_unprotected_statistics:
            raise InputError(
                "feature scaling, int8 ranges and scores come from the devices' data, and the "
                "noise does not protect them; give --public-data FILE to take them from there, or "
                "accept that with --allow-unprotected-statistics"
            )
        if settings.dp_sampling != "none" and not seeded:
            raise InputError(
                f"dp_sampling={settings.dp_sampling} holds only in a simulation: a real fleet "
                "samples whoever is online, which is neither random nor secret; remove it"
            )
        if settings.dp_sampling != "none" and settings.quorum:
            raise InputError("a quorum changes who is sampled, so it cannot go with dp_sampling")

    @staticmethod
    def guarantee(settings: Settings, names: Sequence[str]) -> Guarantee:
        planned = sampling.sample_size(settings, len(names))
        accountant = Accountant(
            settings.dp_sampling, settings.dp_delta, planned, len(names), settings.fraction
        )
        noise, budget = settings.dp_noise, settings.dp_epsilon
        if noise is None:
            assert budget is not None
            releases = settings.rounds
            if settings.dp_sampling == "none" and planned < len(names):
                rounds = (sampling.sample(settings, names, n + 1) for n in range(settings.rounds))
                releases = max(Counter(name for sampled in rounds for name in sampled).values())
            noise = accountant.noise_for(budget, releases)
        if budget is not None and (first := accountant.epsilon(noise, 1)) > budget:
            raise InputError(
                f"one round at a noise multiplier of {noise:g} costs epsilon {first:.3g}, over the "
                f"budget of {budget:g}; raise --dp-noise or --dp-epsilon"
            )
        return Guarantee(accountant, noise)

    def combine(self, state: State, number: int) -> tuple[State, Answers[Update]]:
        sampled, updates, has_quorum = self.collect(state, number)
        if not has_quorum:
            return state, updates
        self._ledger.charge(self._session, self._charged(sampled), self._noise)
        mean, clip_norm = self._release(updates, state.clip_norm, number)
        state = self.step(state, [Contribution(mean, 1.0)], number)
        # Noise can push a moving variance below zero.
        variances = self.cohort.plan.layout.where(lambda tensor: "moving_variance" in tensor.name)
        weights = state.weights.array()
        weights = np.where(variances, np.maximum(weights, np.float32(_LEAST_VARIANCE)), weights)
        return replace(state, weights=Tensor.of(weights), clip_norm=clip_norm), updates

    def quorum(self, sampled: Sequence[str], needed: int) -> int:
        if (budget := self.settings.dp_epsilon) is not None:
            spent = self._ledger.releases(self._session)
            most = max(spent.get(name, 0) for name in self._charged(sampled))
            if self._accountant.epsilon(self._noise, most + 1) > budget:
                raise Halt("budget_spent", f"another round would pass epsilon {budget:g}")
        # Amplification needs a release in every round, even of noise alone.
        return needed if self.settings.dp_sampling == "none" else 0

    def privacy(self) -> PrivacyResult:
        releases = max(self._ledger.releases(self._session).values(), default=0)
        return PrivacyResult(
            noise_multiplier=self._noise,
            neighbouring=NEIGHBOURING[self.settings.dp_sampling],
            releases=releases,
            unprotected_statistics=self.settings.public_data is None,
            epsilon=self._accountant.epsilon(self._noise, releases),
        )

    def _release(
        self, updates: Answers[Update], clip_norm: float | None, number: int
    ) -> tuple[Floats, float]:
        """The noised mean update, and the next clip norm."""
        settings, layout = self.settings, self.cohort.plan.layout
        most = settings.dp_max_clip or max(_MAX_CLIP_NORM, settings.dp_clip or 0)
        clip_norm = clip_norm or min(most, settings.dp_clip or _FIRST_CLIP_NORM)
        # Whoever knows the seed could subtract the noise.
        seed = sampling.seed_for(settings, "noise", number)
        random = np.random.default_rng(seed if self.cohort.host.seeded else secrets.randbits(128))
        moves, mean = moving_weights(layout), np.zeros(layout.size, np.float32)
        changes = [update.change[moves] for update in updates.good.values()]
        mean[moves], unclipped = mechanism.release(
            changes, int(moves.sum()), clip_norm, self._noise, self._accountant.planned, random
        )
        return mean, mechanism.next_clip_norm(clip_norm, unclipped, settings.dp_quantile, most)

    def _charged(self, sampled: Sequence[str]) -> Sequence[str]:
        """With amplification a round costs every device the same, sampled or not."""
        return sampled if self.settings.dp_sampling == "none" else ["every device"]


def moving_weights(layout: Layout) -> Mask:
    """Those that training changes. Frozen layers depend on nobody's data, and get no noise."""

    def layer(tensor: TensorSpec) -> str:
        return tensor.name.partition("/")[2].rpartition("/")[0]  # Names are INDEX/LAYER/WEIGHT.

    frozen = {layer(t) for t in layout.tensors if not t.trainable and "moving_" not in t.name}
    return layout.where(lambda tensor: tensor.trainable or layer(tensor) not in frozen)


AGGREGATOR = PrivateAggregator
