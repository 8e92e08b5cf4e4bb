"""The built-in models: their sizes, the data they fit, and how they start."""

import numpy as np
import pytest

from edgefed_common.engine import Instructions
from edgefed_common.errors import InputError
from edgefed_common.litert import classify, time_phases
from edgefed_common.settings import Settings
from tests.models.workbench import Built, load_keras, random_rows, schema_of, toolchain

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]

BLOND = (192, 68), 12, 0
# The exact counts are those of the authors' PyTorch models, where each LSTM has a second bias.
FLEDGE = {
    "blond-cnn": (BLOND, 14_000, 13_722, 0),
    "blond-lstm": (BLOND, 40_000, 39_672, 4 * 15),
    "blond-resnet": (BLOND, 100_000, 99_735, 0),
    "blond-densenet": (BLOND, 252_000, 252_440, 0),
    "femnist-cnn": (((28, 28, 1), 62, 0), 33_000, 32_630, 0),
    "shakespeare-lstm": (((80,), 80, 80), 819_000, 819_920, 2 * 4 * 256),
}


@pytest.mark.parametrize("name", FLEDGE)
def test_sizes_match_table_3_of_fledge(name):
    data, in_table, exact, second_bias = FLEDGE[name]
    layout = toolchain.describe(Settings(model=name), schema_of(*data)).layout
    assert layout.trainable().sum() + second_bias == exact
    assert abs(exact - in_table) < 1000


@pytest.mark.parametrize(("name", "size"), [("bean-cnn", 5_207), ("bean-cnn-large", 72_903)])
def test_the_bean_models_have_their_nominal_size(name, size):
    assert Built(name, (16,), 7).weights.size == size


@pytest.mark.parametrize(
    ("name", "shape", "vocabulary"),
    [
        *(("bean-cnn", shape, 0) for shape in [(1,), (5,), (300,), (20, 3), (6, 6, 2)]),
        ("bean-cnn-large", (1,), 0),
        ("mlp", (4, 3), 0),
        *((f"blond-{kind}", (6, 3), 0) for kind in ("cnn", "lstm", "resnet", "densenet")),
        ("femnist-cnn", (16, 16), 0),
        ("femnist-cnn", (7, 7, 3), 0),
        ("shakespeare-lstm", (4,), 9),
    ],
)
def test_a_model_fits_the_data_learns_as_a_plan_and_exports(name, shape, vocabulary):
    built = Built(name, shape, 2, vocabulary, optimizer="adam")
    rows = random_rows(160, shape, 2, vocabulary)
    rows.x[rows.y == 1] = 1 if vocabulary else rows.x[rows.y == 1] + 4
    weights, _ = built.engine.train(built.weights, rows, Instructions(12, 0.003, seed=0))
    assert np.mean(built.engine.log_probabilities(weights, rows.x).argmax(1) == rows.y) > 0.9
    assert np.mean(classify(built.files(rows.x, weights)["int8"], rows.x).argmax(1) == rows.y) > 0.9


@pytest.mark.parametrize(
    ("name", "needs"), [("femnist-cnn", "images"), ("shakespeare-lstm", "token")]
)
def test_a_model_for_other_data_says_what_it_takes(name, needs):
    with pytest.raises(InputError, match=f"{name}.*{needs}"):
        Built(name, (16,))


def test_the_seed_fixes_the_starting_weights():
    first, again, other = (Built("mlp", (4, 3), 2, seed=seed).weights for seed in (1, 1, 2))
    assert first.tobytes() == again.tobytes() != other.tobytes()


@pytest.mark.parametrize(
    ("name", "shape", "vocabulary"), [("shakespeare-lstm", (4,), 9), ("femnist-cnn", (16, 16), 0)]
)
def test_starting_weights_are_spread_as_keras_draws_them(name, shape, vocabulary):
    import keras

    ours = load_keras(Built(name, shape, 2, vocabulary, optimizer="adam").compiled.keras)
    keras.utils.set_random_seed(0)
    drawn_by_keras = keras.Model.from_config(ours.get_config())
    for weight, expected in zip(ours.weights, drawn_by_keras.get_weights(), strict=True):
        values = weight.numpy()
        noise = 6 * expected.std() / np.sqrt(expected.size)
        quartiles = [np.quantile(array, [0.25, 0.5, 0.75]) for array in (values, expected)]
        np.testing.assert_allclose(*quartiles, atol=noise + 1e-9)
        if weight.name == "recurrent_kernel":
            np.testing.assert_allclose(values @ values.T, np.eye(len(values)), atol=1e-5)


def test_each_phase_graph_adds_work_to_the_one_before():
    built = Built("bean-cnn", (16,), 7)
    graphs = toolchain.compile_phases(built.compiled)
    assert list(graphs) == ["forward", "loss", "backward", "optimizer"]
    assert graphs["optimizer"] == built.plan.train[1]
    sizes = [len(graph) for graph in graphs.values()]
    assert sizes == sorted(set(sizes))
    seconds = time_phases(built.plan, graphs, built.weights, repeats=3)
    assert list(seconds) == list(graphs)
    assert seconds["forward"] > 0 and min(seconds.values()) >= 0
