"""Making a model anew from another's layers, which keep their weights."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import keras

from edgefed_common.keras_graph import call_layers

Step = Callable[[Any], Any]
"""From a symbolic tensor to the next."""


def unchanged(x: Any) -> Any:
    return x


def edited(
    model: Any,
    *,
    shape: tuple[int, ...] | None = None,
    before: Step = unchanged,
    replaced: Mapping[int, Step] = {},
    after: Step = unchanged,
) -> Any:
    """The model on float32 rows of this shape, with steps in place of some of `trace`'s nodes."""
    places = itertools.count()

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if step := replaced.get(next(places)):
            return step(*filter(keras.backend.is_keras_tensor, keras.tree.flatten(args)))
        return layer(*args, **kwargs)

    x = keras.Input(shape or model.inputs[0].shape[1:])
    (y,) = keras.tree.flatten(call_layers(call, model, before(x)))
    return model_between(x, after(y), model.name)


def model_between(inputs: Any, outputs: Any, name: str) -> Any:
    """Layers that came from different models may share a name, which one model does not allow."""
    layers: dict[int, Any] = {}
    seen, pending = set(), keras.tree.flatten(outputs)
    while pending:
        layer, index, _ = pending.pop()._keras_history
        if (id(layer), index) not in seen:
            seen.add((id(layer), index))
            layers[id(layer)] = layer
            pending += layer._inbound_nodes[index].input_tensors
    taken = set()
    for layer in reversed(layers.values()):
        while layer.name in taken:
            layer.name += "_again"
        taken.add(layer.name)
    return keras.Model(inputs, outputs, name=name)
