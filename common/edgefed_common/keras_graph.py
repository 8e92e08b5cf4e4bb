"""Walking a Keras model's graph, for the compiler and for the Keras engine. This imports Keras.

Keras has no public way to do it, which is why pyproject.toml pins its minor version.
"""

import functools
from collections.abc import Callable
from typing import Any

import keras


def call_layers(visit: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> Any:
    """Call the model, with `visit(layer, *args, **kwargs)` in place of each call of a layer.

    Nested models are opened up. `training` reaches each layer that was not given one of its own.
    Keras itself lets one layer's `training=False` leak to all that come after it.
    """
    if not isinstance(model, keras.Model) or keras.tree.flatten(kwargs.get("mask"))[0] is not None:
        return visit(model, *args, **kwargs)
    training = kwargs.get("training")

    def call(layer: Any, *args: Any, **kwargs: Any) -> Any:
        own = kwargs.pop("training", None)
        if isinstance(layer, keras.Layer) and (own, training) != (None, None):
            kwargs["training"] = training if own is None else own
        return call_layers(visit, layer, *args, **kwargs)

    if isinstance(model, keras.Sequential):
        return functools.reduce(lambda x, layer: call(layer, x), model.layers, args[0])
    outputs = model._run_through_graph(args, lambda layer: functools.partial(call, layer))
    return outputs[0] if isinstance(outputs, list | tuple) and len(outputs) == 1 else outputs
