"""NumPy arrays in messages and checkpoints: a type, a shape and bytes, never pickle."""

import math
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

Dtype = Literal["float32", "float16", "int8", "uint8"]


class Tensor(msgspec.Struct, frozen=True, array_like=True):
    dtype: Dtype
    shape: tuple[int, ...]
    data: bytes
    """Little-endian."""

    def __post_init__(self) -> None:
        expected = math.prod(self.shape) * np.dtype(self.dtype).itemsize
        if min(self.shape, default=0) < 0 or len(self.data) != expected:
            raise ValueError(f"{len(self.data)} bytes are no {self.dtype} of shape {self.shape}")

    @classmethod
    def of(cls, array: NDArray[Any]) -> "Tensor":
        dtype: Any = array.dtype.name
        return cls(dtype, array.shape, array.tobytes())

    def array(self) -> NDArray[Any]:
        """A read-only view."""
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


Tensors = dict[str, Tensor]


def to_tensors(arrays: Mapping[str, NDArray[Any]]) -> Tensors:
    return {name: Tensor.of(array) for name, array in arrays.items()}
