"""The TensorFlow functions that a Keras 2 model may call between its layers, in `keras.ops`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops


def _binary(combine: Callable[..., Any]) -> Callable[..., Any]:
    """A file keeps a constant as lists."""
    return lambda x, y: combine(*(np.array(e, "f4") if isinstance(e, list) else e for e in (x, y)))


def _reduced(reduce: Callable[..., Any]) -> Callable[..., Any]:
    return lambda input_tensor, axis=None, keepdims=False: reduce(input_tensor, axis, keepdims)


def _sliced(tensor: Any, slice_spec: Any) -> Any:
    key = slice_spec if isinstance(slice_spec, list | tuple) else [slice_spec]
    return tensor[
        tuple(slice(e["start"], e["stop"], e["step"]) if isinstance(e, dict) else e for e in key)
    ]


# A TFOpLambda can name any function of TensorFlow, those that write files too. These are allowed.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "__operators__.add": _binary(ops.add),
    "__operators__.getitem": _sliced,
    "cast": lambda x, dtype: ops.cast(x, tf.as_dtype(dtype).name),
    "clip_by_value": lambda t, clip_value_min, clip_value_max: ops.clip(
        t, clip_value_min, clip_value_max
    ),
    "concat": lambda values, axis: ops.concatenate(values, axis),
    "expand_dims": lambda input, axis: ops.expand_dims(input, axis),
    "math.abs": lambda x: ops.abs(x),
    "math.add": _binary(ops.add),
    "math.divide": _binary(ops.divide),
    "math.exp": lambda x: ops.exp(x),
    "math.log": lambda x: ops.log(x),
    "math.multiply": _binary(ops.multiply),
    "math.negative": lambda x: ops.negative(x),
    "math.reduce_max": _reduced(ops.max),
    "math.reduce_mean": _reduced(ops.mean),
    "math.reduce_sum": _reduced(ops.sum),
    "math.sigmoid": lambda x: ops.sigmoid(x),
    "math.sqrt": lambda x: ops.sqrt(x),
    "math.square": lambda x: ops.square(x),
    "math.subtract": _binary(ops.subtract),
    "math.tanh": lambda x: ops.tanh(x),
    "math.truediv": _binary(ops.divide),
    "nn.relu": lambda features: ops.relu(features),
    "nn.relu6": lambda features: ops.relu6(features),
    "nn.softmax": lambda logits, axis=None: ops.softmax(logits, -1 if axis is None else axis),
    "reshape": lambda tensor, shape: ops.reshape(tensor, shape),
    "squeeze": lambda input, axis=None: ops.squeeze(input, axis),
    "compat.v1.squeeze": lambda input, axis=None: ops.squeeze(input, axis),
    "transpose": lambda a, perm=None: ops.transpose(a, perm),
    "compat.v1.transpose": lambda a, perm=None: ops.transpose(a, perm),
}
