"""A small Keras model for each supported layer and setting, and seeded random stacks of them."""

import random
from functools import partial

import numpy as np

from tests.models.workbench import CLASSES

TABLE, SEQUENCE, IMAGE, TOKENS = (5,), (9, 3), (7, 6, 2), (6,)
VOCABULARY = 11

ACTIVATIONS = (
    "relu relu6 leaky_relu hard_swish swish",
    "sigmoid hard_sigmoid tanh softmax",
    "elu selu gelu mish softplus softsign",
    "exponential",
    "log_softmax",
)


def layer(kind, *args, **options):
    def apply(x):
        import keras

        return getattr(keras.layers, kind)(*args, **options)(x)

    return apply


def merge(kind, **options):
    return lambda x: layer(kind, **options)([x, layer("Dense", x.shape[-1], "tanh")(x)])


def side_by_side(activations, x):
    outputs = [layer("Activation", name)(x) for name in activations]
    return layer("Concatenate")(outputs) if len(outputs) > 1 else outputs[0]


def bidirectional(kind, sequences, x):
    import keras

    inner = getattr(keras.layers, kind)(3, return_sequences=sequences)
    return keras.layers.Bidirectional(inner)(x)


def shared(x):
    import keras

    twice = keras.Sequential([keras.layers.Dense(x.shape[-1]), keras.layers.Dropout(0.3)])
    return twice(twice(x)) + x


def nested(x):
    import keras

    inner = keras.Input(x.shape[1:])
    return keras.Model(inner, merge("Add")(layer("BatchNormalization")(inner)))(x)


def regularized(x):
    import keras

    return layer("Dense", 4, kernel_regularizer=keras.regularizers.L1L2(0.01, 0.1))(x)


def penalized_activity(x):
    import keras

    both = keras.regularizers.L1L2(0.01, 0.02)
    twice = keras.layers.Dense(x.shape[-1], "relu", activity_regularizer=both)
    frozen = keras.layers.Conv1D(2, 2, activity_regularizer="l1", trainable=False)
    inner = keras.layers.SimpleRNN(2, return_sequences=True, activity_regularizer="l2")
    x = keras.layers.ActivityRegularization(0.03, 0.01)(frozen(twice(twice(x))))
    return keras.layers.Bidirectional(inner, activity_regularizer=both)(x)


def flattened_together(*parts):
    return layer("Concatenate")([layer("Flatten")(part) for part in parts])


def slices(x):
    return flattened_together(
        x[:, -1, :], x[:, 1:-2], x[..., 0], x[:, -5::3, None, 1:], x[:, ::2, ::2], x[:, 2, 1, None]
    )


def backward_slices(x):
    return flattened_together(x[:, ::-1], x[:, -2:3:-4, ::-1], layer("Cropping1D", (2, 0))(x))


def squeeze_and_excite(x):
    rank = len(x.shape) - 2
    gate = layer("Dense", x.shape[-1], "sigmoid")(layer(f"GlobalAveragePooling{rank}D")(x))
    by_place = layer("Dense", 1, "tanh")(x)
    x = layer("Add")([by_place, layer("Multiply")([x, gate])])
    return layer("Average")([layer("Subtract")([gate, x]), x, gate])


def operations(x):
    from keras import ops

    x = (1.5 - x * np.array([1, -2, 0.5])) / 2 + 0.25
    centred = ops.transpose(x - ops.mean(x, 1, keepdims=True), (0, 2, 1))
    peaks = ops.expand_dims(ops.max(-x, axis=1), -1)
    sums = ops.reshape(ops.sum(ops.tanh(x), -1), (-1, 3, 3))
    return ops.concatenate([ops.relu(centred), ops.sigmoid(peaks), sums], -1)


def fixed_scalings(x):
    along_steps = {"mean": np.linspace(-1, 1, 9), "variance": np.linspace(1, 3, 9)}
    for step in (
        layer("Normalization", axis=1, **along_steps),
        layer("Normalization", axis=None, invert=True),
        layer("Normalization", axis=(1, 2)),
        layer("Normalization", mean=0.5, variance=2.0, invert=True),
        layer("Rescaling", np.array([1, -0.5, 2]), (0.1, 0.2, 0.3)),
    ):
        x = step(x)
    return x


def merged_directions(x):
    import keras

    def both_ways(mode, **backward):
        layers = [
            keras.layers.SimpleRNN(2, return_sequences=True, **options)
            for options in ({"use_bias": False}, {"go_backwards": True, **backward})
        ]
        return keras.layers.Bidirectional(layers[0], mode, backward_layer=layers[1])(x)

    return flattened_together(both_ways("sum"), both_ways("ave"), both_ways("mul", use_bias=False))


