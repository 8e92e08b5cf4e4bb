"""Files from Keras 2, and `.h5` files from either Keras: they open as they were, or not at all."""

import json

import h5py
import numpy as np
import pytest

from edgefed_common.errors import InputError
from edgefed_common.settings import Settings
from edgefed_models import keras_file
from edgefed_models.catalogue import check_model
from tests.models.layer_cases import SEQUENCE, layer, model_of, nested
from tests.models.workbench import Built, load_keras, random_rows, schema_of, toolchain

pytestmark = [
    pytest.mark.xdist_group("tensorflow"),
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*HDF5 file|.*is unseeded"),
]

X = random_rows(20, SEQUENCE).x


@pytest.fixture
def old():
    import tf_keras

    tf_keras.backend.clear_session()
    tf_keras.utils.set_random_seed(0)
    return tf_keras


def sequential(old):
    layers = old.layers
    return old.Sequential(
        [
            layers.Conv1D(4, 3, kernel_regularizer="l2", input_shape=SEQUENCE),
            layers.BatchNormalization(),
            layers.Dense(4, layers.LeakyReLU(0.1), name="block/dense"),
            layers.DepthwiseConv1D(2, activation="swish"),
            layers.SeparableConv1D(4, 2, activation="hard_sigmoid", activity_regularizer="l1"),
            layers.MaxPooling1D(),
            layers.Dropout(0.2),
            layers.Flatten(),
            layers.Dense(3, "softmax"),
        ]
    )


def functional(old):
    import tensorflow as tf

    layers, x = old.layers, old.Input(SEQUENCE)
    frozen = old.Sequential([layers.Dense(4, input_shape=SEQUENCE), layers.BatchNormalization()])
    frozen.trainable = False
    twice = layers.Dense(4, "tanh")
    y = twice(twice(frozen(x, training=False)))
    y = (1 - y * tf.nn.sigmoid(tf.reduce_mean(y, axis=1, keepdims=True))) / 2 + y
    # Until Keras 2.3, every gate was a hard sigmoid.
    both = layers.Bidirectional(layers.LSTM(2, recurrent_activation="hard_sigmoid"))
    gru = layers.GRU(2, recurrent_activation="hard_sigmoid", reset_after=False)
    parts = [both(y[:, ::3]), gru(y[:, -3:, :]), y[:, -1] * np.arange(4, dtype="f4")]
    y = tf.reshape(tf.expand_dims(tf.concat(parts, axis=-1), -1), (-1, 10))
    return old.Model(x, tf.nn.softmax(layers.Dense(3)(y)))


def unsettled(model):
    """No weight keeps a tidy starting value, behind which a mistake could hide."""
    random = np.random.default_rng(0)
    for weight in model.weights:
        low = 0.5 if "variance" in weight.name else -1
        weight.assign(random.uniform(low, 1, weight.shape))
    return model


def predictions(built):
    return np.exp(built.engine.log_probabilities(built.weights, X))


@pytest.mark.parametrize(
    ("make", "name", "save_format"),
    [
        (sequential, "model.h5", "h5"),
        (sequential, "model.keras", "keras"),
        (functional, "hdf5_inside.keras", "h5"),
        (functional, "model.keras", "keras"),
    ],
)
def test_a_keras_2_model_trains_as_a_plan_from_where_it_was(old, make, name, save_format, tmp_path):
    model, saved = unsettled(make(old)), tmp_path / f"saved.{save_format}"
    model.compile("adam", "categorical_crossentropy")
    model.save(saved)
    built = Built(saved.rename(tmp_path / name), SEQUENCE)
    assert not built.plan.unsupported
    np.testing.assert_allclose(predictions(built), model(X), atol=1e-5)
    new = load_keras(built.compiled.keras)
    np.testing.assert_allclose(new(X), model(X), atol=1e-5)
    assert float(sum(new.losses)) == pytest.approx(float(sum(model.losses)), rel=1e-4)
    assert built.plan.layout.trainable().sum() == sum(
        w.numpy().size for w in model.trainable_weights
    )


