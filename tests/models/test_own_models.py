"""`--model FILE.keras`: what is taken, how it is fitted to the data, and what is refused."""

import numpy as np
import pytest

from edgefed_common.engine import Instructions
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.litert import classify
from edgefed_common.settings import Settings
from edgefed_models import keras_file
from edgefed_models.catalogue import check_model
from edgefed_models.toolchain import KerasToolchain
from tests.models.layer_cases import SEQUENCE, TOKENS, VOCABULARY, layer, model_of, nested
from tests.models.workbench import Built, load_keras, random_rows, schema_of, toolchain, weights_of

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]


@pytest.fixture
def keras():
    import keras

    keras.utils.set_random_seed(0)
    return keras


def sequential(keras, shape, outputs=3, activation=None, **input_options):
    layers = keras.layers
    body = [
        layers.Dense(4, "relu"),
        layers.GlobalMaxPooling1D() if len(shape) == 2 else layers.Flatten(),
    ]
    return keras.Sequential(
        [keras.Input(shape, **input_options), *body, layers.Dense(outputs, activation)]
    )


def attention(x):
    import keras

    return keras.layers.MultiHeadAttention(2, 2, name="odd")(x, x)


def own_loss(labels, probabilities):
    return -probabilities[:, 0]


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)


def predictions(built, x):
    return np.exp(built.engine.log_probabilities(built.weights, x))


@pytest.mark.parametrize("activation", [None, "softmax", "log_softmax"])
def test_a_model_starts_from_its_own_weights_and_ends_in_softmax(keras, activation):
    model, x = sequential(keras, (5,), 3, activation), random_rows(9, (5,)).x
    built = Built(model, seed=7)
    expected = model(x).numpy() if activation == "softmax" else softmax(model(x).numpy())
    assert built.weights.tobytes() == weights_of(model).tobytes()
    np.testing.assert_allclose(predictions(built, x), expected, atol=1e-5)
    np.testing.assert_allclose(load_keras(built.compiled.keras)(x), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("own", "options", "given", "seen_as"),
    [
        ((6, 1), {}, (6,), (6, 1)),
        ((2, 3, 1), {}, (6,), (2, 3, 1)),
        ((None, 2), {}, (7, 2), (7, 2)),
        ((6,), {"batch_size": 4}, (6,), (6,)),
    ],
)
def test_the_input_is_fitted_to_the_rows(keras, own, options, given, seen_as):
    model, x = sequential(keras, own, **options), random_rows(4, given).x
    built = Built(model, given)
    expected = softmax(model(x.reshape(4, *seen_as)).numpy())
    np.testing.assert_allclose(predictions(built, x), expected, atol=1e-5)
    np.testing.assert_allclose(load_keras(built.compiled.keras)(x[:3]), expected[:3], atol=1e-5)


def test_a_trained_model_with_its_optimiser_and_integer_input_loads(keras):
    x = keras.Input(TOKENS, dtype="int32")
    embedded = keras.layers.Flatten()(keras.layers.Embedding(VOCABULARY, 2)(x))
    model = keras.Model([x], [keras.layers.Dense(3, "softmax")(embedded)])
    rows = random_rows(8, TOKENS, vocabulary=VOCABULARY)
    model.compile("adam", own_loss)
    model.train_on_batch(rows.x, rows.y)
    built = Built(model, vocabulary=VOCABULARY)
    np.testing.assert_allclose(predictions(built, rows.x), model(rows.x), atol=1e-5)


@pytest.mark.parametrize("origin", ["built-in", "logits", "nested"])
def test_a_runs_model_starts_the_next_run_and_grows_for_new_classes(keras, origin, tmp_path):
    models = {
        "built-in": lambda: "blond-cnn",
        "logits": lambda: sequential(keras, (9, 3, 1)),
        "nested": lambda: model_of(SEQUENCE, nested, layer("Dense", 2, trainable=False)),
    }
    first, rows = Built(models[origin](), SEQUENCE), random_rows(50, SEQUENCE)
    weights, _ = first.engine.train(first.weights, rows, Instructions(1, 0.05, 0))
    path = tmp_path / "model.keras"
    path.write_bytes(toolchain.export(first.compiled, weights).keras)

    second = Built(path, SEQUENCE)
    assert second.weights.tobytes() == weights.tobytes()
    with pytest.raises(InputError, match=r"Dense\(5\)"):
        Built(path, SEQUENCE, 5)

    grown = Built(path, SEQUENCE, 5, extend=True)
    before, after = predictions(second, rows.x), predictions(grown, rows.x)
    assert np.array_equal(after.argmax(1), before.argmax(1))
    np.testing.assert_allclose(after[:, :3] / after[:, :3].sum(1, keepdims=True), before, atol=1e-5)
    flags = [[t.trainable for t in built.plan.layout.tensors] for built in (first, second, grown)]
    assert flags[0] == flags[1] == flags[2]
    with pytest.raises(InputError, match=r"Dense\(2\)"):
        Built(path, SEQUENCE, 2, extend=True)


