"""A window that slides over one or two axes, as convolutions and pooling have."""

import math
from dataclasses import dataclass

import numpy as np

from edgefed_models.graph.symbol import Symbol, apply, concatenate, constant, resized


@dataclass(frozen=True)
class Stencil:
    """Each tuple has an entry for each axis between the rows and the channels."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: str

    @property
    def axes(self) -> range:
        """Innermost first, so that taps come out in the order of a Keras kernel."""
        return range(len(self.size), 0, -1)

    def _extent(self, axis: int) -> int:
        return (self.size[axis - 1] - 1) * self.dilation[axis - 1] + 1

    def places(self, length: int, axis: int) -> int:
        room = length - self._extent(axis) + 1 if self.padding == "valid" else length
        return math.ceil(room / self.strides[axis - 1])

    def margins(self, length: int, axis: int) -> tuple[int, int]:
        if self.padding == "causal":
            return self._extent(axis) - 1, 0
        covered = (self.places(length, axis) - 1) * self.strides[axis - 1] + self._extent(axis)
        missing = max(covered - length, 0)
        return missing // 2, missing - missing // 2

    def taps(self, x: Symbol, axis: int, fill: float = 0.0) -> list[Symbol]:
        """For each offset within the window, the elements of x there at each of its places."""
        offsets = range(0, self._extent(axis), self.dilation[axis - 1])
        return self._runs(x, axis, [(offset, 1) for offset in offsets], fill)

    def patches(self, x: Symbol) -> Symbol:
        """At each place, all that the window covers, along the last axis."""
        last, *others = self.axes
        size, stride = self.size[-1], self.strides[-1]
        if self.dilation[-1] == 1:
            # Neighbouring taps lie side by side in memory, and copy much faster as one run.
            spans = [(start, min(stride, size - start)) for start in range(0, size, stride)]
            x = concatenate(self._runs(x, last, spans, 0.0), -1)
        else:
            others.insert(0, last)
        for axis in others:
            x = concatenate(self.taps(x, axis), -1)
        return x

    def _runs(
        self, x: Symbol, axis: int, spans: list[tuple[int, int]], fill: float
    ) -> list[Symbol]:
        """Each span is an offset within the window and a length, and stays within one stride."""
        length, stride = x.shape[axis], self.strides[axis - 1]
        places, (before, after) = self.places(length, axis), self.margins(length, axis)
        shape = resized(x.shape, axis, places)[:-1]
        inner = math.prod(x.shape[axis + 1 :])
        # XNNPACK pads and slices a matrix far faster than the same memory under more axes.
        x = x.reshape(-1, length * inner).pad(1, before * inner, after * inner)
        if fill and before + after:
            margins = np.pad(np.zeros(length), (before, after), constant_values=fill)
            x += constant(np.repeat(margins, inner))
        # It has no strided slice either, so the axis is folded at each stride.
        rows, needed = x.shape[0], (places + spans[-1][0] // stride) * stride * inner
        x = x.slice(1, 0, min(needed, x.shape[1])).pad(1, 0, max(needed - x.shape[1], 0))
        folded = x.reshape(-1, stride * inner)
        runs = []
        for offset, count in spans:
            at, phase = divmod(offset, stride)
            width = count * inner
            run = folded.slice(1, phase * inner, phase * inner + width).reshape(rows, -1)
            runs.append(run.slice(1, at * width, (at + places) * width).reshape(*shape, -1))
        return runs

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