def test_a_keras_2_model_brings_its_scaling(old, tmp_path):
    normalization = old.layers.Normalization()
    normalization.adapt(X * 7 + 100)
    steps = [old.Input(SEQUENCE), old.layers.Rescaling(0.5), normalization, sequential(old)]
    old.Sequential(steps).save(tmp_path / "model.h5")
    demands = toolchain.demands(Settings(model=str(tmp_path / "model.h5")), schema_of(SEQUENCE))
    np.testing.assert_allclose(demands.mean, 2 * (X * 7 + 100).mean((0, 1)), rtol=1e-5)
    np.testing.assert_allclose(demands.scale, 2 * 7 * X.std((0, 1)), rtol=1e-4)


def small(old):
    layers = old.layers
    steps = [layers.Reshape((9, 3, 1), input_shape=SEQUENCE), layers.Conv2D(4, 2)]
    steps += [layers.BatchNormalization(), layers.ReLU(), layers.Flatten()]
    return old.Sequential([*steps, layers.Dense(8, "relu"), layers.Dense(3, "softmax")])


@pytest.mark.parametrize(
    ("kind", "suffix"), [("prune", ".h5"), ("clusters", ".h5"), ("quantis", ".keras")]
)
def test_a_wrapped_model_starts_from_the_weights_that_it_used(old, kind, suffix, tmp_path):
    import tensorflow_model_optimization as tfmot

    pruning, callbacks = tfmot.sparsity.keras, []
    if kind == "prune":
        model = pruning.prune_low_magnitude(
            small(old), pruning.ConstantSparsity(0.5, 0, frequency=1)
        )
        callbacks = [pruning.UpdatePruningStep()]
    elif kind == "clusters":
        start = tfmot.clustering.keras.CentroidInitialization.LINEAR
        model = tfmot.clustering.keras.cluster_weights(small(old), 4, start)
    else:
        model = tfmot.quantization.keras.quantize_model(small(old))
    model.compile("sgd", "sparse_categorical_crossentropy", run_eagerly=True)
    model.fit(X, np.arange(20) % 3, epochs=2, callbacks=callbacks, verbose=0)
    path = (tmp_path / "model").with_suffix(suffix)
    model.save(path)

    built = Built(path, SEQUENCE)
    assert not built.plan.unsupported
    np.testing.assert_allclose(
        predictions(built), model(X), atol=0.03 if kind == "quantis" else 1e-5
    )
    kernel = built.weights[built.plan.layout.kernels()[1]]
    assert (np.mean(kernel == 0) == 0.5) == (kind == "prune")
    assert (len(np.unique(kernel)) == 4) == (kind == "clusters")
    (notice,) = toolchain.demands(Settings(model=str(path)), schema_of(SEQUENCE)).notices
    assert kind in notice


def test_an_h5_file_from_keras_3_opens(tmp_path):
    model = model_of(SEQUENCE, nested, layer("Dropout", 0.1), layer("GRU", 2))
    model.save(tmp_path / "model.h5")
    np.testing.assert_allclose(
        predictions(Built(tmp_path / "model.h5", SEQUENCE)), model(X), atol=1e-5
    )


def test_a_file_of_weights_alone_is_refused_with_the_fix(old, tmp_path):
    sequential(old).save_weights(tmp_path / "old.h5")
    model_of(SEQUENCE).save_weights(tmp_path / "new.weights.h5")
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="load_weights"):
            check_model(path)