_WIDE = layer("Conv1D", 4, 1, activation="relu")
CASES = {
    "dense without bias": (TABLE, layer("Dense", 4, use_bias=False)),
    "dense on a sequence": (SEQUENCE, layer("Dense", 4, "relu")),
    "dense with penalties": (TABLE, regularized),
    "conv1d valid": (SEQUENCE, layer("Conv1D", 4, 3)),
    "conv1d same, even kernel": (SEQUENCE, layer("Conv1D", 4, 4, padding="same")),
    "conv1d strided": (SEQUENCE, layer("Conv1D", 4, 3, strides=2, padding="same")),
    "conv1d stride past its kernel": (SEQUENCE, layer("Conv1D", 4, 2, strides=4)),
    "conv1d causal dilated": (SEQUENCE, layer("Conv1D", 4, 3, padding="causal", dilation_rate=2)),
    "conv1d narrowing": ((9, 8), layer("Conv1D", 3, 3, padding="same", dilation_rate=2)),
    "conv1d with many filters": (SEQUENCE, layer("Conv1D", 16, 5, strides=2, padding="same")),
    "conv2d valid": (IMAGE, layer("Conv2D", 3, (3, 2), activation="relu")),
    "conv2d same strided": (IMAGE, layer("Conv2D", 3, 3, strides=(2, 3), padding="same")),
    "conv2d valid strided": (IMAGE, layer("Conv2D", 3, 2, strides=2, use_bias=False)),
    "conv2d dilated": (IMAGE, layer("Conv2D", 3, 2, dilation_rate=2, padding="same")),
    "depthwise1d": (SEQUENCE, layer("DepthwiseConv1D", 3, strides=2, depth_multiplier=2)),
    "depthwise2d": (IMAGE, layer("DepthwiseConv2D", (3, 2), strides=2, padding="same")),
    "separable1d": (SEQUENCE, layer("SeparableConv1D", 4, 3, padding="same")),
    "separable2d": (IMAGE, layer("SeparableConv2D", 4, 3, strides=2, depth_multiplier=2)),
    "max pooling with ties": (SEQUENCE, _WIDE, layer("MaxPooling1D", 2)),
    "max pooling overlapping": (SEQUENCE, layer("MaxPooling1D", 3, 2, "same")),
    "max pooling 2d": (IMAGE, layer("MaxPooling2D", 2)),
    "max pooling 2d same": (IMAGE, layer("MaxPooling2D", (3, 2), (2, 1), "same")),
    "average pooling": (SEQUENCE, layer("AveragePooling1D", 2)),
    "average pooling 2d same": (IMAGE, layer("AveragePooling2D", 3, 2, "same")),
    "global max": (SEQUENCE, _WIDE, layer("GlobalMaxPooling1D")),
    "global max 2d": (IMAGE, layer("GlobalMaxPooling2D", keepdims=True)),
    "global average": (SEQUENCE, layer("GlobalAveragePooling1D")),
    "global average 2d": (IMAGE, layer("GlobalAveragePooling2D")),
    "zero padding": (IMAGE, layer("ZeroPadding2D", ((1, 0), (2, 1)))),
    "batch norm": (TABLE, layer("BatchNormalization", momentum=0.5)),
    "batch norm on images": (
        IMAGE,
        layer("Conv2D", 3, 2),
        layer("BatchNormalization"),
        layer("ReLU"),
    ),
    "batch norm after relu": (SEQUENCE, _WIDE, layer("BatchNormalization", center=False)),
    "batch norm without scale": (SEQUENCE, layer("BatchNormalization", scale=False)),
    "batch norm frozen": (SEQUENCE, layer("BatchNormalization", trainable=False)),
    "layer norm": (SEQUENCE, layer("Dense", 8), layer("LayerNormalization")),
    "layer norm on two axes": (SEQUENCE, layer("LayerNormalization", axis=(1, 2))),
    "normalization": (TABLE, layer("Normalization")),
    "rescaling": (TABLE, layer("Rescaling", 0.5, 1.0)),
    "dropout": (SEQUENCE, layer("Dropout", 0.4), layer("SpatialDropout1D", 0.2)),
    "spatial dropout 2d": (IMAGE, layer("SpatialDropout2D", 0.3)),
    "embedding": (TOKENS, layer("Embedding", VOCABULARY, 4)),
    "lstm": (SEQUENCE, layer("LSTM", 4, return_sequences=True), layer("LSTM", 3)),
    "lstm backwards": (SEQUENCE, layer("LSTM", 4, go_backwards=True, use_bias=False)),
    "gru": (SEQUENCE, layer("GRU", 4, return_sequences=True), layer("GRU", 3, use_bias=False)),
    "gru resetting first": (SEQUENCE, layer("GRU", 4, reset_after=False)),
    "simple rnn": (SEQUENCE, layer("SimpleRNN", 4)),
    "bidirectional lstm": (SEQUENCE, partial(bidirectional, "LSTM", True)),
    "bidirectional gru": (SEQUENCE, partial(bidirectional, "GRU", False)),
    **{
        kind.lower(): (SEQUENCE, merge(kind)) for kind in ("Add", "Subtract", "Multiply", "Average")
    },
    "concatenate": (IMAGE, merge("Concatenate")),
    "concatenate steps": (SEQUENCE, merge("Concatenate", axis=1)),
    "reshapes": (IMAGE, layer("Permute", (3, 1, 2)), layer("Reshape", (-1, 4)), layer("Dense", 2)),
    "relu layers": (TABLE, layer("ReLU", 1.5, negative_slope=0.1), layer("ReLU", max_value=0.8)),
    "leaky layers": (TABLE, layer("LeakyReLU", 0.3), layer("PReLU"), layer("ELU", 0.7)),
    "softmax layer": (SEQUENCE, layer("Softmax")),
    "activity penalties": (SEQUENCE, penalized_activity),
    "slices": (SEQUENCE, slices),
    "backward slices": ((23, 2), backward_slices),
    "cropping": (IMAGE, layer("Cropping2D", ((1, 2), (0, 1)))),
    "squeeze and excite": (SEQUENCE, squeeze_and_excite),
    "squeeze and excite 2d": (IMAGE, squeeze_and_excite),
    "operations": (SEQUENCE, operations),
    "fixed scalings": (SEQUENCE, fixed_scalings),
    "merged directions": (SEQUENCE, merged_directions),
    "shared layers": (TABLE, shared),
    "nested model": (SEQUENCE, nested),
    **{names: (TABLE, partial(side_by_side, names.split())) for names in ACTIVATIONS},
}


