"""The benchmark's models that are not built in. Run with a folder, it saves them there.

DS-CNN and ResNet-8 are the keyword and image models of Banbury et al., "MLPerf Tiny", 2021.
"""

import sys
from pathlib import Path
from typing import Any

import keras
from keras import layers

from edgefed.bench.peers.cases import CASES


def _normalized(x: Any) -> Any:
    return layers.BatchNormalization()(x)


def _activity_cnn(x: Any) -> Any:
    x = layers.MaxPooling1D(2)(layers.Conv1D(32, 5, activation="relu")(x))
    return layers.GlobalAveragePooling1D()(layers.Conv1D(64, 5, activation="relu")(x))


def _ds_cnn(x: Any) -> Any:
    x = layers.ReLU()(_normalized(layers.Conv2D(64, (10, 4), 2, "same")(x)))
    for _ in range(4):
        x = layers.ReLU()(_normalized(layers.DepthwiseConv2D(3, padding="same")(x)))
        x = layers.ReLU()(_normalized(layers.Conv2D(64, 1)(x)))
    return layers.GlobalAveragePooling2D()(x)


def _resnet_8(x: Any) -> Any:
    x = layers.ReLU()(_normalized(layers.Conv2D(16, 3, 1, "same")(x)))
    for filters, stride in ((16, 1), (32, 2), (64, 2)):
        y = layers.ReLU()(_normalized(layers.Conv2D(filters, 3, stride, "same")(x)))
        y = _normalized(layers.Conv2D(filters, 3, 1, "same")(y))
        skip = x if stride == 1 else layers.Conv2D(filters, 1, stride, "same")(x)
        x = layers.ReLU()(layers.Add()([skip, y]))
    return layers.GlobalAveragePooling2D()(x)


_BODIES = {"activity-cnn": _activity_cnn, "ds-cnn": _ds_cnn, "resnet-8": _resnet_8}

if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    for name, body in _BODIES.items():
        rows = keras.Input(CASES[name].shape)
        model = keras.Model(rows, layers.Dense(CASES[name].classes, "softmax")(body(rows)))
        model.save(Path(sys.argv[1], f"{name}.keras"))
