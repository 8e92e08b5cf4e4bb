"""Keras 2 models: tf-keras opens one, and it is made again, layer by layer, in Keras 3.

The two must then predict the same, or the model is refused.
"""

import functools
import inspect
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from tf_keras.src.engine.functional import Functional
from tf_keras.src.layers.core import tf_op_layer

from edgefed_common.errors import InputError
from edgefed_models import keras_file
from edgefed_models.keras_process import keras2_wrappers
from edgefed_models.keras_process.editing import model_between
from edgefed_models.keras_process.keras2_ops import FUNCTIONS

_OP_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_VALUES = {"__ellipsis__", "__numpy__", "__tensor__", "__tuple__", "TensorShape"}
_RENAMED = {"LeakyReLU": {"alpha": "negative_slope"}}
# Where a layer starts from, and how it is run, make no difference once it has its weights.
_NO_BEARING = ("batch_input_shape", "input_length", "implementation", "fused", "rng_type")
_NO_BEARING_ENDINGS = ("_initializer", "query_shape", "key_shape", "value_shape")
_RECURRENT = ("GRU", "LSTM", "SimpleRNN")
_POLICIES = ("float16", "float64", "mixed_bfloat16", "mixed_float16")
_STEEPER = 1.2
"""Keras 2's hard_sigmoid rises by 1/5, and Keras 3's by 1/6."""
_TRIAL_ROWS, _TRIAL_STEPS = 4, 32


@functools.cache
def _classes() -> dict[str, Any]:
    """All that tf-keras may build from a file."""
    layers = {name: getattr(tf_keras.layers, name, None) for name in vars(keras.layers)}
    helpers = (tf_keras.initializers, tf_keras.regularizers, tf_keras.constraints)
    named = layers | {name: value for module in helpers for name, value in vars(module).items()}
    return {
        **{name: value for name, value in named.items() if inspect.isclass(value)},
        **{name: getattr(tf_op_layer, name) for name in _OP_LAYERS},
        **keras2_wrappers.CLASSES,
        "Functional": Functional,
        "Model": Functional,
        "Policy": tf_keras.mixed_precision.Policy,
        "Sequential": tf_keras.Sequential,
    }


def admit(config: dict[str, Any]) -> None:
    """Refuse all but known classes, and cut the links by which tf-keras would import others."""
    for entry in keras_file.objects(config):
        kind, inner = entry["class_name"], entry.get("config", {})
        if kind in _OP_LAYERS and inner["function"] not in FUNCTIONS:
            raise _unknown(f"tf.{inner['function']}")
        if kind == "function" and hasattr(tf_keras.activations, inner):
            entry |= {"module": "builtins", "registered_name": "function"}
        elif kind in _classes():
            if kind in keras2_wrappers.CLASSES:
                entry.pop("build_config", None)  # Built twice, a wrapper has its weights twice.
            if "module" in entry or "registered_name" in entry:
                entry |= {"module": "keras", "registered_name": kind}
        elif kind not in _VALUES:
            raise _unknown(inner if kind == "function" else kind)


def _unknown(what: str) -> InputError:
    return InputError(
        f"it uses {what}, which edgefed cannot bring from Keras 2 to Keras 3;"
        " replace it with Keras's own layers"
    )


def load(path: Path) -> tuple[Any, tuple[str, ...]]:
    """The admitted model in Keras 3, and what its user should be told."""
    tf_keras.backend.clear_session()
    with tf.variable_creator_scope(_size_guard()), tf_keras.utils.custom_object_scope(_classes()):
        old = tf_keras.models.load_model(path, compile=False, safe_mode=True)
    if not old.built or not old.inputs:
        raise InputError("it was saved before it was built; begin it with keras.Input(shape)")
    # Below 1, every value is a token that an Embedding knows.
    random = np.random.default_rng(0)
    sizes = [
        [x.shape[0] or _TRIAL_ROWS, *(length or _TRIAL_STEPS for length in x.shape[1:])]
        for x in old.inputs
    ]
    rows = [random.random(size, np.float32) for size in sizes]
    # A wrapper applies its mask or its clusters to the weights when it is called.
    old(rows, training=False)
    notices = keras2_wrappers.switch_off(old)
    expected = tf.nest.flatten(old(rows, training=False))

    inputs = [keras.Input(batch_shape=tuple(x.shape), dtype=x.dtype.name) for x in old.inputs]
    new = _Translation().model(old, inputs)
    given = keras.tree.flatten(new(rows if len(rows) > 1 else rows[0], training=False))
    for theirs, ours in zip(expected, given, strict=True):
        tolerance = 1e-3 * np.abs(np.nan_to_num(theirs)).max()
        if not np.allclose(ours, theirs, rtol=0, atol=tolerance, equal_nan=True):
            raise InputError(
                "it predicts differently in Keras 3 than in Keras 2; build it again in Keras 3"
            )
    return new, notices


