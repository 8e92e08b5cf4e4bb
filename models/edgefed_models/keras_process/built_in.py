"""The built-in models. Each takes its input's shape and its number of classes from the data."""

import functools
import math
from collections.abc import Callable
from typing import Any

import keras
from keras import layers

from edgefed_common.errors import InputError
from edgefed_models.jobs import Describe
from edgefed_models.losses import LOSSES

# The BLOND and FEMNIST models are those of Woisetschläger et al., "FLEdge", 2023, appendix A.2.
_RESNET_FILTERS = (28, 42, 63, 94)
_DENSENET_GROWTH = (32, 48, 72, 108)
_FEMNIST_SMALLEST_SIDE = 16


def _sequence(x: Any) -> Any:
    """Any row as steps by channels. A table's columns are steps of one channel."""
    shape = x.shape[1:]
    if len(shape) == 2:
        return x
    return layers.Reshape((-1, shape[-1] if len(shape) > 1 else 1))(x)


def _halved(x: Any, pooling: Any = layers.MaxPooling1D) -> Any:
    return pooling(2, padding="same")(x)


def _normalized(x: Any) -> Any:
    # PyTorch's constants. With Keras's 0.99, the moving statistics lag behind a short training.
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)


def _bean_cnn(first: int, second: int, hidden: int, x: Any, job: Describe) -> Any:
    x = layers.Conv1D(first, 3, padding="same", activation="relu")(_sequence(x))
    x = layers.Conv1D(second, 3, padding="same", activation="relu")(x)
    # A long row is pooled harder, which keeps the model near its nominal size.
    x = layers.MaxPooling1D(max(2, math.ceil(x.shape[1] / 32)), padding="same")(x)
    return layers.Dense(hidden, activation="relu")(layers.Flatten()(x))


def _mlp(x: Any, job: Describe) -> Any:
    x = layers.Dense(64, activation="relu")(layers.Flatten()(x))
    return layers.Dense(32, activation="relu")(x)


def _linear(x: Any, job: Describe) -> Any:
    return layers.Flatten()(x)


def _window_cnn(filters: tuple[int, ...], size: int, x: Any, job: Describe) -> Any:
    """Finds a pattern wherever in the window it lies."""
    x = _sequence(x)
    for count in filters:
        x = _halved(layers.Conv1D(count, size, padding="same", activation="relu")(x))
    return layers.GlobalMaxPooling1D()(x)


def _blond_cnn(x: Any, job: Describe) -> Any:
    x = _normalized(layers.Conv1D(10, 3, padding="same")(_sequence(x)))
    # The paper pads both ends before pooling. After the ReLU, padding with 0 changes no maximum.
    x = layers.MaxPooling1D(2)(layers.ZeroPadding1D(1)(layers.ReLU()(x)))
    return layers.Flatten()(x)


def _blond_lstm(x: Any, job: Describe) -> Any:
    return layers.Flatten()(layers.LSTM(15, return_sequences=True)(_sequence(x)))


def _blond_resnet(x: Any, job: Describe) -> Any:
    x = _sequence(x)
    for filters in _RESNET_FILTERS:
        skip = _normalized(layers.Conv1D(filters, 1)(x))
        x = layers.ReLU()(_normalized(layers.Conv1D(filters, 3, padding="same")(x)))
        x = _normalized(layers.Conv1D(filters, 3, padding="same")(x))
        x = layers.ReLU()(layers.Add()([x, skip]))
    return layers.Dense(47, activation="relu")(layers.GlobalAveragePooling1D()(x))


def _blond_densenet(x: Any, job: Describe) -> Any:
    def convolved(x: Any, filters: int, size: int, **options: Any) -> Any:
        x = layers.ReLU()(_normalized(x))
        return layers.Conv1D(filters, size, padding="same", **options)(x)

    x = _sequence(x)
    for block, growth in enumerate(_DENSENET_GROWTH):
        if block:
            x = _halved(convolved(x, 64, 1, use_bias=False), layers.AveragePooling1D)
        for _ in range(2):
            x = layers.Concatenate()([x, convolved(convolved(x, growth, 1), growth, 3)])
    return layers.Dense(140, activation="relu")(layers.GlobalAveragePooling1D()(x))


def _femnist_cnn(x: Any, job: Describe) -> Any:
    if len(job.shape) not in (2, 3):
        raise InputError(f"it takes images, and the data's rows have shape {job.shape}; try mlp")
    if len(job.shape) == 2:
        x = layers.Reshape((*job.shape, 1))(x)
    padding = "valid" if min(job.shape[:2]) >= _FEMNIST_SMALLEST_SIDE else "same"
    for filters in (6, 12):
        x = layers.Conv2D(filters, 5, padding=padding, activation="relu")(x)
        x = layers.MaxPooling2D(2, padding=padding)(x)
    return layers.Dense(120, activation="relu")(layers.Flatten()(x))


def _shakespeare_lstm(x: Any, job: Describe) -> Any:
    if not job.vocabulary or len(job.shape) != 1:
        raise InputError("it takes sequences of token numbers; for measurements try blond-lstm")
    # PyTorch's start. From Keras's, twenty times smaller, SGD barely leaves the commonest letter.
    start = keras.initializers.RandomNormal(stddev=1.0)
    x = layers.Embedding(job.vocabulary, 8, embeddings_initializer=start)(x)
    return layers.LSTM(256)(layers.LSTM(256, return_sequences=True)(x))


_BODIES: dict[str, Callable[[Any, Describe], Any]] = {
    "bean-cnn": functools.partial(_bean_cnn, 16, 16, 32),
    "bean-cnn-large": functools.partial(_bean_cnn, 32, 64, 128),
    "mlp": _mlp,
    "linear": _linear,
    "raw-cnn": functools.partial(_window_cnn, (16, 32, 32), 5),
    "mel-cnn": functools.partial(_window_cnn, (32, 48, 64), 5),
    "blond-cnn": _blond_cnn,
    "blond-lstm": _blond_lstm,
    "blond-resnet": _blond_resnet,
    "blond-densenet": _blond_densenet,
    "femnist-cnn": _femnist_cnn,
    "shakespeare-lstm": _shakespeare_lstm,
}


def build(job: Describe) -> Any:
    x = keras.Input(job.shape)
    y = layers.Dense(job.classes, LOSSES[job.loss].activation)(_BODIES[job.name](x, job))
    return keras.Model(x, y, name=job.name)
