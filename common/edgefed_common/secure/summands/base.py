"""What every summand has, and the exact figures that several are made of."""

from fractions import Fraction
from typing import Any

import msgspec
import numpy as np

from edgefed_common.data import Survey
from edgefed_common.secure.fixed_point import Field, Figures


class BaseSummand(msgspec.Struct, frozen=True, tag=True):
    def fields(self) -> list[Field]:
        raise NotImplementedError

    def figures(self, reply: Any, survey: Survey) -> list[Any]:
        """A device's part, field by field. It raises EdgefedError if it should have none."""
        raise NotImplementedError

    def cautions(self, survey: Survey) -> tuple[str, ...]:
        """What the server would have told of this device, had it seen its figures."""
        return ()

    def total(self, sums: list[Figures], devices: int) -> Any:
        """Raises ValueError if so many sound devices could not have given these sums."""
        raise NotImplementedError


def scalars(count: int) -> Field:
    """To 2**-37, and with room for a hundred million rows of the greatest loss."""
    return Field(count, 2.0**80, 128)


def squares(count: int) -> Field:
    """With room for the square of any float32, and for the digits of a small one."""
    return Field(count, 2.0**300, 640)


def powers_of(weights: Figures, means: Figures, variances: Figures) -> list[list[Fraction]]:
    """The weighted sums of 1, of the values and of their squares."""
    weight, mean, variance = (
        np.array([*map(Fraction, own.tolist())]) for own in (weights, means, variances.clip(min=0))
    )
    return [[*weight], [*weight * mean], [*weight * (variance + mean * mean)]]


def moments_of(powers: Figures) -> tuple[Figures, Figures, Figures]:
    """Each column's weight, mean and variance."""
    weight, values, squares = powers.reshape(3, -1)
    if (weight < 0).any() or (squares < 0).any():
        raise ValueError("it has squares below 0")
    mean, mean_square = (own / np.where(weight > 0, weight, 1) for own in (values, squares))
    variance = (mean_square - mean * mean).astype(float)
    # That much is the rounding of the devices' own means, and leaves a constant column constant.
    variance[variance <= (1e-12 * mean.astype(float)) ** 2 + 1e-90] = 0
    return weight.astype(float), mean.astype(float), variance