def _size_guard() -> Callable[..., Any]:
    """Counts weights as they are made, since a small file can describe a huge model."""
    sizes = []

    def create(next_creator: Callable[..., Any], **options: Any) -> Any:
        sizes.append(math.prod(options.get("shape") or ()))
        # A wrapper keeps up to two more numbers for each weight.
        if sum(sizes) > 3 * keras_file.MAX_WEIGHTS:
            keras_file.check_weight_count(sum(sizes))
        return next_creator(**options)

    return create


class _Translation:
    """Nested models are opened up. A layer that is called twice stays one layer."""

    def __init__(self) -> None:
        self._layers: dict[int, Any] = {}

    def model(self, old: Any, inputs: list[Any]) -> Any:
        outputs = keras.tree.flatten(self._call(old, inputs, {}, trainable=True))
        x, y = (each if len(each) > 1 else each[0] for each in (inputs, outputs))
        return model_between(x, y, _name(old))

    def _call(self, old: Any, args: Any, kwargs: dict[str, Any], trainable: bool) -> Any:
        trainable = trainable and old.trainable
        kwargs = {key: value for key, value in kwargs.items() if value is not None}
        if isinstance(old, tf_keras.Model):
            return self._call_layers(old, keras.tree.flatten(args), kwargs, trainable)
        if type(old).__name__ in _OP_LAYERS:
            return _apply(old.symbol, args, kwargs)
        if (old := keras2_wrappers.unwrapped(old)) is None:
            return args[0]
        if id(old) in self._layers:
            layer = self._layers[id(old)]
            y = layer(*args, **kwargs)
        else:
            layer = self._layers[id(old)] = self._layer(old, keras.tree.flatten(args)[0])
            y = layer(*args, **kwargs)
            _copy_weights(old, layer)
            layer.trainable = layer.trainable and trainable
        if not _activates_apart(old):
            return y
        if isinstance(old.activation, tf_keras.layers.Layer):
            y = self._call(old.activation, [y], {}, trainable)
        else:
            y = keras.layers.Activation("hard_sigmoid")(keras.layers.Rescaling(_STEEPER)(y))
        penalty = _plain(old.get_config().get("activity_regularizer"))
        return keras.layers.Identity(activity_regularizer=penalty)(y) if penalty else y

    def _call_layers(
        self, old: Any, inputs: list[Any], given: dict[str, Any], trainable: bool
    ) -> Any:
        if unknown := given.keys() - {"training"}:
            raise _unknown(f"the argument {unknown.pop()} of {old.name}")
        if not old.inputs:
            return functools.reduce(
                lambda x, layer: self._call(layer, [x], given, trainable), old.layers, inputs[0]
            )
        # tf-keras has no public way to walk a model's graph.
        tensors = dict(zip(map(id, old.inputs), inputs, strict=True))

        def ours(value: Any) -> Any:
            return tensors.get(id(value), value)

        for _, nodes in sorted(old._nodes_by_depth.items(), reverse=True):
            for node in (node for node in nodes if not node.is_input):
                args, kwargs = tf.nest.map_structure(ours, (node.call_args, node.call_kwargs))
                if kwargs.get("training") is None and type(node.layer).__name__ not in _OP_LAYERS:
                    kwargs |= given
                outputs = keras.tree.flatten(self._call(node.layer, args, kwargs, trainable))
                tensors.update(zip(map(id, tf.nest.flatten(node.outputs)), outputs, strict=True))
        outputs = [ours(y) for y in old.outputs]
        return outputs if len(outputs) > 1 else outputs[0]

    def _layer(self, old: Any, x: Any) -> Any:
        if isinstance(old, tf_keras.layers.TimeDistributed):
            step = _Translation().model(old.layer, [keras.Input(x.shape[2:])])
            return keras.layers.TimeDistributed(step, name=_name(old))
        if isinstance(old, tf_keras.layers.Bidirectional):
            forward, backward = (self._layer(e, x) for e in (old.forward_layer, old.backward_layer))
            return keras.layers.Bidirectional(
                forward, old.merge_mode, None, backward, name=_name(old)
            )
        kind = getattr(keras.layers, type(old).__name__)
        return kind.from_config(_options(old, kind))


