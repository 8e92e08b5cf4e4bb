"""What a plan and the two engines do over many steps."""

import numpy as np
import pytest

from edgefed_common.engine import CancelledError, Instructions
from tests.models.layer_cases import SEQUENCE, layer, model_of
from tests.models.workbench import (
    ArrayRows,
    Built,
    load_keras,
    operators_of,
    random_rows,
    weights_of,
)

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]

BATCH = 32
RATES = {"sgd": 0.1, "momentum": 0.02, "adam": 0.002}


def bean_cnn(**settings):
    return Built("bean-cnn", (16,), 7, **settings)


def bean_rows(count):
    return random_rows(count, (16,), 7)


@pytest.fixture(scope="module", params=["litert", "keras"])
def engine(request):
    built = bean_cnn(optimizer="momentum")
    return built.engine if request.param == "litert" else built.keras_engine()


@pytest.fixture(scope="module")
def start():
    return bean_cnn().weights


@pytest.mark.parametrize("count", [20 * BATCH, 19 * BATCH + 5])
@pytest.mark.parametrize("optimizer", RATES)
def test_twenty_steps_match_keras(optimizer, count):
    import keras

    built, rows, rate = bean_cnn(optimizer=optimizer), bean_rows(count), RATES[optimizer]
    instructions = Instructions(1, rate, seed=1, weight_decay=0.05)
    trained, _ = built.engine.train(built.weights, rows, instructions)
    assert sorted(rows.order) == list(range(count))

    model = load_keras(built.compiled.keras)
    options = {"momentum": 0.9} if optimizer == "momentum" else {}
    kind = keras.optimizers.Adam if optimizer == "adam" else keras.optimizers.SGD
    model.compile(kind(rate, weight_decay=0.05, **options), "sparse_categorical_crossentropy")
    for batch in np.split(np.array(rows.order), range(BATCH, count, BATCH)):
        # Keras divides by the rows that a batch has, and a plan by the nominal batch size.
        shares = np.full(len(batch), len(batch) / BATCH)
        model.train_on_batch(rows.x[batch], rows.y[batch], sample_weight=shares)
    np.testing.assert_allclose(trained, weights_of(model), atol=1e-4)
    for before, after in zip(*map(built.plan.layout.split, (built.weights, trained)), strict=True):
        assert np.abs(after - before).max() > 1e-3


@pytest.mark.parametrize("optimizer", RATES)
def test_the_engines_agree_under_every_instruction_at_once(optimizer):
    built, rows = bean_cnn(optimizer=optimizer), bean_rows(9 * BATCH + 7)
    mask = np.random.default_rng(0).random(built.weights.size) < 0.7
    instructions = Instructions(2, RATES[optimizer], 5, 0.01, 0.5, (1, 2, 0.5, 1, 0, 3, 1))
    on_litert, loss = built.engine.train(built.weights, rows, instructions, mask)
    keras_engine = built.keras_engine()
    on_keras, keras_loss = keras_engine.train(built.weights, rows, instructions, mask)
    np.testing.assert_allclose(on_litert, on_keras, atol=1e-4)
    assert loss == pytest.approx(keras_loss, rel=1e-4)
    np.testing.assert_allclose(
        built.engine.log_probabilities(on_litert, rows.x),
        keras_engine.log_probabilities(on_litert, rows.x),
        atol=1e-4,
    )


def test_a_plan_holds_builtin_operators_only():
    plan = bean_cnn(optimizer="adam").plan
    assert len(plan.train) == 2
    for graph in (plan.evaluate, *plan.train.values()):
        assert not {"CUSTOM", "DELEGATE"} & set(operators_of(graph))


def test_the_result_depends_on_the_arguments_alone(engine, start):
    rows, instructions = bean_rows(10 * BATCH + 1), Instructions(1, 0.02, seed=1)
    first, _ = engine.train(start, rows, instructions)
    other, _ = engine.train(start, rows, Instructions(1, 0.02, seed=2))
    again, _ = engine.train(start, rows, instructions)
    assert first.dtype == np.float32
    assert first.tobytes() == again.tobytes() != other.tobytes()


def test_masked_weights_stay_zero(engine, start):
    mask = np.arange(start.size) % 4 == 0
    trained, _ = engine.train(start, bean_rows(100), Instructions(2, 0.02, 0, 0.1, 0.1), mask)
    assert not trained[~mask].any()
    assert not np.array_equal(trained[mask], start[mask])


def test_the_proximal_term_pulls_back_towards_the_start():
    built, rows = bean_cnn(), bean_rows(BATCH)
    one_step, _ = built.engine.train(built.weights, rows, Instructions(1, 0.1, 0))
    free, _ = built.engine.train(built.weights, rows, Instructions(2, 0.1, 0))
    pulled, _ = built.engine.train(built.weights, rows, Instructions(2, 0.1, 0, proximal_mu=3))
    np.testing.assert_allclose(pulled, free - 0.1 * 3 * (one_step - built.weights), atol=1e-6)


def test_class_weights_scale_each_rows_loss(engine, start):
    rows, weights = bean_rows(20), np.array([1, 2, 0.5, 1, 0, 3, 1])
    _, loss = engine.train(start, rows, Instructions(1, 0.1, 0, class_weights=tuple(weights)))
    own_class = engine.log_probabilities(start, rows.x)[np.arange(20), rows.y]
    assert loss == pytest.approx(-np.mean(own_class * weights[rows.y]), rel=1e-5)


