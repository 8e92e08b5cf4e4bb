"""Every supported layer, in a plan and in the exported files, against Keras."""

import numpy as np
import pytest

from edgefed_common.engine import Instructions
from edgefed_common.litert import classify
from edgefed_server.bundling import forecast
from tests.firmware.programs import built as built_program
from tests.firmware.test_engine import assert_all_agree
from tests.models.layer_cases import CASES, TOKENS, VOCABULARY, model_of, random_stack
from tests.models.workbench import (
    Built,
    operators_of,
    random_rows,
    run_on_micro,
    schema_of,
    toolchain,
    weights_of,
)

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]

BATCH = 8
ALL_CASES = CASES | {f"random stack {seed}": random_stack(seed) for seed in range(8)}


def descend_in_keras(model, rows):
    """One step of rate 1 takes each weight down by its gradient."""
    import keras
    import tensorflow as tf

    with tf.GradientTape() as tape:
        losses = keras.losses.sparse_categorical_crossentropy(rows.y, model(rows.x, training=True))
        total = tf.reduce_sum(losses) / BATCH + sum(model.losses)
    weights = model.trainable_weights
    for weight, gradient in zip(weights, tape.gradient(total, weights), strict=True):
        weight.assign_sub(tf.convert_to_tensor(gradient))
    return weights_of(model), float(np.mean(losses))


@pytest.fixture(scope="module", params=ALL_CASES)
def case(request):
    shape, *steps = ALL_CASES[request.param]
    vocabulary = VOCABULARY if shape == TOKENS else 0
    model = model_of(shape, *steps)
    built = Built(model, vocabulary=vocabulary, batch_size=BATCH)
    return model, built, lambda count: random_rows(count, shape, vocabulary=vocabulary)


def test_a_plan_trains_as_keras_does(case):
    model, built, make_rows = case
    assert not built.plan.unsupported
    assert "CUSTOM" not in operators_of(built.plan.train[1])
    if not built.plan.dropouts:
        rows = make_rows(BATCH - 3)
        stepped, loss = built.engine.train(built.weights, rows, Instructions(1, 1.0, seed=0))
        expected, expected_loss = descend_in_keras(model, rows)
        model.set_weights(built.plan.layout.split(built.weights))
        np.testing.assert_allclose(stepped, expected, atol=2e-5, rtol=1e-4)
        assert loss == pytest.approx(expected_loss, rel=1e-4)

    rows, instructions = make_rows(2 * BATCH + 5), Instructions(2, 0.02, seed=3)
    on_litert, loss = built.engine.train(built.weights, rows, instructions)
    on_keras, keras_loss = built.keras_engine().train(built.weights, rows, instructions)
    np.testing.assert_allclose(on_litert, on_keras, atol=1e-4)
    assert loss == pytest.approx(keras_loss, rel=1e-3)


def test_the_plan_and_the_exported_files_predict_as_keras_does(case):
    model, built, make_rows = case
    x = make_rows(150).x
    expected = model(x).numpy()
    evaluated = np.exp(built.engine.log_probabilities(built.weights, x))
    np.testing.assert_allclose(evaluated, expected, atol=1e-5)
    files = built.files(x)
    np.testing.assert_allclose(classify(files["float32"], x), expected, atol=1e-5)
    np.testing.assert_allclose(classify(files["float16"], x), expected, atol=1e-2)
    errors = np.abs(classify(files["int8"], x) - expected)
    assert np.median(errors) < 0.02 and errors.mean() < 0.04
    if "DEQUANTIZE" not in operators_of(files["int8"]) and "CAST" not in operators_of(
        files["int8"]
    ):
        assert np.abs(run_on_micro(files["int8"], x) - expected).mean() < 0.04


ON_AN_ESP32 = ("slices", "backward slices", "squeeze and excite 2d", "operations", "fixed scalings")


@pytest.mark.parametrize("case", ON_AN_ESP32, indirect=True)
def test_the_firmware_runs_slices_and_merges_that_broadcast(case):
    _, built, make_rows = case
    schema, x = schema_of(built.plan.row_shape), make_rows(20).x
    fits, line = forecast(toolchain, built.compiled, schema)
    assert fits, line
    levels = np.random.default_rng(0).integers(-128, 128, x.shape, np.int8)
    assert_all_agree([built_program("run_model.sanitized")], built.files(x)["int8"], levels)