def _apply(function: str, args: Any, kwargs: dict[str, Any]) -> Any:
    kwargs.pop("name", None)
    args, kwargs = tf.nest.map_structure(
        lambda value: value.numpy() if isinstance(value, tf.Tensor) else value, (args, kwargs)
    )
    try:
        inspect.signature(FUNCTIONS[function]).bind(*args, **kwargs)
    except TypeError:
        raise _unknown(f"tf.{function} with {', '.join(kwargs) or 'these arguments'}") from None
    return FUNCTIONS[function](*args, **kwargs)


def _name(old: Any) -> str:
    return str(old.name).replace("/", "_")


def _activates_apart(old: Any) -> bool:
    """Whether its activation has to become a layer of its own."""
    function = getattr(old, "activation", None)
    is_layer = isinstance(function, tf_keras.layers.Layer)
    return is_layer or function is tf_keras.activations.hard_sigmoid


def _defaults(kind: type) -> dict[str, Any]:
    """Each argument of a class and of its ancestors."""
    signatures = (inspect.signature(each.__init__) for each in reversed(kind.__mro__))  # type: ignore[misc]
    return {name: p.default for each in signatures for name, p in each.parameters.items()}


def _options(old: Any, kind: type) -> dict[str, Any]:
    """An option that Keras 3 has lost is refused, unless it is at its default."""
    name, usual = type(old).__name__, _defaults(type(old))
    known = {*inspect.signature(kind).parameters, "name", "trainable", "activity_regularizer"}
    known |= set(inspect.signature(keras.layers.RNN).parameters if name in _RECURRENT else ())
    options = {"dtype": old.dtype_policy.name} if old.dtype_policy.name in _POLICIES else {}
    for key, value in old.get_config().items():
        key = _RENAMED.get(name, {}).get(key, key)
        if key == "dtype" or key in _NO_BEARING or key.endswith(_NO_BEARING_ENDINGS):
            continue
        if key in known:
            options[key] = _plain(value)
        elif _plain(value) != usual.get(key):
            raise _unknown(f"{name} with {key}={value}")
    if name == "BatchNormalization":
        if len(axes := np.ravel(options["axis"])) > 1:
            raise _unknown(f"{name} with axis={options['axis']}")
        options["axis"] = int(axes[0])
    if _activates_apart(old):
        if name in _RECURRENT:
            raise _unknown(f"{name} with this activation")
        options |= {"activation": "linear", "activity_regularizer": None}
    return options | {"name": _name(old)}


def _plain(value: Any) -> Any:
    """An option without Keras 2's own types and module names."""
    if isinstance(value, dict):
        return {k: _plain(v) for k, v in value.items() if k not in ("module", "registered_name")}
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _copy_weights(old: Any, new: Any) -> None:
    if isinstance(new, keras.layers.Bidirectional):
        _copy_weights(old.forward_layer, new.forward_layer)
        _copy_weights(old.backward_layer, new.backward_layer)
    elif not isinstance(new, keras.layers.TimeDistributed):
        weights = _weights(old, new)
        if old.get_config().get("recurrent_activation") == "hard_sigmoid":
            # All but the third part of the columns feed gates, in both an LSTM and a GRU.
            third = np.arange(weights[0].shape[-1]) // old.units == 2
            weights = [each * np.where(third, 1, _STEEPER) for each in weights]
        new.set_weights(weights)
        if isinstance(new, keras.layers.Normalization):
            new.finalize_state()


def _weights(old: Any, new: Any) -> list[Any]:
    """By name where they have one, since a wrapper takes the layer's own out of its list."""
    holder = getattr(old, "cell", old)
    depthwise = type(old).__name__.startswith("Depthwise")
    names = [
        "depthwise_kernel" if depthwise and w.name == "kernel" else w.name for w in new.weights
    ]
    if not all(hasattr(holder, name) for name in names):
        return list(old.get_weights())
    pairs = zip(names, new.weights, strict=True)
    return [np.reshape(getattr(holder, name).numpy(), weight.shape) for name, weight in pairs]
