"""A symbolic tensor and the operations on it.

An operation is named as its LiteRT operator. One with a name in lower case has none, and the
schedule replaces it.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Shape = tuple[int, ...]

_serial = itertools.count()

MAX_JOINED = 10
"""The most that TensorFlow Lite Micro concatenates at once."""
_SMALL_CONSTANT = 4096

_FOLDS: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": np.divide,
    "MAXIMUM": np.maximum,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "RESHAPE": lambda x: x,
    "TRANSPOSE": lambda x, order: x.transpose(order),
    "SLICE": lambda x, axis, start, stop: x.take(range(start, stop), axis),
}


class Symbol:
    def __init__(self, op: str, inputs: Sequence["Symbol"], shape: Shape, **options: Any) -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.shape = shape
        self.options = options
        self.serial = next(_serial)
        self.layer = ""
        self.derived: dict[tuple[Any, ...], Symbol] = {}

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def value(self) -> NDArray[Any]:
        value: NDArray[Any] = self.options["value"]
        return value

    @property
    def unshaped(self) -> "Symbol":
        return self.inputs[0] if self.op == "RESHAPE" else self

    def __add__(self, other: "Symbol | float") -> "Symbol":
        return binary("ADD", self, other)

    def __sub__(self, other: "Symbol | float") -> "Symbol":
        return binary("SUB", self, other)

    def __rsub__(self, other: float) -> "Symbol":
        return binary("SUB", constant(other), self)

    def __mul__(self, other: "Symbol | float") -> "Symbol":
        return binary("MUL", self, other)

    def __truediv__(self, other: "Symbol") -> "Symbol":
        return binary("DIV", self, other)

    def __rtruediv__(self, other: float) -> "Symbol":
        return binary("DIV", constant(other), self)

    def __neg__(self) -> "Symbol":
        return self * -1.0

    def reshape(self, *shape: int) -> "Symbol":
        rest = math.prod(length for length in shape if length != -1)
        shape = tuple(self.size // rest if length == -1 else length for length in shape)
        source = self.unshaped
        return source if shape == source.shape else apply("RESHAPE", [source], shape)

    def transpose(self, *order: int) -> "Symbol":
        shape = tuple(self.shape[axis] for axis in order)
        moved = [axis for axis in order if self.shape[axis] > 1]
        if moved == sorted(moved):
            return self.reshape(*shape)
        if self.op == "TRANSPOSE" and self.options["order"] == order == (1, 0):
            return self.inputs[0]
        return apply("TRANSPOSE", [self], shape, order=order)

    def slice(self, axis: int, start: int, stop: int) -> "Symbol":
        axis %= len(self.shape)
        if stop - start == self.shape[axis]:
            return self
        shape = resized(self.shape, axis, stop - start)
        return apply("SLICE", [self], shape, axis=axis, start=start, stop=stop)

    def split(self, axis: int, parts: int) -> list["Symbol"]:
        each = self.shape[axis] // parts
        return [self.slice(axis, part * each, (part + 1) * each) for part in range(parts)]

    def pad(self, axis: int, before: int, after: int) -> "Symbol":
        if before == after == 0:
            return self
        shape = resized(self.shape, axis, before + self.shape[axis] + after)
        return apply("PAD", [self], shape, axis=axis, before=before, after=after)

    def reduce(self, op: str, axes: Iterable[int]) -> "Symbol":
        """SUM, MEAN or REDUCE_MAX. The axes stay, with length 1."""
        axes = tuple(sorted(axis % len(self.shape) for axis in axes if self.shape[axis] > 1))
        shape = tuple(1 if axis in axes else length for axis, length in enumerate(self.shape))
        return apply(op, [self], shape, axes=axes) if axes else self

    def sum(self, *axes: int) -> "Symbol":
        return self.reduce("SUM", axes)

    def map(self, op: str, **options: Any) -> "Symbol":
        """An operation that keeps the shape, such as TANH."""
        return apply(op, [self], self.shape, **options)


def resized(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def placeholder(name: str, *shape: int) -> Symbol:
    return Symbol("input", [], shape, name=name)


def constant(value: ArrayLike) -> Symbol:
    array = np.atleast_1d(np.asarray(value, dtype=np.float32))
    return Symbol("constant", [], array.shape, value=array)


def _identity(tensor: Symbol) -> object:
    """Small constants are the same if their values are."""
    small = tensor.is_constant and tensor.size <= _SMALL_CONSTANT
    return (tensor.shape, tensor.value.tobytes()) if small else tensor.serial


def apply(op: str, inputs: Sequence[Symbol], shape: Shape, **options: Any) -> Symbol:
    """Add an operation, unless its result is known now or has been asked for before."""
    key = (op, shape, *map(_identity, inputs), *options.items())
    known = inputs[0].derived
    if key not in known:
        if op in _FOLDS and all(tensor.is_constant for tensor in inputs):
            value = _FOLDS[op](*(tensor.value for tensor in inputs), **options)
            known[key] = constant(value.reshape(shape))
        else:
            known[key] = Symbol(op, inputs, shape, **options)
    return known[key]


def binary(op: str, left: Symbol, right: Symbol | float, **options: Any) -> Symbol:
    other = right if isinstance(right, Symbol) else constant(right)
    return apply(op, [left, other], np.broadcast_shapes(left.shape, other.shape), **options)


def sign(x: Symbol) -> Symbol:
    """-1, 0 or 1. XNNPACK has no comparisons, but it can clamp a product as it multiplies."""
    return binary("MUL", x, 1e38, activation="RELU_N1_TO_1")


def is_positive(x: Symbol) -> Symbol:
    return sign(x if x.op == "RELU" else x.map("RELU"))


def concatenate(parts: Sequence[Symbol], axis: int) -> Symbol:
    if len(parts) == 1:
        return parts[0]
    axis %= len(parts[0].shape)
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return apply("CONCATENATION", parts, shape, axis=axis)


def total(terms: Iterable[Symbol]) -> Symbol:
    first, *rest = terms
    return sum(rest, first)


def ruled(y: Symbol, sources: Sequence[Symbol], rule: Callable[[Symbol], list[Symbol]]) -> Symbol:
    """y, with a rule from its gradient to its sources' that is faster than going step by step."""
    return Symbol("ruled", [y, *sources], y.shape, rule=rule)


def matmul(left: Symbol, right: Symbol, transposed: bool = False) -> Symbol:
    """The product of two matrices. With `transposed`, `right` holds the second one's transpose."""
    shape = (left.shape[0], right.shape[0 if transposed else 1])
    return apply("BATCH_MATMUL", [left, right], shape, transposed=transposed)


def ancestors(outputs: Iterable[Symbol], back_to: Iterable[Symbol] = ()) -> list[Symbol]:
    """The outputs and all that they depend on, each after its inputs."""
    pending = list(outputs)
    found = {*pending, *back_to}
    while pending:
        for source in pending.pop().inputs:
            if source not in found:
                found.add(source)
                pending.append(source)
    return sorted(found, key=lambda tensor: tensor.serial)
