"""Epsilon, from dp-accounting, under each of the three assumptions that `dp_sampling` names."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from edgefed_server.records import PrivacyResult

NEIGHBOURING = {
    "none": "Two fleets are neighbours if one device's updates are added or removed. No "
    "amplification from sampling is claimed: epsilon covers the busiest device's rounds.",
    "poisson": "Two fleets are neighbours if one device is added or removed. Each device is "
    "sampled independently in each round, and who was sampled is assumed secret.",
    "fixed": "Two fleets are neighbours if one device is replaced by another. A fixed number is "
    "sampled in each round, and who was sampled is assumed secret.",
}
_DROWNING_NOISE = 0.15
"""The noise multiplier for each device in a round, above which Dry Bean hardly learns."""


class Accountant(msgspec.Struct, frozen=True):
    sampling: Literal["none", "poisson", "fixed"]
    delta: float
    planned: int
    """The number of devices in a round."""
    population: int
    rate: float
    """The chance of being sampled, under Poisson sampling."""

    def epsilon(self, noise_multiplier: float, releases: int) -> float:
        if self.sampling == "none" or not releases:
            return composed_epsilon([noise_multiplier] * releases, self.delta)
        import dp_accounting as dp

        if self.sampling == "poisson":
            relation = dp.NeighboringRelation.ADD_OR_REMOVE_ONE
            event = dp.PoissonSampledDpEvent(self.rate, dp.GaussianDpEvent(noise_multiplier))
        else:
            noise_multiplier = self.unamplified(noise_multiplier)
            relation = dp.NeighboringRelation.REPLACE_ONE
            event = dp.SampledWithoutReplacementDpEvent(
                self.population, self.planned, dp.GaussianDpEvent(noise_multiplier)
            )
        accountant = dp.rdp.RdpAccountant(neighboring_relation=relation)
        amplified = float(accountant.compose(event, releases).get_epsilon(self.delta))
        # With little noise, Renyi accounting loses more than sampling gains. Both bounds hold.
        return min(amplified, composed_epsilon([noise_multiplier] * releases, self.delta))

    def unamplified(self, noise_multiplier: float) -> float:
        """Replacing a device moves the sum by twice the clip norm."""
        return noise_multiplier / 2 if self.sampling == "fixed" else noise_multiplier

    def noise_for(self, epsilon: float, releases: int) -> float:
        """The least noise multiplier, to 0.1%, that keeps these releases within the budget."""
        low, high = 1e-3, 1e6
        while high > low * 1.001:
            middle = (low * high) ** 0.5
            if self.epsilon(middle, releases) > epsilon:
                low = middle
            else:
                high = middle
        return high


def composed_epsilon(noise_multipliers: Iterable[float], delta: float) -> float:
    """Gaussian mechanisms compose exactly into one whose z^-2 is their sum (Dong et al. 2019)."""
    precision = sum(z**-2 for z in noise_multipliers)
    if not precision:
        return 0.0
    import dp_accounting as dp  # It brings SciPy, which a server without privacy never needs.

    return float(dp.get_epsilon_gaussian(precision**-0.5, delta))


def noise_behind(epsilon: float, delta: float) -> float:
    """The noise multiplier of the one release that costs this much."""
    import dp_accounting as dp

    return float(dp.get_sigma_gaussian(epsilon, delta))


class Guarantee(msgspec.Struct, frozen=True):
    """Fixed before the first round."""

    accountant: Accountant
    noise_multiplier: float
    earlier: PrivacyResult | None = None
    """That of the run which this one continues."""

    def warnings(self) -> list[str]:
        z, planned = self.noise_multiplier, self.accountant.planned
        if z / planned <= _DROWNING_NOISE:
            return []
        return [
            f"a noise multiplier of {z:.3g} is likely to drown the updates of {planned} devices a "
            f"round; it suits {int(z / _DROWNING_NOISE) + 1} or more. Use more devices, fewer "
            "rounds or a larger epsilon"
        ]
