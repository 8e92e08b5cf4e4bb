"""Keras's layers as builtin operators.

With constant weights they become the operators that inference runtimes expect. With weights that
are inputs, they become matrix products and slices, which XNNPACK runs and which have gradients.
"""

import math

from edgefed_models.architecture import Architecture, Node
from edgefed_models.graph.symbol import Symbol, constant, placeholder
from edgefed_models.layers import (
    activations,
    arithmetic,
    basic,
    normalization,
    recurrent,
    scaling,
    slicing,
    spatial,
)
from edgefed_models.layers.call import Call, Lowering, Training, UnsupportedError

__all__ = ["LAYERS", "Training", "output", "unsupported"]

_FAMILIES = (activations, arithmetic, basic, normalization, recurrent, scaling, slicing, spatial)
LAYERS: dict[str, Lowering] = {
    kind: lowering for family in _FAMILIES for kind, lowering in family.LAYERS.items()
}


def output(
    architecture: Architecture, x: Symbol, weights: list[Symbol], training: Training | None = None
) -> Symbol:
    values = [x]
    for node in architecture.nodes:
        inputs = [values[index] for index in node.inputs]
        values.append(_lower(node, inputs, [weights[index] for index in node.weights], training))
        _attribute(values[-1], node.name)
    return values[-1]


def _attribute(result: Symbol, layer: str) -> None:
    pending = [result]
    while pending:
        tensor = pending.pop()
        if not tensor.layer:
            tensor.layer = layer
            pending += tensor.inputs


def unsupported(architecture: Architecture, *, training: bool) -> tuple[str, ...]:
    """The layers that a plan cannot train, or cannot even run, each with the reason."""
    shapes = [architecture.input_shape, *(node.shape for node in architecture.nodes)]
    tensors = architecture.layout.tensors
    found = []
    for node in architecture.nodes:
        inputs = [placeholder("x", 2, *shapes[index]) for index in node.inputs]
        weights = [placeholder("weights", *tensors[index].shape) for index in node.weights]
        try:
            _lower(node, inputs, weights, Training(constant([1, 1])) if training else None)
        except UnsupportedError as error:
            found.append(f"{node.name} ({node.kind}{f' with {error}' if error.args else ''})")
    return tuple(dict.fromkeys(found))


def _lower(
    node: Node, inputs: list[Symbol], weights: list[Symbol], training: Training | None
) -> Symbol:
    if node.kind not in LAYERS:
        raise UnsupportedError
    if node.obstacle:
        raise UnsupportedError(node.obstacle)
    result = LAYERS[node.kind](Call(node, node.config, inputs, weights, training))
    shape = (inputs[0].shape[0], *node.shape)
    if result.size != math.prod(shape):
        raise UnsupportedError("a result that mixes the rows of a batch")
    return result.reshape(*shape)
