"""Only a noised sum of clipped updates reaches the model, and each one is charged to a budget."""

import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.settings import Settings
from edgefed_common.tensors import Tensor
from edgefed_server.lineage import Lineage
from edgefed_server.privacy import mechanism
from edgefed_server.privacy.accountant import (
    NEIGHBOURING,
    Accountant,
    Guarantee,
    composed_epsilon,
    noise_behind,
)
from edgefed_server.records import PrivacyResult
from edgefed_server.training import sampling
from edgefed_server.training.aggregation.base import Aggregator
from edgefed_server.training.aggregation.strategies import STRATEGIES, Contribution
from edgefed_server.training.cohort import Cohort
from edgefed_server.training.roster import Roster
from edgefed_server.training.screening import Update
from edgefed_server.training.state import Halt, State
from edgefed_server.training.transport import Answers

_FIRST_CLIP_NORM = 0.2
_MAX_CLIP_NORM = 0.3
"""Noise lengthens the updates, which raises the clip norm and so the noise: a cap ends that."""
_LEAST_VARIANCE = 1e-3


class PrivateAggregator(Aggregator):
    steered_by_scores = False  # Choosing by devices' data would be a release of its own.
    unread: ClassVar[tuple[str, ...]] = ("early_stop_window", "weighting", "suspects")

    def __init__(self, cohort: Cohort) -> None:
        super().__init__(cohort)
        assert cohort.setup.guarantee
        self._accountant = cohort.setup.guarantee.accountant
        self._noise = cohort.setup.guarantee.noise_multiplier
        self._ledger, self._session = cohort.host.ledger, cohort.setup.session
        self._earlier = cohort.setup.guarantee.earlier
        given = self.settings.dp_clip or 0
        self._most_clip = self.settings.dp_max_clip or max(_MAX_CLIP_NORM, given)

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
    def guarantee(roster: Roster, lineage: Lineage | None) -> Guarantee:
        """None of it may depend on which devices have turned up, or on their data."""
        settings, host = roster.settings, roster.host
        names = sorted({*(settings.devices or host.enrolled().values())})
        names = names or (sorted({*roster.members, *roster.left_out}) if host.fixed_members else [])
        population = settings.dp_population or len(names) or settings.min_clients
        planned = sampling.sample_size(settings, population)
        accountant = Accountant(
            settings.dp_sampling, settings.dp_delta, planned, population, settings.fraction
        )
        noise, budget = settings.dp_noise, settings.dp_epsilon
        if noise is None:
            assert budget is not None
            releases = settings.rounds
            if settings.dp_sampling == "none" and planned < population == len(names):
                rounds = (sampling.sample(settings, names, n + 1) for n in range(settings.rounds))
                releases = max(Counter(name for sampled in rounds for name in sampled).values())
            noise = accountant.noise_for(budget, releases)
        if budget is not None and (first := accountant.epsilon(noise, 1)) > budget:
            raise InputError(
                f"one round at a noise multiplier of {noise:g} costs epsilon {first:.3g}, over the "
                f"budget of {budget:g}; raise --dp-noise or --dp-epsilon"
            )
        guarantee = Guarantee(accountant, noise, earlier := _earlier(roster, lineage))
        for text in (*guarantee.warnings(), *_cautions(roster, population, lineage, earlier)):
            roster.note(text, "warning")
        return guarantee

    def resume(self, state: State) -> None:
        """The ledger may be older than the checkpoint, after a restore."""
        spent, charged = state.spent, self._ledger.releases(self._session)
        if spent is None:  # Release 0.1.0 did not record it. No device was in more rounds than all.
            least = sum(record.clients_ok for record in state.history[1:])
            lost = sum(charged.values()) < least
            spent = dict.fromkeys(self._charged(state.online), state.round) if lost else {}
        for count in range(max(spent.values(), default=0)):
            if behind := [name for name in spent if charged.get(name, 0) <= count < spent[name]]:
                self._ledger.charge(self._session, behind, self._noise)

    def combine(self, state: State, number: int) -> tuple[State, Answers[Update]]:
        sampled, updates, has_quorum = self.collect(state, number)
        if not has_quorum:
            return state, updates
        self._ledger.charge(self._session, self._charged(sampled), self._noise)
        mean, clip_norm = self._release(updates, self.clip_norm(state), number)
        state = self.step(state, [Contribution(mean, 1.0)], number)
        # Noise can push a moving variance below zero.
        variances = self.moves & self.cohort.plan.layout.where(
            lambda t: "moving_variance" in t.name
        )
        weights = state.weights.array()
        weights = np.where(variances, np.maximum(weights, np.float32(_LEAST_VARIANCE)), weights)
        spent = self._ledger.releases(self._session)
        return replace(state, weights=Tensor.of(weights), clip_norm=clip_norm, spent=spent), updates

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
        settings, earlier = self.settings, self._earlier
        epsilon = own = self._accountant.epsilon(self._noise, releases)
        noises = [self._accountant.unamplified(self._noise)] * releases
        if earlier and earlier.composed_noise:
            noises.append(earlier.composed_noise)
            epsilon = composed_epsilon(noises, settings.dp_delta)
        if (continues := self.cohort.setup.continues) is None:
            continues = settings.model.endswith(".keras")
        open_start = earlier.unprotected_start if earlier else continues
        open_scaling = earlier.unprotected_statistics if earlier else continues
        return PrivacyResult(
            noise_multiplier=self._noise,
            neighbouring=NEIGHBOURING[settings.dp_sampling],
            releases=releases,
            unprotected_statistics=open_scaling or settings.public_data is None,
            epsilon=epsilon,
            delta=settings.dp_delta,
            session_epsilon=own,
            sessions=1 + ((earlier.sessions or 1) if earlier else 0),
            composed_noise=sum(z**-2 for z in noises) ** -0.5 if noises else None,
            planned=self._accountant.planned,
            unprotected_start=open_start,
            seeded=self.cohort.host.seeded,
        )

    def clip_norm(self, state: State) -> float:
        return state.clip_norm or min(self._most_clip, self.settings.dp_clip or _FIRST_CLIP_NORM)

    def clipped_sum(self, updates: Answers[Update], clip_norm: float) -> mechanism.ClippedSum:
        changes = [update.change[self.moves] for update in updates.good.values()]
        return mechanism.clipped_sum(changes, clip_norm)

    def _release(
        self, updates: Answers[Update], clip_norm: float, number: int
    ) -> tuple[Floats, float]:
        """The noised mean update, and the next clip norm."""
        settings, layout, most = self.settings, self.cohort.plan.layout, self._most_clip
        # Whoever knows the seed could subtract the noise.
        seed = sampling.seed_for(settings, "noise", number)
        random = np.random.default_rng(seed if self.cohort.host.seeded else secrets.randbits(128))
        moves, mean = self.moves, np.zeros(layout.size, np.float32)
        clipped = self.clipped_sum(updates, clip_norm)
        mean[moves], unclipped = mechanism.release(
            clipped, int(moves.sum()), clip_norm, self._noise, self._accountant.planned, random
        )
        return mean, mechanism.next_clip_norm(clip_norm, unclipped, settings.dp_quantile, most)

    def _charged(self, sampled: Sequence[str]) -> Sequence[str]:
        """With amplification a round costs every device the same, sampled or not."""
        return sampled if self.settings.dp_sampling == "none" else ["every device"]


