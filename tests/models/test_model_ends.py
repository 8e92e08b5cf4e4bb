"""However a user's model takes its rows and gives its answer, it starts out as it was in Keras."""

import msgspec
import numpy as np
import pytest

from edgefed_common.engine import Instructions
from edgefed_common.errors import InputError
from edgefed_common.litert import classify
from edgefed_common.settings import Settings
from tests.models.layer_cases import layer
from tests.models.workbench import (
    ArrayRows,
    Built,
    load_keras,
    operators_of,
    random_rows,
    schema_of,
    toolchain,
)

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]

TABLE, WINDOW = (4,), (6, 2)


def raw_rows(shape):
    spreads = np.linspace(20, 80, shape[-1])
    return (np.random.default_rng(0).normal(size=(40, *shape)) * spreads + 1000).astype(np.float32)


def chain(shape, *steps, **input_options):
    import keras

    keras.utils.set_random_seed(0)
    x = y = keras.Input(shape, **input_options)
    for step in steps:
        y = step(y)
    return keras.Model(x, y)


def adapted(**options):
    def apply(x):
        import keras

        normalization = keras.layers.Normalization(**options)
        normalization.adapt(raw_rows(x.shape[1:]))
        return normalization(x)

    return apply


def nested(*steps):
    """Each is a model of its own, and all their layers have the same name."""

    def apply(x):
        import keras

        for step in steps:
            inner = chain(x.shape[1:], step)
            inner.layers[-1].name = "inner"
            x = keras.Sequential([inner])(x)
        return x

    return apply


def branches(merge, *steps):
    return lambda x: layer(merge)([step(x) for step in steps])


BODY = layer("Flatten"), layer("Dense", 5, "tanh"), layer("Dense", 3, "softmax")
GIVEN = layer("Normalization", mean=[990, 1010], variance=[400, 2500])
# The model's input, the data's rows, the model's first layers, and their mean and scale.
SCALINGS = {
    "adapted": (TABLE, TABLE, [adapted()], (raw_rows(TABLE).mean(0), raw_rows(TABLE).std(0))),
    "given, of any length": (
        (None, 2),
        WINDOW,
        [GIVEN, layer("GlobalMaxPooling1D")],
        ([990, 1010], [20, 50]),
    ),
    "one for all": (
        TABLE,
        TABLE,
        [adapted(axis=None)],
        (raw_rows(TABLE).mean(), raw_rows(TABLE).std()),
    ),
    "rescaling": (TABLE, TABLE, [layer("Rescaling", 0.02, -20)], (1000, 50)),
    "after a reshape": ((12,), WINDOW, [layer("Reshape", WINDOW), GIVEN], ([990, 1010], [20, 50])),
    "a nested stack": (
        TABLE,
        TABLE,
        [nested(layer("Rescaling", 0.1), layer("Normalization", mean=100, variance=25), BODY[1])],
        (1000, 50),
    ),
    "arithmetic": (TABLE, TABLE, [lambda x: (x - np.full(4, 1000.0)) / 50], (1000, 50)),
    "for each step": ((12,), WINDOW, [adapted()], None),
    "negative": (TABLE, TABLE, [layer("Rescaling", -0.02, 20)], None),
    "on each branch": (
        TABLE,
        TABLE,
        [branches("Concatenate", lambda x: GIVEN(x[:, :2]), layer("Rescaling", 0.01, -10))],
        None,
    ),
}


def starts_as(built, x, expected, tolerance=1e-4):
    assert not built.plan.unsupported
    evaluated = np.exp(built.engine.log_probabilities(built.weights, x))
    np.testing.assert_allclose(evaluated, expected, atol=tolerance)
    np.testing.assert_allclose(load_keras(built.compiled.keras)(x), expected, atol=tolerance)
    files = built.files(x)
    np.testing.assert_allclose(classify(files["float32"], x), expected, atol=tolerance)
    np.testing.assert_allclose(classify(files["float16"], x), expected, atol=1e-2)
    assert np.abs(classify(files["int8"], x) - expected).mean() < 0.02
    assert "DEQUANTIZE" not in operators_of(files["int8"])


def continued(built, tmp_path, schema):
    path = tmp_path / "model.keras"
    path.write_bytes(toolchain.export(built.compiled, built.weights).keras)
    return Built(path, schema=schema, extend=True)


@pytest.mark.parametrize("name", SCALINGS)
def test_a_model_that_scales_its_input_gets_it_scaled_once(name, tmp_path):
    own_shape, shape, steps, scaling = SCALINGS[name]
    model, raw, path = chain(own_shape, *steps, *BODY), raw_rows(shape), tmp_path / "own.keras"
    model.save(path)
    expected = model(raw.reshape(-1, *(n or 6 for n in own_shape))).numpy()
    assert expected.std(0).max() > 0.03

    demands = toolchain.demands(Settings(model=str(path)), schema_of(shape))
    assert demands.scales
    scalings = [((980.0,) * shape[-1], (60.0,) * shape[-1])]
    if scaling:
        np.testing.assert_allclose(demands.mean, scaling[0], rtol=1e-5)
        np.testing.assert_allclose(demands.scale, scaling[1], rtol=1e-5)
        scalings = [(demands.mean, demands.scale), *scalings * (name == "adapted")]
    else:
        assert not demands.scale
    for mean, scale in scalings:
        schema = msgspec.structs.replace(schema_of(shape), mean=mean, scale=scale)
        built, x = Built(path, schema=schema), ((raw - mean) / scale).astype(np.float32)
        starts_as(built, x, expected)
        again = continued(built, tmp_path, schema)
        np.testing.assert_allclose(
            np.exp(again.engine.log_probabilities(again.weights, x)), expected, atol=1e-4
        )