def test_no_rows_change_nothing(engine, start):
    trained, loss = engine.train(start, bean_rows(0), Instructions(1, 0.1, 0))
    assert (trained.tobytes(), loss) == (start.tobytes(), 0)
    assert engine.log_probabilities(start, bean_rows(0).x).shape == (0, 7)


def test_cancelling_stops_the_training_and_leaves_the_engine_usable(engine, start):
    rows, asked = bean_rows(40), iter(range(100))
    expected, _ = engine.train(start, rows, Instructions(1, 0.02, 0))
    with pytest.raises(CancelledError):
        engine.train(start, rows, Instructions(10**6, 0.02, 0), cancelled=lambda: next(asked) > 2)
    assert engine.train(start, rows, Instructions(1, 0.02, 0))[0].tobytes() == expected.tobytes()


@pytest.mark.parametrize("rate", [1e4, 1e30])
def test_divergence_shows_in_the_weights_or_the_loss(engine, start, rate):
    trained, loss = engine.train(start, bean_rows(1000), Instructions(1, rate, 0))
    assert not (np.isfinite(trained).all() and loss < 100)


def test_many_rows_are_read_in_parts_and_each_once():
    built, rows = Built("mlp", (16,), 7), bean_rows(30_000)
    take, sizes = rows.take, []
    rows.take = lambda positions: sizes.append(len(positions)) or take(positions)
    built.engine.train(built.weights, rows, Instructions(1, 0.1, 0))
    assert max(sizes) < 15_000
    assert sorted(rows.order) == list(range(30_000))


def test_frozen_layers_do_not_move_or_decay():
    frozen = layer("Conv1D", 4, 3, trainable=False), layer("BatchNormalization", trainable=False)
    built = Built(model_of(SEQUENCE, *frozen), optimizer="adam")
    instructions = Instructions(2, 0.01, 0, weight_decay=0.5)
    trained, _ = built.engine.train(built.weights, random_rows(300, SEQUENCE), instructions)
    moved = [np.any(trained[span] != built.weights[span]) for _, span in built.plan.layout.spans()]
    assert moved == [True] * 2 + [False] * 6 + [True] * 2
    assert [tensor.kernel for tensor in built.plan.layout.tensors].count(True) == 2


def test_dropout_drops_its_share_and_keeps_the_mean():
    from edgefed_common.epoch import epoch_chunks

    plan = Built(model_of(SEQUENCE, layer("Dropout", 0.25))).plan
    chunks = epoch_chunks(plan, random_rows(2000, SEQUENCE), Instructions(1, 0.1, 0), 0)
    keep = np.concatenate([chunk.keep for chunk in chunks])
    assert np.mean(keep == 0) == pytest.approx(0.25, abs=0.01)
    assert keep.mean() == pytest.approx(1, abs=0.02)


def normalized_in_every_way(x):
    import keras

    twice = keras.layers.BatchNormalization(momentum=0.8)
    held = keras.Sequential([keras.layers.BatchNormalization(), keras.layers.Dropout(0.5)])
    x = held(twice(keras.layers.BatchNormalization(trainable=False)(x)), training=False)
    x = keras.layers.Dropout(0.2)(keras.layers.BatchNormalization()(x, training=False))
    return keras.Sequential([keras.layers.BatchNormalization(momentum=1.0)])(twice(x))


def normalized_at_each_step(x):
    import keras

    return keras.layers.TimeDistributed(keras.layers.BatchNormalization(momentum=0.9))(x)


@pytest.mark.parametrize(
    ("step", "momenta"),
    [(normalized_in_every_way, [0.64, 0.999]), (normalized_at_each_step, [0.9**9])],
)
def test_the_layout_says_how_much_of_each_moving_statistic_a_step_retains(step, momenta):
    built, rows = Built(model_of(SEQUENCE, step)), random_rows(BATCH, SEQUENCE)
    statistics = list(built.plan.layout.moving_statistics())
    assert sorted(momentum for *_, momentum in statistics) == pytest.approx(momenta)
    shift, retained = np.zeros((2, built.weights.size), np.float32)
    for mean, variance, momentum in statistics:
        shift[mean] = shift[variance] = 1
        retained[mean] = retained[variance] = momentum

    results = []
    for engine in [built.keras_engine()] + [built.engine] * (not built.plan.unsupported):
        low, high = (
            engine.train(built.weights + by, rows, Instructions(1, 0.0, 0))[0] for by in (0, shift)
        )
        np.testing.assert_allclose(high - low, retained, atol=1e-5)
        assert np.array_equal(low != built.weights, shift == 1)
        results.append(engine.train(built.weights, rows, Instructions(2, 0.05, 0))[0])
    np.testing.assert_allclose(results[0], results[-1], atol=1e-4)


def test_training_that_is_cut_short_gives_the_weights_and_loss_of_its_steps(engine, start):
    """The rows are all alike, so the first 16 steps of 40 are a whole epoch of 16."""
    row = bean_rows(1)
    few, many = (
        ArrayRows(np.repeat(row.x, steps * BATCH, 0), np.repeat(row.y, steps * BATCH))
        for steps in (16, 40)
    )
    instructions = Instructions(1, 0.001, seed=1)
    expected, expected_loss = engine.train(start, few, instructions)
    trained, loss = engine.train(start, many, instructions, enough=lambda steps: steps >= 16)
    np.testing.assert_allclose(trained, expected, atol=1e-6)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
