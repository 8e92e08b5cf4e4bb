"""Figures as parts of one long integer, with room for every device's to be added."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgefed_common.settings import MOST_SUMMED

Figures = NDArray[Any]
"""Floats, or exact fractions where a float64 would lose a small spread to a large mean."""


class Field(NamedTuple):
    """So many figures, each between -`bound` and `bound`, in `bits` of which the sum needs some."""

    size: int
    bound: float
    bits: int = 32

    @property
    def levels(self) -> int:
        """How many lie between 0 and the bound. A power of two keeps whole numbers whole."""
        return 1 << self.bits - MOST_SUMMED.bit_length() - 1

    @property
    def step(self) -> Fraction:
        return Fraction(self.bound) / self.levels


def vector_bytes(fields: Sequence[Field]) -> int:
    return sum(field.size * field.bits // 8 for field in fields)


def encode(fields: Sequence[Field], figures: Sequence[Any]) -> bytes:
    """One device's finite figures. One that is past its bound counts as the bound."""
    parts = []
    for field, values in zip(fields, figures, strict=True):
        levels, step = field.levels, field.step
        values = np.reshape(values, field.size)
        if field.bits == 32:
            steps = np.rint(values.astype(np.float64) / float(step)).clip(-levels, levels)
            parts.append((steps + levels).astype("<u4").tobytes())
            continue
        for value in values.tolist():
            count = max(-levels, min(round(Fraction(value) / step), levels)) if value else 0
            parts.append((count + levels).to_bytes(field.bits // 8, "little"))
    return b"".join(parts)


def decode(fields: Sequence[Field], total: bytes, devices: int) -> list[Figures]:
    """The sums over so many devices. Raises ValueError if they cannot have given them."""
    sums, at = [], 0
    for field in fields:
        width, most = field.bits // 8, devices * field.levels
        part, step = total[at : (at := at + field.size * width)], field.step
        if field.bits == 32:
            steps = np.frombuffer(part, "<u4").astype(np.int64) - most
            sums.append(steps * float(step))
        else:
            numbers = (part[n : n + width] for n in range(0, len(part), width))
            steps = np.array([int.from_bytes(n, "little") - most for n in numbers], object)
            sums.append(steps * np.array(step))
        if (steps > most).any():
            raise ValueError("its figures are past their bounds")
    return sums


class Histogram(NamedTuple):
    """Sizes in bins from 2**-octaves to 2**octaves, for extremes and medians, which do not add."""

    octaves: int
    bins_an_octave: float

    @property
    def _bins(self) -> int:
        """The first is for 0."""
        return round(2 * self.octaves * self.bins_an_octave) + 2

    def field(self, figures: int) -> Field:
        return Field(figures * self._bins, 1)

    def marks(self, sizes: Sequence[float]) -> Figures:
        """For each figure, a 1 in the first bin that is no smaller."""
        bins = np.searchsorted(self._edges(), sizes).clip(max=self._bins - 1)
        return np.asarray(np.equal.outer(bins, np.arange(self._bins)))

    def sizes(self, counts: Figures, devices: int) -> NDArray[np.float64]:
        """A row for each figure, with the devices' sizes from the least up."""
        counts = counts.reshape(-1, self._bins)
        if (counts < 0).any() or (counts % 1).any() or (counts.sum(axis=1) != devices).any():
            raise ValueError("its histograms do not count each device once")
        return np.array([self._edges().repeat(row.astype(np.intp)) for row in counts])

    def _edges(self) -> NDArray[np.float64]:
        return np.append(0, np.logspace(-self.octaves, self.octaves, self._bins - 1, base=2))