@pytest.mark.parametrize(
    "steps", [[layer("Normalization")], [layer("Dense", 4), layer("Rescaling", 0.5)]]
)
def test_a_normalization_never_adapted_or_a_later_one_leaves_scaling_to_the_fleet(steps, tmp_path):
    chain(TABLE, *steps, *BODY).save(tmp_path / "own.keras")
    settings = Settings(model=str(tmp_path / "own.keras"))
    assert not toolchain.demands(settings, schema_of(TABLE)).scales


def dense(units, activation=None, **options):
    return lambda x: layer("Dense", units, activation, **options)(layer("Flatten")(x))


def two_of(y):
    return np.concatenate([1 - y, y], 1)


SOFTMAX, SIGMOID = dense(3, "softmax"), dense(1, "sigmoid")
AT_EACH_STEP = layer("Dense", 3, "softmax")
# The last layers, and what turns their output into the classes' probabilities.
ENDINGS = {
    "softmax, flatten": ([layer("Conv1D", 3, 6, activation="softmax"), layer("Flatten")], None),
    "softmax, reshape": ([SOFTMAX, layer("Dropout", 0.0), layer("Reshape", (1, 3))], None),
    "mean of softmaxes": ([branches("Average", SOFTMAX, SOFTMAX)], None),
    "mean over time": ([AT_EACH_STEP, layer("GlobalAveragePooling1D")], None),
    "mixture": ([lambda x: 0.25 * SOFTMAX(x) + 0.75 * AT_EACH_STEP(x)[:, -1]], None),
    "sigmoid": ([SIGMOID], two_of),
    "sigmoid layer": ([dense(1), layer("Activation", "sigmoid"), layer("Flatten")], two_of),
    "one logit": ([dense(1, use_bias=False)], lambda y: two_of(1 / (1 + np.exp(-y)))),
    "mean of sigmoids": ([branches("Average", SIGMOID, SIGMOID)], two_of),
    "pooled logit": (
        [layer("Conv1D", 1, 2), layer("GlobalMaxPooling1D")],
        lambda y: two_of(1 / (1 + np.exp(-y))),
    ),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_models_output_becomes_probabilities_once(name, tmp_path):
    steps, convert = ENDINGS[name]
    model, x = chain(WINDOW, *steps), (raw_rows(WINDOW) - 1000) / 40
    expected = (convert or np.asarray)(model(x).numpy().reshape(len(x), -1))
    classes = expected.shape[1]
    built = Built(model, classes=classes)
    starts_as(built, x, expected)
    again = continued(built, tmp_path, schema_of(WINDOW, classes))
    np.testing.assert_allclose(
        np.exp(again.engine.log_probabilities(again.weights, x)), expected, atol=1e-4
    )

    if name.startswith("mean") or name in ("sigmoid", "softmax, flatten"):
        rows, instructions = (
            ArrayRows(x, np.arange(40, dtype=np.int32) % classes),
            Instructions(2, 0.1, 0),
        )
        on_litert, loss = built.engine.train(built.weights, rows, instructions)
        on_keras, keras_loss = built.keras_engine().train(built.weights, rows, instructions)
        np.testing.assert_allclose(on_litert, on_keras, atol=1e-5)
        assert loss == pytest.approx(keras_loss, rel=1e-4)


@pytest.mark.parametrize("name", ["sigmoid layer", "softmax, reshape"])
def test_such_a_model_still_grows_for_a_new_class(name, tmp_path):
    classes, x = 3 - ("sigmoid" in name), (raw_rows(WINDOW) - 1000) / 40
    built = Built(chain(WINDOW, *ENDINGS[name][0]), classes=classes)
    grown = continued(built, tmp_path, schema_of(WINDOW, classes + 1))
    before, after = (np.exp(b.engine.log_probabilities(b.weights, x)) for b in (built, grown))
    np.testing.assert_allclose(after[:, :-1] / (1 - after[:, -1:]), before, atol=1e-5)


@pytest.mark.parametrize(
    ("steps", "classes", "named"),
    [
        ([branches("Add", SOFTMAX, SOFTMAX)], 3, "Average"),
        ([dense(3, "sigmoid"), layer("Flatten")], 3, "sigmoid"),
        ([dense(1), layer("ReLU")], 2, "relu"),
        ([AT_EACH_STEP], 3, r"\(6, 3\)"),
    ],
)
def test_an_output_that_is_neither_probabilities_nor_logits_is_refused(steps, classes, named):
    with pytest.raises(InputError, match=named):
        Built(chain(WINDOW, *steps), classes=classes)


def test_a_named_input_and_output_train_on_both_engines():
    import keras

    x = keras.Input(TABLE, name="rows")
    model, rows = keras.Model({"rows": x}, {"classes": SOFTMAX(x)}), random_rows(20, TABLE)
    built = Built(model)
    starts_as(built, rows.x, model({"rows": rows.x})["classes"])
    engines = built.engine, built.keras_engine()
    trained = (each.train(built.weights, rows, Instructions(1, 0.1, 0))[0] for each in engines)
    np.testing.assert_allclose(*trained, atol=1e-5)