def rewritten(path, change):
    """The file, with `change` applied to the text of its configuration."""
    if path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            file.attrs["model_config"] = change(file.attrs["model_config"])
    else:
        members = keras_file.unpack(path.read_bytes())
        config = change(members["config.json"].decode())
        path.write_bytes(keras_file.pack(members | {"config.json": config}))
    return path


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_no_keras_2_file_runs_code(old, suffix, tmp_path):
    import tensorflow as tf

    path, trace = (tmp_path / "model").with_suffix(suffix), str(tmp_path / "trace")
    layers, x = old.layers, old.Input(SEQUENCE)
    hidden = layers.TimeDistributed(old.Sequential([layers.Lambda(lambda x: 2 * x)]))
    old.Model(x, hidden(x)).save(path)
    with pytest.raises(InputError, match="Lambda"):
        check_model(path)

    def writing(text):
        config = json.loads(text)
        operation = config["config"]["layers"][1]
        operation["config"]["function"] = "io.write_file"
        operation["inbound_nodes"] = [["_CONSTANT_VALUE", -1, trace, {"contents": "ran"}]]
        return json.dumps(config)

    dense = '"class_name": "Dense"'
    for change, named in (
        (writing, "write_file"),
        (lambda text: text.replace(dense, '"class_name": "TensorFlowOpLayer"'), "OpLayer"),
        (lambda text: text.replace(dense, f'{dense}, "module": "this"'), "Dense"),
        (
            lambda text: text.replace(
                '"linear"', '{"class_name": "function", "config": "get_file"}'
            ),
            "get_file",
        ),
        (lambda text: text.replace('"units": 3', '"units": 90000000'), "10,000,000"),
    ):
        old.Model(x, layers.Dense(3)(layers.Flatten()(tf.abs(x)))).save(path)
        with pytest.raises(InputError, match=named):
            Built(rewritten(path, change), SEQUENCE)
    assert list(tmp_path.iterdir()) == [path]


def test_an_option_that_keras_3_has_lost_is_named(old, tmp_path):
    x = old.Input(SEQUENCE, batch_size=9)
    old.Model(x, old.layers.GRU(3, time_major=True)(x)).save(tmp_path / "model.h5")
    with pytest.raises(InputError, match="time_major"):
        Built(tmp_path / "model.h5", SEQUENCE)


def linked(group, name, other):
    group[name] = h5py.ExternalLink(other, "/bias")


def stored_outside(group, name, other):
    group.create_dataset(name, (3,), "f4", external=[(other, 0, 12)])


def virtual(group, name, other):
    layout = h5py.VirtualLayout((3,), "f4")
    layout[:] = h5py.VirtualSource(other, "bias", (3,))
    group.create_virtual_dataset(name, layout)


def inflating(group, name, other):
    group.create_dataset(name, (2**30,), "f4", compression="gzip")


@pytest.mark.parametrize("replace", [linked, stored_outside, virtual, inflating])
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_weights_cannot_come_from_outside_the_file(old, replace, suffix, tmp_path):
    path, other = (tmp_path / "model").with_suffix(suffix), str(tmp_path / "other.h5")
    with h5py.File(other, "w") as file:
        file["bias"] = np.ones(3, "f4")
    old.Sequential([old.layers.Dense(3, input_shape=(5,))]).save(path)
    members = {} if suffix == ".h5" else keras_file.unpack(path.read_bytes())
    (tmp_path / "store").write_bytes(members.get("model.weights.h5") or path.read_bytes())
    with h5py.File(tmp_path / "store", "r+") as file:
        name = file.visititems(
            lambda name, item: name if getattr(item, "shape", 0) == (3,) else None
        )
        del file[name]
        replace(file, name, other)
    store = (tmp_path / "store").read_bytes()
    path.write_bytes(keras_file.pack(members | {"model.weights.h5": store}) if members else store)
    with pytest.raises(InputError, match="128 MB" if replace is inflating else name):
        Built(path, (5,))


def test_an_h5_file_on_which_the_library_would_hang_is_refused(old, tmp_path, monkeypatch):
    monkeypatch.setattr(keras_file, "_H5_TIMEOUT_S", 2)
    path = tmp_path / "model.h5"
    old.Sequential([old.layers.Dense(3, input_shape=(5,))]).save(path)
    content = path.read_bytes()
    # An object of no size in the heap of strings, past which HDF5 never gets.
    first = content.index(b"GCOL") + 16
    for damaged in (content[:first] + bytes(16) + content[first + 16 :], content[:3000]):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            check_model(path)
