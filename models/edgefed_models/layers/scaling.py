"""The layers that compute `x * scale + shift` with numbers that training never changes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from edgefed_models.architecture import Node
from edgefed_models.graph.symbol import Symbol, binary, constant
from edgefed_models.layers.call import Call, Lowering

Doubles = NDArray[np.float64]

_LEAST_VARIANCE = 1e-14
"""Keras divides by a deviation of at least 1e-7."""


def scale_and_shift(
    node: Node, weights: Sequence[ArrayLike] = ()
) -> tuple[Doubles, Doubles] | None:
    """Arrays that broadcast over a row, or None if the node is no such layer.

    An adapted Normalization keeps its numbers in its weights.
    """
    found = _scale_and_shift(node, weights)
    return None if found is None else (trimmed(found[0]), trimmed(found[1]))


def _scale_and_shift(node: Node, weights: Sequence[ArrayLike]) -> tuple[Any, Any] | None:
    config = node.config
    if node.kind == "Rescaling":
        return _array(config["scale"]), _array(config["offset"])
    if node.kind == "Normalization":
        shape, kept = _statistics_shape(node)
        given = weights[:2] or (config["mean"], config["variance"])
        mean, variance = (
            np.broadcast_to(np.asarray(each, np.float32), kept).reshape(shape).astype(np.float64)
            for each in given
        )
        deviation = np.sqrt(np.maximum(variance, _LEAST_VARIANCE))
        return (deviation, mean) if config["invert"] else (1 / deviation, -mean / deviation)
    if node.kind == "keras.ops Negative":
        return -1, 0
    left, right = config.get("left"), config.get("right")
    if left is None and right is None:
        return None
    value = _array(right if left is None else left)
    match node.kind.removeprefix("keras.ops "):
        case "Add":
            return 1, value
        case "Subtract":
            return (1, -value) if left is None else (-1, value)
        case "Multiply":
            return value, 0
        case "Divide" | "TrueDivide" if left is None:
            return 1 / value, 0
    return None


def _array(value: Any) -> Doubles:
    """Keras saves a tuple, an array or a tensor as an object."""
    if isinstance(value, dict):
        value = value["config"]["value"]
    return np.asarray(value, np.float64)


def trimmed(value: ArrayLike) -> Doubles:
    """The array with the fewest leading axes that broadcasts to the same."""
    array = np.asarray(value, np.float64)
    while array.ndim and (array == array[0]).all():
        array = array[0]
    return array


def _statistics_shape(node: Node) -> tuple[list[int], list[int]]:
    """The shape of a Normalization's mean within a row, and without the axes that it spans."""
    axes = {axis % (len(node.shape) + 1) - 1 for axis in node.config["axis"]}
    shape = [length if axis in axes else 1 for axis, length in enumerate(node.shape)]
    return shape[min(axes, default=len(shape)) :], [node.shape[axis] for axis in sorted(axes)]


def scaled(call: Call) -> Symbol:
    found = scale_and_shift(call.node)
    assert found
    scale, shift = found
    y = call.x * constant(scale) if (scale != 1).any() else call.x
    return y + constant(shift) if shift.any() else y


def _normalization(call: Call) -> Symbol:
    if not call.weights:
        return scaled(call)
    shape, _ = _statistics_shape(call.node)
    mean, variance = (weight.reshape(*shape or [1]) for weight in call.weights[:2])
    factor = binary("MAXIMUM", variance, _LEAST_VARIANCE).map("RSQRT")
    if call.config["invert"]:
        return call.x * (1.0 / factor) + mean
    return call.x * factor + -mean * factor


LAYERS = {
    "Rescaling": Lowering(scaled, "scale offset"),
    "Normalization": Lowering(_normalization, "axis invert mean variance"),
}
