"""What tensorflow-model-optimization wraps a Keras 2 layer in, to prune, cluster or quantise it."""

from collections import ChainMap
from typing import Any

import tensorflow_model_optimization as tfmot
import tf_keras
from tensorflow_model_optimization.python.core.clustering.keras import cluster_wrapper

CLASSES: dict[str, Any] = {
    **ChainMap(*tfmot.sparsity.keras.prune_scope().custom_objects),
    **ChainMap(*tfmot.quantization.keras.quantize_scope().custom_objects),
    "ClusterWeights": cluster_wrapper.ClusterWeights,
    "ClusterWeightsRNN": cluster_wrapper.ClusterWeightsRNN,
    "ConstantSparsity": tfmot.sparsity.keras.ConstantSparsity,
    "PolynomialDecay": tfmot.sparsity.keras.PolynomialDecay,
}

_NOTICES = {
    CLASSES["PruneLowMagnitude"]: (
        "the model was wrapped for pruning: it starts with its zeros, and only --prune keeps them"
    ),
    CLASSES["ClusterWeights"]: (
        "the model was wrapped for clustering: it starts with its clusters, and only --clusters"
        " keeps them"
    ),
    CLASSES["QuantizeWrapper"]: (
        "the model was wrapped for quantisation-aware training: it trains in float32 here, without"
        " that rounding and clipping, so its first predictions may differ"
    ),
}
_WRAPPERS = (*_NOTICES, CLASSES["QuantizeAnnotate"])


def switch_off(model: Any) -> tuple[str, ...]:
    """Stop imitating int8, and say what becomes of each kind of wrapper.

    The model must just have been called, which puts the weights in use into the wrapped layers.
    """
    layers = list(model._flatten_layers())
    for layer in layers:
        if isinstance(layer, CLASSES["QuantizeLayer"]):
            layer.quantizer = None
        elif isinstance(layer, CLASSES["QuantizeWrapper"]):
            _stop_quantizing(layer)
    return tuple(
        text for kind, text in _NOTICES.items() if any(isinstance(each, kind) for each in layers)
    )


def _stop_quantizing(wrapper: Any) -> None:
    originals = [each.activation for each in wrapper._quantize_activations]
    linear, no_op = tf_keras.activations.linear, CLASSES["NoOpActivation"]
    wrapper.quantize_config.set_quantize_activations(
        wrapper.layer, [linear if isinstance(each, no_op) else each for each in originals]
    )
    wrapper.call = wrapper.layer.__call__


def unwrapped(layer: Any) -> Any:
    """The layer inside any wrappers, or None for one that only rounds."""
    while isinstance(layer, _WRAPPERS):
        layer = layer.layer
    return None if isinstance(layer, CLASSES["QuantizeLayer"]) else layer
