"""A window that slides over one or two axes, as convolutions and pooling have."""

import math
from dataclasses import dataclass

import numpy as np

from edgefed_models.graph.tensor import Tensor, apply, constant, resized


@dataclass(frozen=True)
class Window:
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

    def taps(self, x: Tensor, axis: int, fill: float = 0.0) -> list[Tensor]:
        """For each offset within the window, the elements of x there at each of its places."""
        length, stride = x.shape[axis], self.strides[axis - 1]
        places, margins = self.places(length, axis), self.margins(length, axis)
        shape = resized(x.shape, axis, places)
        inner = math.prod(x.shape[axis + 1 :])
        x = x.reshape(-1, length, inner).pad(1, *margins)
        if fill and any(margins):
            x += constant(np.pad(np.zeros(length), margins, constant_values=fill)[:, None])
        offsets = range(0, self._extent(axis), self.dilation[axis - 1])
        # XNNPACK has no strided slice, so the axis is folded into one phase for each stride.
        needed = (places + offsets[-1] // stride) * stride
        x = x.slice(1, 0, min(needed, x.shape[1])).pad(1, 0, max(needed - x.shape[1], 0))
        phases = x.reshape(x.shape[0], -1, stride * inner).split(2, stride)
        starts = (divmod(offset, stride) for offset in offsets)
        return [phases[phase].slice(1, at, at + places).reshape(*shape) for at, phase in starts]

    def counts(self, length: int, axis: int) -> list[int]:
        """How many elements, padding aside, the window covers at each place."""
        size, stride = self.size[axis - 1], self.strides[axis - 1]
        before, _ = self.margins(length, axis)
        starts = (place * stride - before for place in range(self.places(length, axis)))
        return [min(start + size, length) - max(start, 0) for start in starts]

    def native(self, op: str, x: Tensor, constants: list[Tensor], channels: int) -> Tensor:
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
