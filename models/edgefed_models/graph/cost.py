"""What a computation costs, by rough figures for XNNPACK. They serve to compare its forms."""

import math
from collections import Counter
from collections.abc import Sequence

from edgefed_models.graph.symbol import Symbol

# Nanoseconds on one AVX-512 core, for data in its second-level cache. Only their ratios matter.
_OPERATOR = 200.0
_VALUE = 0.09
_RUN = 2.4
"""For each stretch of adjacent values that is copied, or that one broadcast operand covers."""
_TRANSPOSED_VALUE = 0.17
_PACKED_VALUE = 0.2
_KEPT_VALUE = 0.3
_TAP = 0.06
_LANE = 0.0128
"""A multiply-add, counting those that only fill a block of the result."""
_BLOCK_ROWS, _BLOCK_COLUMNS = 7, 32
_MULTIPLY_ADD = 0.002
"""On top, for processors with narrow vectors, where arithmetic costs more beside copying."""
_VECTOR = 16

_COPIES = ("SLICE", "CONCATENATION", "PAD")


def _rounded_up(count: int, unit: int) -> int:
    return count + -count % unit


def product_ns(rows: int, inner: int, columns: int) -> float:
    """XNNPACK reads the left matrix where it is, and first copies the right one into blocks."""
    packed = inner * _rounded_up(columns, _BLOCK_COLUMNS)
    lanes = _rounded_up(rows, _BLOCK_ROWS) * packed
    arithmetic = lanes * _LANE + rows * inner * columns * _MULTIPLY_ADD
    return packed * _PACKED_VALUE + arithmetic + rows * columns * _VALUE / 2


def transposition_ns(size: int) -> float:
    return size * _TRANSPOSED_VALUE


def keeping_ns(size: int) -> float:
    """Writing values to memory beyond the cache, and reading them back."""
    return size * _KEPT_VALUE


def nanoseconds(tensors: Sequence[Symbol]) -> float:
    work = [tensor for tensor in tensors if tensor.op.isupper()]
    uses = Counter(source for tensor in work for source in tensor.inputs)
    # A reshape is free only between two operators that share its memory with no other.
    free = {t for t in work if t.op == "RESHAPE" and uses[t] < 2 and uses[t.inputs[0]] < 2}
    return sum(_OPERATOR + _work_ns(tensor) for tensor in work if tensor not in free)


def _work_ns(tensor: Symbol) -> float:
    x = tensor.inputs[0]
    if tensor.op == "BATCH_MATMUL":
        return product_ns(x.shape[0], x.shape[1], tensor.shape[1])
    if tensor.op == "TRANSPOSE":
        return transposition_ns(x.size)
    if tensor.op == "DEPTHWISE_CONV_2D":
        channels, taps = tensor.shape[-1], math.prod(tensor.inputs[1].shape[:-1])
        return tensor.size / channels * (_RUN + _rounded_up(channels, _VECTOR) * taps * _TAP)
    if "margins" in tensor.options:
        return 0.0
    if tensor.op in _COPIES:
        runs = math.prod(tensor.shape[: tensor.options["axis"]]) * len(tensor.inputs)
        return tensor.size * _VALUE + runs * _RUN
    size = max(x.size, tensor.size)
    broadcasts = any(1 < source.size < size for source in (tensor, *tensor.inputs))
    return size * _VALUE + broadcasts * size / tensor.shape[-1] * _RUN
