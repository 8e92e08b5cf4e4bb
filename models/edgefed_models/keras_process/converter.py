"""TensorFlow's converter, for models with layers that `edgefed_models.layers` does not have."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from edgefed_common.errors import InputError
from edgefed_common.layout import Layout
from edgefed_common.litert.flatbuffer import TfliteFile

_EVALUATION_ROWS = 32


def inference_file(model: Any) -> bytes:
    row = tf.TensorSpec((1, *model.inputs[0].shape[1:]), name="x")
    return _converted(lambda x: model(x, training=False), [row], "y")


def evaluation_graph(model: Any, layout: Layout, unknown: Sequence[str], loss: str) -> bytes:
    output = "log_probabilities" if loss == "cross_entropy" else "values"

    def evaluate(x: Any, weights: Any) -> Any:
        given = {
            id(variable): tf.cast(tf.reshape(weights[span], spec.shape), variable.dtype)
            for variable, (spec, span) in zip(model.weights, layout.spans(), strict=True)
        }
        # A variable that is no weight holds random state, which evaluation does not use.
        values = (
            [given.get(id(v), tf.zeros(v.shape, v.dtype)) for v in variables]
            for variables in (model.trainable_variables, model.non_trainable_variables)
        )
        y, _ = model.stateless_call(*values, x, training=False)
        return y if output == "values" else tf.math.log(tf.maximum(y, np.finfo(np.float32).tiny))

    rows = tf.TensorSpec((_EVALUATION_ROWS, *model.inputs[0].shape[1:]), name="x")
    inputs = [rows, tf.TensorSpec([layout.size], name="weights")]
    try:
        return _converted(evaluate, inputs, output)
    # The converter's errors have no public class.
    except Exception:
        raise InputError(
            f"LiteRT cannot run {', '.join(unknown)}, so the model could be neither scored nor"
            " exported; docs/models.md lists the layers to use instead"
        ) from None


def _converted(function: Callable[..., Any], inputs: list[Any], output: str) -> bytes:
    traced = tf.function(function, autograph=False).get_concrete_function(*inputs)
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
    file = TfliteFile(tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert())
    graph = file.graph
    for tensor in graph.tensors:
        tensor.name = None
    names = [*(spec.name for spec in inputs), output]
    for name, index in zip(names, [*graph.inputs, *graph.outputs], strict=True):
        graph.tensors[index].name = name
    return file.to_bytes()
