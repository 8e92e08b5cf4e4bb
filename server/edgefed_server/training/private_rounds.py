"""Privacy within a training session: choosing the noise, keeping the budget, and each release."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from edgefed_common.errors import InputError
from edgefed_common.layout import Floats, Layout, Mask, TensorSpec
from edgefed_common.settings import Settings
from edgefed_server.privacy import mechanism
from edgefed_server.privacy.accountant import NEIGHBOURING, Accountant
from edgefed_server.privacy.ledger import Ledger
from edgefed_server.privacy.rules import protects_statistics
from edgefed_server.records import PrivacyResult
from edgefed_server.training import sampling

_FIRST_CLIP_NORM = 0.2
_MAX_CLIP_NORM = 0.3
"""Noise lengthens the updates, which raises the clip norm and so the noise: a cap ends that."""
_DROWNING_NOISE = 0.15
"""The noise multiplier for each device in a round, above which Dry Bean hardly learns."""
_LEAST_VARIANCE = 1e-3


class Guarantee(msgspec.Struct, frozen=True):
    """Fixed before the first round."""

    accountant: Accountant
    noise_multiplier: float

    def warnings(self) -> list[str]:
        z, planned = self.noise_multiplier, self.accountant.planned
        if z / planned <= _DROWNING_NOISE:
            return []
        return [
            f"a noise multiplier of {z:.3g} is likely to drown the updates of {planned} devices a "
            f"round; it suits {int(z / _DROWNING_NOISE) + 1} or more. Use more devices, fewer "
            "rounds or a larger epsilon"
        ]


def plan_guarantee(settings: Settings, names: Sequence[str]) -> Guarantee:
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


def moving_weights(layout: Layout) -> Mask:
    """Those that training changes. Frozen layers depend on nobody's data, and get no noise."""

    def layer(tensor: TensorSpec) -> str:
        return tensor.name.partition("/")[2].rpartition("/")[0]  # Names are INDEX/LAYER/WEIGHT.

    frozen = {layer(t) for t in layout.tensors if not t.trainable and "moving_" not in t.name}
    return layout.where(lambda tensor: tensor.trainable or layer(tensor) not in frozen)


@dataclass(frozen=True)
class PrivateRounds:
    settings: Settings
    guarantee: Guarantee
    layout: Layout
    ledger: Ledger
    session: str
    simulated: bool

    def epsilon(self) -> float:
        return self._epsilon(self._most_releases())

    def can_afford(self, sampled: Sequence[str]) -> bool:
        if self.settings.dp_epsilon is None:
            return True
        spent = self.ledger.releases(self.session)
        most = max(spent.get(name, 0) for name in self._charged(sampled))
        return self._epsilon(most + 1) <= self.settings.dp_epsilon

    def release(
        self,
        sampled: Sequence[str],
        changes: Sequence[Floats],
        clip_norm: float | None,
        round_number: int,
    ) -> tuple[Floats, float]:
        """Charge the ledger, then give the noised mean update and the next clip norm."""
        settings, z = self.settings, self.guarantee.noise_multiplier
        most = settings.dp_max_clip or max(_MAX_CLIP_NORM, settings.dp_clip or 0)
        clip_norm = clip_norm or min(most, settings.dp_clip or _FIRST_CLIP_NORM)
        # Whoever knows the seed could subtract the noise, so only a simulation uses it.
        seed = sampling.seed_for(settings, "noise", round_number)
        random = np.random.default_rng(seed if self.simulated else secrets.randbits(128))
        moves = moving_weights(self.layout)
        self.ledger.charge(self.session, self._charged(sampled), z)
        mean = np.zeros(self.layout.size, np.float32)
        mean[moves], unclipped = mechanism.release(
            [change[moves] for change in changes],
            int(moves.sum()),
            clip_norm,
            z,
            self.guarantee.accountant.planned,
            random,
        )
        return mean, mechanism.next_clip_norm(clip_norm, unclipped, settings.dp_quantile, most)

    def with_sound_variances(self, weights: Floats) -> Floats:
        """Noise can push a moving variance below zero."""
        variances = self.layout.where(lambda tensor: "moving_variance" in tensor.name)
        return np.where(variances, np.maximum(weights, np.float32(_LEAST_VARIANCE)), weights)

    def result(self) -> PrivacyResult:
        return PrivacyResult(
            noise_multiplier=self.guarantee.noise_multiplier,
            neighbouring=NEIGHBOURING[self.settings.dp_sampling],
            releases=self._most_releases(),
            unprotected_statistics=not protects_statistics(self.settings),
        )

    def _charged(self, sampled: Sequence[str]) -> Sequence[str]:
        """With amplification a round costs every device the same, sampled or not."""
        return sampled if self.settings.dp_sampling == "none" else ["every device"]

    def _most_releases(self) -> int:
        return max(self.ledger.releases(self.session).values(), default=0)

    def _epsilon(self, releases: int) -> float:
        return self.guarantee.accountant.epsilon(self.guarantee.noise_multiplier, releases)
