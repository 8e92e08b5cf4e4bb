"""Dense, embedding, dropout, merging and reshaping layers."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from edgefed_common.plan import Dropout
from edgefed_models.graph.symbol import Symbol, apply, concatenate, constant, matmul, total
from edgefed_models.layers.activations import activate
from edgefed_models.layers.call import Call, UnsupportedError


def affine(x: Symbol, kernel: Symbol, bias: Symbol | None) -> Symbol:
    """x·kernel + bias along the last axis of x, as a matrix with a row for each position."""
    rows = x.reshape(-1, x.shape[-1])
    kernel = kernel.reshape(x.shape[-1], -1)
    if kernel.is_constant:
        inputs = [rows, kernel.transpose(1, 0), bias or constant(np.zeros(kernel.shape[1]))]
        return apply("FULLY_CONNECTED", inputs, (rows.shape[0], kernel.shape[1]))
    return matmul(rows, kernel) + bias if bias else matmul(rows, kernel)


def bias_of(call: Call) -> Symbol | None:
    return call.weights[-1] if call.config["use_bias"] else None


def _dense(call: Call) -> Symbol:
    return activate(affine(call.x, call.weights[0], bias_of(call)), call.config["activation"])


def _embedding(call: Call) -> Symbol:
    call.require(mask_zero=False)
    table = call.weights[0]
    return apply("GATHER", [table, call.x.map("CAST")], (*call.x.shape, table.shape[1]))


def _dropout(call: Call) -> Symbol:
    training, x = call.training, call.x
    if not training or not call.node.trains or not call.config["rate"]:
        return x
    shape = x.shape[1:]
    if call.node.kind.startswith("Spatial"):
        shape = (*[1] * (len(shape) - 1), shape[-1])
    else:
        call.require(noise_shape=None)
    start = sum(math.prod(earlier.shape) for earlier in training.dropouts)
    training.dropouts.append(Dropout(call.node.name, shape, call.config["rate"]))
    if not training.keep:
        return x
    return x * training.keep.slice(1, start, start + math.prod(shape)).reshape(-1, *shape)


def _merged(call: Call) -> list[Symbol]:
    if len({len(tensor.shape) for tensor in call.inputs}) > 1:
        raise UnsupportedError("inputs of unequal rank")
    return call.inputs


def _rescaling(call: Call) -> Symbol:
    scale, offset = call.config["scale"], call.config["offset"]
    if isinstance(scale, dict) or isinstance(offset, dict):
        raise UnsupportedError("an array as its scale or offset")
    return call.x * constant(scale) + constant(offset)


LAYERS: dict[str, Callable[[Call], Symbol]] = {
    "Dense": _dense,
    "Embedding": _embedding,
    "Dropout": _dropout,
    "SpatialDropout1D": _dropout,
    "SpatialDropout2D": _dropout,
    "Add": lambda call: total(_merged(call)),
    "Subtract": lambda call: functools.reduce(operator.sub, _merged(call)),
    "Multiply": lambda call: functools.reduce(operator.mul, _merged(call)),
    "Average": lambda call: total(_merged(call)) * (1 / len(call.inputs)),
    "Concatenate": lambda call: concatenate(call.inputs, call.config["axis"]),
    "Rescaling": _rescaling,
    "Permute": lambda call: call.x.transpose(0, *call.config["dims"]),
    # Every layer's result is reshaped to the shape that Keras gives it.
    "Flatten": lambda call: call.x,
    "Reshape": lambda call: call.x,
    "Identity": lambda call: call.x,
}
