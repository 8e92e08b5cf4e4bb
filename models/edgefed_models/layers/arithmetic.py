"""Merging layers, and the arithmetic and reductions of `keras.ops`."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from edgefed_models.graph.symbol import Symbol, concatenate, total
from edgefed_models.layers.call import Call, Lowering, UnsupportedError
from edgefed_models.layers.scaling import scale_and_shift, scaled


def _merged(call: Call) -> list[Symbol]:
    """Keras gives an input of lower rank its missing axes right after the rows."""
    rank = max(len(x.shape) for x in call.inputs)
    return [x.reshape(x.shape[0], *[1] * (rank - len(x.shape)), *x.shape[1:]) for x in call.inputs]


def _operation(combine: Callable[[Any, Any], Any], call: Call) -> Symbol:
    if scale_and_shift(call.node):
        return scaled(call)
    if len(call.inputs) < 2:
        raise UnsupportedError("a constant as its dividend")
    if len({len(x.shape) for x in call.inputs}) > 1:
        raise UnsupportedError("inputs of unequal rank")
    return functools.reduce(combine, call.inputs)


def _reduction(op: str, call: Call) -> Symbol:
    given, rank = call.config["axis"], len(call.x.shape)
    if given is None or 0 in (axes := [int(axis) % rank for axis in np.atleast_1d(given)]):
        raise UnsupportedError(f"axis={given}")
    if op != "SUM":
        return call.x.reduce(op, axes)
    mean = call.x.reduce("MEAN", axes)  # SUM has no int8 form.
    return mean * (call.x.size / mean.size)


_OPERATIONS = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Divide": operator.truediv,
    "TrueDivide": operator.truediv,
}
_CONCATENATE = Lowering(lambda call: concatenate(call.inputs, call.config["axis"]), "axis")

LAYERS = {
    "Add": Lowering(lambda call: total(_merged(call))),
    "Subtract": Lowering(lambda call: functools.reduce(operator.sub, _merged(call))),
    "Multiply": Lowering(lambda call: functools.reduce(operator.mul, _merged(call))),
    "Average": Lowering(lambda call: total(_merged(call)) * (1 / len(call.inputs))),
    "Concatenate": _CONCATENATE,
    "keras.ops Concatenate": _CONCATENATE,
    "keras.ops Negative": Lowering(scaled),
    **{
        f"keras.ops {name}": Lowering(functools.partial(_operation, combine), "left right")
        for name, combine in _OPERATIONS.items()
    },
    **{
        f"keras.ops {name}": Lowering(functools.partial(_reduction, op), "axis keepdims")
        for name, op in (("Mean", "MEAN"), ("Max", "REDUCE_MAX"), ("Sum", "SUM"))
    },
}