def test_a_model_that_does_not_fit_the_data_is_refused_with_the_fix(keras):
    with pytest.raises(InputError, match=r"own.keras: .*shape \(5,\).*keras.Input\(\(6,\)\)"):
        Built(sequential(keras, (5,)), (6,))
    with pytest.raises(InputError, match=r"\(3, 9\).*\(9, 3\)"):
        Built(sequential(keras, (3, 9)), (9, 3))
    with pytest.raises(InputError, match=r"Dense\(3\)"):
        Built(sequential(keras, (5,), 1, "sigmoid"))
    with pytest.raises(InputError, match="sigmoid"):
        Built(sequential(keras, (5,), 3, "sigmoid"))
    embedding = model_of(TOKENS, layer("Embedding", 5, 2))
    with pytest.raises(InputError, match="embedding"):
        Built(embedding)
    with pytest.raises(InputError, match=r"embedding.*\b5\b.*\b6\b"):
        Built(embedding, vocabulary=6)


def test_a_model_with_two_inputs_or_nothing_to_train_is_refused(keras):
    inputs = [keras.Input((5,)), keras.Input((5,))]
    with pytest.raises(InputError, match="2 inputs"):
        Built(keras.Model(inputs, keras.layers.Dense(3)(inputs[0] + inputs[1])))
    frozen = sequential(keras, (5,))
    frozen.trainable = False
    with pytest.raises(InputError, match="trainable"):
        Built(frozen)


def test_new_weights_in_a_known_model_need_no_tensorflow(tmp_path):
    first, path = Built("mlp", (5,)), tmp_path / "model.keras"
    path.write_bytes(first.compiled.keras)
    Built(path, (5,), extend=True)
    weights = first.weights + 1
    path.write_bytes(toolchain.export(first.compiled, weights).keras)
    without_tensorflow = KerasToolchain(lambda job: pytest.fail("started TensorFlow"))
    compiled = without_tensorflow.compile(Settings(model=str(path)), schema_of((5,)), extend=True)
    assert weights_of(load_keras(compiled.keras)).tobytes() == weights.tobytes() == compiled.weights

    path.write_bytes(toolchain.export(first.compiled, weights * np.nan).keras)
    with pytest.raises(InputError, match="NaN"):
        Built(path, (5,))


def test_a_small_file_that_describes_a_huge_model_is_refused_before_it_is_built(tmp_path):
    members = keras_file.unpack(Built("mlp", (5,)).compiled.keras)
    config = members["config.json"].replace(b" 64", b" 900000").replace(b" 32", b" 900000")
    path = tmp_path / "model.keras"
    path.write_bytes(keras_file.pack(members | {"config.json": config}))
    with pytest.raises(InputError, match="10,000,000"):
        Built(path, (5,))


def test_damaged_weights_are_refused(tmp_path):
    members = keras_file.unpack(Built("mlp", (5,)).compiled.keras)
    path = tmp_path / "model.keras"
    path.write_bytes(
        keras_file.pack(members | {"model.weights.h5": members["model.weights.h5"][:999]})
    )
    with pytest.raises(InputError, match=r"model\.keras"):
        Built(path, (5,))


@pytest.mark.filterwarnings("ignore:.*unbuilt|.*not yet been built")
def test_a_model_saved_before_it_was_built_is_refused(keras):
    with pytest.raises(InputError, match=r"keras\.Input"):
        Built(keras.Sequential([keras.layers.Dense(3)]), (5,))


def test_a_model_with_code_of_its_own_is_refused_before_keras_loads_it(keras, tmp_path):
    class Doubling(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    path = tmp_path / "model.keras"
    for step, named in ((keras.layers.Lambda(lambda x: 2 * x), "Lambda"), (Doubling(), "Doubling")):
        model_of((5,), step).save(path)
        with pytest.raises(InputError, match=named):
            check_model(path)


@pytest.mark.parametrize(
    ("step", "named"),
    [
        (layer("GaussianNoise", 0.1, name="odd"), "odd (GaussianNoise)"),
        (layer("LSTM", 3, dropout=0.2, name="odd"), "odd (LSTM with dropout=0.2)"),
        (layer("Dense", 3, kernel_constraint="non_neg", name="odd"), "kernel_constraint"),
        (layer("GroupNormalization", 1, name="odd"), "odd (GroupNormalization)"),
        (lambda x: 2.0 / (x * x + 1.0), "TrueDivide"),
        (attention, "odd (MultiHeadAttention)"),
    ],
)
def test_a_layer_that_no_plan_trains_is_named_and_keras_trains_it(step, named):
    built, rows = Built(model_of(SEQUENCE, step)), random_rows(70, SEQUENCE)
    (unsupported,) = built.plan.unsupported
    assert named in unsupported
    instructions = Instructions(3, 0.05, seed=0)
    with pytest.raises(EdgefedError, match="--engine keras"):
        built.engine.train(built.weights, rows, instructions)

    engine = built.keras_engine()
    weights, _ = engine.train(built.weights, rows, instructions)
    assert engine.train(built.weights, rows, instructions)[0].tobytes() == weights.tobytes()
    assert np.abs(weights - built.weights).max() > 0.01
    expected = np.exp(engine.log_probabilities(weights, rows.x))
    evaluated = np.exp(built.engine.log_probabilities(weights, rows.x))
    np.testing.assert_allclose(evaluated, expected, atol=1e-5)
    for content in built.files(rows.x, weights).values():
        assert np.abs(classify(content, rows.x) - expected).mean() < 0.02
