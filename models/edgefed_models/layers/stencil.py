"""A window that slides over one or two axes, as convolutions and pooling have."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgefed_models.graph.symbol import Symbol, apply, concatenate
from edgefed_models.layers.shifts import gathered, shifted, side_by_side, strided

Margins = tuple[int, int]


@dataclass(frozen=True)
class Stencil:
    """Each tuple has an entry for each axis between the rows and the channels."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: str | tuple[Margins, ...]

    @property
    def axes(self) -> range:
        """Innermost first, so that taps come out in the order of a Keras kernel."""
        return range(len(self.size), 0, -1)

    def _extent(self, axis: int) -> int:
        return (self.size[axis - 1] - 1) * self.dilation[axis - 1] + 1

    def places(self, length: int, axis: int) -> int:
        if not isinstance(self.padding, str):
            length += sum(self.padding[axis - 1])
        room = length if self.padding in ("same", "causal") else length - self._extent(axis) + 1
        return math.ceil(room / self.strides[axis - 1])

    def margins(self, length: int, axis: int) -> Margins:
        if not isinstance(self.padding, str):
            return self.padding[axis - 1]
        if self.padding == "causal":
            return self._extent(axis) - 1, 0
        covered = (self.places(length, axis) - 1) * self.strides[axis - 1] + self._extent(axis)
        missing = max(covered - length, 0)
        return missing // 2, missing - missing // 2

    def shifts(self, length: int, axis: int) -> range:
        """Where each tap lies when the window is at its first place."""
        before, _ = self.margins(length, axis)
        return range(-before, self._extent(axis) - before, self.dilation[axis - 1])

    def grouped(self, shape: Sequence[int], group: int) -> "Stencil":
        """The window that covers this many neighbouring places of the last axis at once."""
        margins = tuple(self.margins(shape[axis], axis) for axis in reversed(self.axes))
        size, stride = self.size[-1] + (group - 1) * self.strides[-1], self.strides[-1] * group
        return Stencil(
            (*self.size[:-1], size), (*self.strides[:-1], stride), self.dilation, margins
        )

    def without(self, shape: Sequence[int], axes: Sequence[int]) -> "Stencil":
        """The window that leaves these axes as they are."""
        kept = [
            (1, (0, 0)) if axis in axes else (self.size[axis - 1], self.margins(shape[axis], axis))
            for axis in reversed(self.axes)
        ]
        size, margins = zip(*kept, strict=True)
        return replace(self, size=size, padding=margins)

    def taps(self, x: Symbol, axis: int, fill: float = 0.0) -> list[Symbol]:
        """For each offset within the window, the elements of x there at each of its places."""
        shifts, places = self.shifts(x.shape[axis], axis), self.places(x.shape[axis], axis)
        if self.strides[axis - 1] == 1:
            return shifted(x, axis, shifts, places, fill)
        return strided(x, axis, self.strides[axis - 1], [(at, 1) for at in shifts], places, fill)

    def patches(self, x: Symbol) -> Symbol:
        """At each place, all that the window covers, along the last axis."""
        for axis in self.axes:
            length, stride = x.shape[axis], self.strides[axis - 1]
            shifts, places = self.shifts(length, axis), self.places(length, axis)
            if stride == 1:
                x = gathered(x, axis, shifts, places)
            elif axis == len(self.size) and shifts.step == 1:
                # Neighbouring taps lie side by side in memory, and copy much faster as one run.
                starts = [at for at in shifts if at == shifts[0] or at % stride == 0]
                spans = zip(starts, np.diff([*starts, shifts.stop]).tolist(), strict=True)
                x = side_by_side(strided(x, axis, stride, list(spans), places, 0.0))
            else:
                x = side_by_side(self.taps(x, axis))
        return x

    def transposed_patches(self, x: Symbol) -> Symbol:
        """With a column for each place, for strides of 1. The copies run along whole lines here."""
        columns = x.transpose(len(x.shape) - 1, *range(len(x.shape) - 1))
        for axis in self.axes:
            shifts, places = self.shifts(x.shape[axis], axis), self.places(x.shape[axis], axis)
            columns = concatenate(shifted(columns, axis + 1, shifts, places, 0.0), 0)
        return columns.reshape(columns.shape[0], -1)

    def counts(self, length: int, axis: int) -> list[int]:
        """How many elements, padding aside, the window covers at each place."""
        size, stride = self.size[axis - 1], self.strides[axis - 1]
        before, _ = self.margins(length, axis)
        starts = (place * stride - before for place in range(self.places(length, axis)))
        return [min(start + size, length) - max(start, 0) for start in starts]

    def native(self, op: str, x: Symbol, constants: list[Symbol], channels: int) -> Symbol:
        """LiteRT's own operator, to which a single axis is an image one pixel high."""
        places = [self.places(x.shape[axis], axis) for axis in reversed(self.axes)]
        if self.padding == "causal":
            x = x.pad(1, *self.margins(x.shape[1], 1))
        flat = (1,) * (2 - len(self.size))
        return apply(
            op,
            [x.reshape(x.shape[0], *flat, *x.shape[1:]), *constants],
            (x.shape[0], *flat, *places, channels),
            size=flat + self.size,
            strides=flat + self.strides,
            dilation=flat + self.dilation,
            padding="same" if self.padding == "same" else "valid",
        )
