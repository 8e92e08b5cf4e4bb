"""Dense, embedding, dropout and reshaping layers."""

import math

import numpy as np

from edgefed_common.plan import Dropout
from edgefed_models.graph.symbol import Symbol, apply, constant, matmul
from edgefed_models.layers.activations import activate
from edgefed_models.layers.call import Call, Lowering, UnsupportedError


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


def without_bias(x: Symbol) -> tuple[Symbol, Symbol | None]:
    """x before a number was added to each of its channels, and those numbers, if it came so."""
    if x.op == "ADD" and x.inputs[0].shape == x.shape and x.inputs[1].shape == x.shape[-1:]:
        return x.inputs[0], x.inputs[1]
    return x, None


def _dense(call: Call) -> Symbol:
    return activate(affine(call.x, call.weights[0], bias_of(call)), call.config["activation"])


def _embedding(call: Call) -> Symbol:
    table = call.weights[0]
    return apply("GATHER", [table, call.x.map("CAST")], (*call.x.shape, table.shape[1]))


def _dropout(call: Call) -> Symbol:
    training, x = call.training, call.x
    if not training or not call.node.trains or not call.config["rate"]:
        return x
    shape = x.shape[1:]
    if call.node.kind.startswith("Spatial"):
        shape = (*[1] * (len(shape) - 1), shape[-1])
    if call.span[0] == 0:
        training.dropouts.append(Dropout(call.node.name, shape, call.config["rate"]))
    if not training.keep:
        return x
    start = sum(math.prod(earlier.shape) for earlier in training.dropouts[:-1])
    mask = training.keep.slice(1, start, start + math.prod(shape))
    return x * call.own_rows(mask).reshape(-1, *shape)


def _activity_regularization(call: Call) -> Symbol:
    call.penalize(call.x, call.config)
    return call.x


def _transpose(call: Call) -> Symbol:
    given = call.config["axes"]
    if not given or given[0]:
        raise UnsupportedError(f"axes={given}")
    return call.x.transpose(*(axis % len(given) for axis in given))


# Every layer's result is reshaped to the shape that Keras gives it, so these have nothing to do.
RESHAPES = {
    "Flatten": "",
    "Identity": "",
    "Reshape": "target_shape",
    "keras.ops Cast": "",
    "keras.ops ExpandDims": "axis",
    "keras.ops Reshape": "newshape",
    "keras.ops Squeeze": "axis",
}

LAYERS = {
    "Dense": Lowering(_dense, "units activation use_bias"),
    "Embedding": Lowering(_embedding, "input_dim output_dim"),
    "Dropout": Lowering(_dropout, "rate"),
    "SpatialDropout1D": Lowering(_dropout, "rate"),
    "SpatialDropout2D": Lowering(_dropout, "rate"),
    "ActivityRegularization": Lowering(_activity_regularization, "l1 l2"),
    "Permute": Lowering(lambda call: call.x.transpose(0, *call.config["dims"]), "dims"),
    "keras.ops Transpose": Lowering(_transpose, "axes"),
    **{kind: Lowering(lambda call: call.x, options) for kind, options in RESHAPES.items()},
}
