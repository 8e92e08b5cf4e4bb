"""Whole runs of users' models: they learn, start where they were, and say what became of them."""

import json

import numpy as np
import pandas as pd
import pytest

import edgefed
from edgefed_common.errors import InputError
from edgefed_models.toolchain import KerasToolchain
from tests.models.layer_cases import layer
from tests.models.test_model_ends import chain
from tests.models.workbench import run_job_here

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]

_random = np.random.default_rng(0)
Y = np.arange(300) % 3
RAW = ((_random.normal(size=(300, 4)) + 3 * np.eye(4)[Y]) * 50 + 1000).astype(np.float32)
_phases = 6.28 * (2 + 2 * Y)[:, None, None] * np.arange(64)[:, None] / 64
WAVES = np.sin(_phases + _random.uniform(0, 6, (300, 1, 3))) + _random.normal(0, 0.3, (300, 64, 3))

HIDDEN, LOGITS, SOFTMAX = layer("Dense", 8, "relu"), layer("Dense", 3), layer("Dense", 3, "softmax")
STILL = {"rounds": 1, "learning_rate": 1e-12}


def table(**columns):
    return pd.DataFrame(RAW, columns=list("abcd")).assign(**columns)


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.setattr(KerasToolchain.__init__, "__defaults__", (run_job_here,))

    def run(model, x, y=Y, out="run", **settings):
        settings = {"rounds": 3, "epochs": 5, "learning_rate": 0.05, "progress": False} | settings
        return edgefed.simulate(
            x, y, out=tmp_path / out, model=model, clients=2, select="last", **settings
        )

    return run


def accuracy(run, x, y=Y):
    return np.mean(np.array(run.predict(x, "int8")) == y.astype(str))


def scaling_of(run):
    schema = json.loads((run.path / "model.json").read_text())
    return np.array(schema["mean"]), np.array(schema["scale"])


def said(run, *words, among="notices"):
    return any(all(word in text for word in words) for text in run.summary[among])


def adapted_to(rows):
    def apply(x):
        import keras

        normalization = keras.layers.Normalization()
        normalization.adapt(np.asarray(rows, np.float32))
        return normalization(x)

    return apply


def excited(x):
    gate = layer("Dense", 4, "sigmoid")(layer("GlobalAveragePooling1D")(x))
    return layer("GlobalMaxPooling1D")(layer("Multiply")([x, gate]))


def normalized_blocks(x):
    for _ in range(4):
        x = layer("SeparableConv1D", 16, 5, padding="same")(x)
        x = layer("ReLU")(layer("BatchNormalization")(x))
    return layer("GlobalAveragePooling1D")(x)


ADAM = {"optimizer": "adam", "learning_rate": 0.02, "rounds": 6}
CONVOLUTION = layer("Conv1D", 4, 9, padding="causal", activation="relu")
FLAT = layer("Reshape", (64, 3)), CONVOLUTION, layer("GlobalMaxPooling1D")
# The model's input and layers, the data, the settings, and the least accuracy.
CASES = {
    "plain": ((4,), [HIDDEN, LOGITS], table(), ADAM, 0.9),
    "adapted": ((4,), [adapted_to(RAW), HIDDEN, LOGITS], table(), ADAM, 0.9),
    "constant column": ((4,), [HIDDEN, LOGITS], table(d=0), ADAM, 0.9),
    "constant column left out": ((3,), [HIDDEN, LOGITS], table(d=0), ADAM, 0.9),
    "activity": ((4,), [layer("Dense", 8, activity_regularizer="l1"), LOGITS], table(), ADAM, 0.9),
    "flat input": ((192,), [*FLAT, LOGITS], WAVES, ADAM, 0.8),
    "last step": ((64, 3), [CONVOLUTION, lambda x: x[:, -1, :], LOGITS], WAVES, ADAM, 0.5),
    "squeeze and excite": ((64, 3), [CONVOLUTION, excited, LOGITS], WAVES, ADAM, 0.8),
    "batch norm": ((64, 3), [normalized_blocks, LOGITS], WAVES, {}, 0.95),
}


@pytest.mark.parametrize("name", CASES)
def test_it_learns_as_a_plan_and_fits_an_esp32(simulate, name, capsys):
    shape, steps, x, settings, least = CASES[name]
    run = simulate(chain(shape, *steps), x, progress=True, **settings)
    assert accuracy(run, x) > least
    assert "ESP32" in capsys.readouterr().err and not said(run, "ESP32")
    if "constant" in name:
        assert run.features == list("abcd")[: shape[0]]


def test_one_sigmoid_learns_two_classes(simulate):
    run = simulate(chain((4,), HIDDEN, layer("Dense", 1, "sigmoid")), table(), Y % 2, **ADAM)
    assert run.classes == ["0", "1"]
    assert accuracy(run, table(), Y % 2) > 0.9


def test_a_softmax_before_flatten_can_be_sure(simulate):
    run = simulate(chain((4,), HIDDEN, SOFTMAX, layer("Flatten")), table(), **ADAM)
    # Behind a second softmax, no confidence passes e / (e + 2) = 0.58.
    assert np.median(run.probabilities(table()).max(axis=1)) > 0.9


def test_a_model_too_large_for_an_esp32_is_warned_of_before_training(simulate):
    run = simulate(chain((64, 3), layer("LSTM", 8), LOGITS), WAVES, **STILL)
    assert said(run, "ESP32", "operators", "512", among="warnings")


def test_a_constant_column_does_not_hide_what_else_is_wrong(tmp_path):
    with pytest.raises(InputError, match=r"Dense\(3\)"):
        edgefed.simulate(table(d=0), Y, out=tmp_path, model=chain((4,), layer("Dense", 5)))


@pytest.mark.parametrize(
    ("step", "x", "own"),
    [
        (adapted_to(RAW[:50]), table(), (RAW[:50].mean(0), RAW[:50].std(0))),
        (layer("Rescaling", 0.001), table(), (0, 1000)),
        (adapted_to(table(d=7.0)), table(d=7.0), ([*RAW.mean(0)[:3], 7], [*RAW.std(0)[:3], 1e-7])),
        # This leaves the data at 200 ± 17, which a schema of its own would clip at 50.
        (layer("Rescaling", 0.2), table(), None),
    ],
)
def test_a_model_with_its_own_scaling_starts_as_in_keras_and_so_does_the_next_run(
    simulate, step, x, own
):
    gentle = layer("Dense", 8, kernel_initializer="random_normal")
    model = chain(
        (4,), step, gentle, layer("Dense", 3, "softmax", kernel_initializer="random_normal")
    )
    first = simulate(model, x, **STILL)
    second = simulate(first.path / "model.keras", x, out="second", **STILL)
    for run in (first, second):
        np.testing.assert_allclose(run.probabilities(x), model(x.to_numpy()), atol=1e-4)
        if own:
            for found, expected in zip(scaling_of(run), own, strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-4)
        else:
            np.testing.assert_allclose(scaling_of(run), [RAW.mean(0), RAW.std(0)], rtol=0.1)
    assert said(first, "Rescaling", "'a'", among="warnings") == (own is None)


def test_a_missing_cell_counts_as_the_datas_mean_and_not_as_a_rescalings_zero(simulate):
    model, x = chain((4,), layer("Rescaling", 0.001), SOFTMAX), table()
    x.loc[::10, "b"] = np.nan
    run = simulate(model, x, **STILL)
    expected = model(x.fillna(x.mean()).to_numpy())
    np.testing.assert_allclose(run.probabilities(x), expected, atol=5e-3)
