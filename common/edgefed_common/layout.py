"""A model's weights are one flat float32 array. A layout says where each tensor lies in it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]


class TensorSpec(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    shape: tuple[int, ...]
    trainable: bool
    """False for frozen layers and for state such as BatchNormalization's moving statistics."""
    kernel: bool
    """Whether pruning and clustering apply to it."""
    momentum: float | None = None
    """For a moving mean or variance that training updates: the share that one step retains."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Layout(msgspec.Struct, frozen=True):
    """The tensors in the order, and with the shapes, of Keras's `model.weights`."""

    tensors: tuple[TensorSpec, ...]

    @property
    def size(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    def spans(self) -> Iterator[tuple[TensorSpec, slice]]:
        start = 0
        for tensor in self.tensors:
            yield tensor, slice(start, start + tensor.size)
            start += tensor.size

    def kernels(self) -> list[slice]:
        return [span for tensor, span in self.spans() if tensor.kernel]

    def moving_statistics(self) -> Iterator[tuple[slice, slice, float]]:
        """The mean, the variance and the momentum of each batch normalisation that trains."""
        moving = [(span, t.momentum) for t, span in self.spans() if t.momentum is not None]
        for (mean, momentum), (variance, _) in zip(moving[::2], moving[1::2], strict=True):
            yield mean, variance, momentum

    def trainable(self) -> Mask:
        return self.where(lambda tensor: tensor.trainable)

    def in_kernels(self) -> Mask:
        return self.where(lambda tensor: tensor.kernel)

    def where(self, chosen: Callable[[TensorSpec], bool]) -> Mask:
        flags = np.array([chosen(tensor) for tensor in self.tensors], np.bool_)
        return np.repeat(flags, [tensor.size for tensor in self.tensors])

    def split(self, weights: Floats) -> list[Floats]:
        """Views of the flat array, one for each tensor."""
        return [weights[span].reshape(tensor.shape) for tensor, span in self.spans()]


def flatten(tensors: Sequence[NDArray[Any]]) -> Floats:
    return np.concatenate([np.ravel(tensor) for tensor in tensors], dtype=np.float32)
