"""Keras's layers as builtin operators.

With constant weights they become the operators that inference runtimes expect. With weights that
are inputs, they become matrix products and slices, which XNNPACK runs and which have gradients.
In a large model's training step, each layer is written out once for each tile of the batch.
"""

import math

from edgefed_models.architecture import Architecture, Node
from edgefed_models.graph.symbol import Symbol, constant, placeholder
from edgefed_models.graph.tiles import Tiles, spans_of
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
from edgefed_models.layers.tiling import UNTILED, Tiling

__all__ = ["LAYERS", "Training", "output", "unsupported"]

_FAMILIES = (activations, arithmetic, basic, normalization, recurrent, scaling, slicing, spatial)
LAYERS: dict[str, Lowering] = {
    kind: lowering for family in _FAMILIES for kind, lowering in family.LAYERS.items()
}


def output(
    architecture: Architecture,
    x: Symbol,
    weights: list[Symbol],
    training: Training | None = None,
    tiling: Tiling = UNTILED,
) -> Symbol:
    values, trained = [Tiles.of(x)], [False]
    sizes = tiling.rows(architecture, x.shape[0])
    for node, rows in zip(architecture.nodes, sizes, strict=True):
        own = [weights[index] for index in node.weights]
        passes = training is not None and any(trained[index] for index in node.inputs)
        spans = spans_of(x.shape[0], rows)
        calls = [
            Call(
                node,
                node.config,
                [values[i].at(span) for i in node.inputs],
                own,
                training,
                span,
                len(spans),
                passes,
            )
            for span in spans
        ]
        values.append(_lower(node, calls))
        trained.append(
            passes or any(architecture.layout.tensors[i].trainable for i in node.weights)
        )
        for part in values[-1].parts.values():
            _attribute(part, node.name)
    return values[-1].whole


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
        step = Training(constant([1, 1])) if training else None
        try:
            _lower(node, [Call(node, node.config, inputs, weights, step, (0, 2))])
        except UnsupportedError as error:
            found.append(f"{node.name} ({node.kind}{f' with {error}' if error.args else ''})")
    return tuple(dict.fromkeys(found))


def _lower(node: Node, calls: list[Call]) -> Tiles:
    if node.kind not in LAYERS:
        raise UnsupportedError
    if node.obstacle:
        raise UnsupportedError(node.obstacle)
    parts = {}
    for call, result in zip(calls, LAYERS[node.kind](calls), strict=True):
        shape = (call.x.shape[0], *node.shape)
        if result.size != math.prod(shape):
            raise UnsupportedError("a result that mixes the rows of a batch")
        parts[call.span] = result.reshape(*shape)
    return Tiles(parts)
