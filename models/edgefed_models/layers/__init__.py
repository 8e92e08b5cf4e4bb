"""Keras's layers as builtin operators.

With constant weights they become the operators that inference runtimes expect. With weights that
are inputs, they become matrix products and slices, which XNNPACK runs and which have gradients.
"""

from collections.abc import Callable

from edgefed_models.architecture import Architecture, Node
from edgefed_models.graph.symbol import Symbol, constant, placeholder
from edgefed_models.layers import activations, basic, normalization, recurrent, spatial
from edgefed_models.layers.call import Call, Training, UnsupportedError

__all__ = ["Training", "logits", "unsupported"]

_LAYERS: dict[str, Callable[[Call], Symbol]] = (
    activations.LAYERS | basic.LAYERS | normalization.LAYERS | recurrent.LAYERS | spatial.LAYERS
)


def logits(
    architecture: Architecture, x: Symbol, weights: list[Symbol], training: Training | None = None
) -> Symbol:
    """The model's output before its closing activation."""
    values = [x]
    for node in architecture.nodes:
        inputs = [values[index] for index in node.inputs]
        values.append(_lower(node, inputs, [weights[index] for index in node.weights], training))
        _attribute(values[-1], node.name)
    return values[-1].inputs[0]


def _attribute(output: Symbol, layer: str) -> None:
    pending = [output]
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
    if node.kind not in _LAYERS:
        raise UnsupportedError
    if node.obstacle:
        raise UnsupportedError(node.obstacle)
    call = Call(node, node.config, inputs, weights, training)
    call.require(data_format="channels_last", quantization_config=None, lora_rank=None)
    if training:
        call.require(**{key: None for key in node.config if key.endswith("_constraint")})
        call.require(activity_regularizer=None)
    return _LAYERS[node.kind](call).reshape(inputs[0].shape[0], *node.shape)