def random_stack(seed):
    pick = random.Random(seed).choice
    shape = pick([(12, 3), (9, 8, 2)])
    rank = f"{len(shape) - 1}D"

    def window(kind, *filters):
        size, stride, wanted = pick([1, 2, 3]), pick([1, 1, 2]), pick(["same", "valid"])

        def apply(x):
            padding = wanted if min(x.shape[1:-1]) >= size else "same"
            return layer(kind + rank, *filters, size, strides=stride, padding=padding)(x)

        return apply

    choices = [
        lambda: window("Conv", pick([2, 5])),
        lambda: window("SeparableConv", 3),
        lambda: window("DepthwiseConv"),
        lambda: window("MaxPooling"),
        lambda: window("AveragePooling"),
        lambda: layer("BatchNormalization"),
        lambda: layer("LayerNormalization"),
        lambda: layer("Dropout", 0.2),
        lambda: layer("Dense", 4, pick(["relu", "tanh", "gelu", "swish"])),
        lambda: merge(pick(["Add", "Concatenate"])),
    ]
    if rank == "1D":
        choices.append(lambda: layer(pick(["LSTM", "GRU"]), 3, return_sequences=True))
    return shape, *(pick(choices)() for _ in range(5))


def model_of(shape, *steps):
    """The steps between two dense layers, so that gradients must pass through them."""
    import keras

    x = y = keras.Input(shape)
    if shape != TOKENS:
        y = keras.layers.Dense(shape[-1])(y)
    for step in steps:
        y = step(y)
    model = keras.Model(x, keras.layers.Dense(CLASSES, "softmax")(keras.layers.Flatten()(y)))
    # No weight keeps a tidy starting value, behind which a mistake could hide.
    generator = np.random.default_rng(1)
    for weight in model.weights:
        if "variance" in weight.name:
            weight.assign(generator.uniform(0.5, 2, weight.shape))
        elif weight.dtype == "float32":
            spread = min(0.6, 1.5 / np.sqrt(np.prod(weight.shape[:-1])))
            weight.assign(generator.normal(0, spread, weight.shape))
    for part in model.layers:
        if isinstance(part, keras.layers.Normalization):
            part.finalize_state()
    return model