def _earlier(roster: Roster, lineage: Lineage | None) -> PrivacyResult | None:
    """What the run that is continued has spent, if its noise protects anything."""
    earlier, delta = lineage.privacy if lineage else None, roster.settings.dp_delta
    if earlier is None or (earlier.seeded and not roster.host.seeded):
        return None
    if earlier.composed_noise or not earlier.epsilon:
        return earlier
    # Release 0.1.0 stated one training session's epsilon. The ledger bounds any before that.
    noise = noise_behind(earlier.epsilon, earlier.delta or delta)
    if earlier.sessions is None and (spent := roster.host.ledger.totals(delta)):
        noise = min(noise, noise_behind(max(spent.values()), delta))
    return replace(earlier, composed_noise=noise)


def _cautions(
    roster: Roster, population: int, lineage: Lineage | None, earlier: PrivacyResult | None
) -> Iterator[str]:
    if not population / 1.5 <= len(roster.members) <= population * 1.5:
        yield (
            f"the sums are scaled for a fleet of {population:,}, and {len(roster.members):,} "
            "devices are taking part; set dp_population to the number that you expect"
        )
    if lineage and not earlier:
        yield "epsilon does not cover the run that this continues, nor the scaling that it keeps"
    elif earlier and earlier.unprotected_statistics and roster.settings.public_data:
        yield "the scaling is that of the run which this continues, and epsilon does not cover it"


AGGREGATOR = PrivateAggregator
