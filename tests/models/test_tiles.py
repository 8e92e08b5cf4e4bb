"""Steps that take their batch a few rows at a time, as those of large models do."""

import numpy as np
import pytest

from edgefed_common.engine import Instructions
from edgefed_common.litert import LiteRtEngine, runtime
from edgefed_models import compiler
from edgefed_models.layers import tiling
from tests.models.layer_cases import CASES, IMAGE, SEQUENCE, layer, merge, model_of
from tests.models.test_layers import BATCH, descend_in_keras
from tests.models.workbench import Built, operators_of, random_rows

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]


def steps_of(*names):
    return [step for name in names for step in CASES[name][1:]]


def images():
    grown = [layer("Conv2D", 12, 3, padding="same"), layer("BatchNormalization"), merge("Add")]
    deep = [
        layer("DepthwiseConv2D", 3, padding="same"),
        layer("Conv2D", 8, 3, 2, activation="relu"),
    ]
    return IMAGE, *steps_of("batch norm on images"), *grown, *deep, layer("MaxPooling2D", 2)


def sequences():
    names = (
        "batch norm after relu",
        "activity penalties",
        "squeeze and excite",
        "concatenate steps",
    )
    return SEQUENCE, *steps_of(*names), layer("BatchNormalization")


@pytest.fixture
def in_tiles(monkeypatch):
    def build(model, tile_values):
        monkeypatch.setattr(tiling, "TILE_VALUES", tile_values)
        monkeypatch.setattr(tiling, "THREADED_TILE_VALUES", 150 * tile_values)
        monkeypatch.setattr("edgefed_models.toolchain.cached", lambda recipe, make: make())
        return Built(model, batch_size=BATCH)

    return build


@pytest.mark.parametrize("case", [images, sequences])
def test_a_step_in_tiles_is_the_step_that_keras_takes(case, in_tiles):
    shape, *steps = case()
    model, rows = model_of(shape, *steps), random_rows(BATCH - 3, shape)
    plans = [in_tiles(model, tile_values) for tile_values in (1, 150, 10**6)]
    sizes = [len(operators_of(built.plan.train[1])) for built in plans]
    assert sizes[0] > sizes[1] > sizes[2]
    assert plans[0].plan.threaded == plans[1].plan.train[1] and not plans[2].plan.threaded
    expected, expected_loss = descend_in_keras(model, rows)
    for built in plans:
        for engine in (built.engine, LiteRtEngine(built.plan, threads=2)):
            stepped, loss = engine.train(built.weights, rows, Instructions(1, 1.0, seed=0))
            np.testing.assert_allclose(stepped, expected, atol=2e-5, rtol=1e-4)
            assert loss == pytest.approx(expected_loss, rel=1e-4)


def test_each_tile_gets_its_own_rows_dropout_masks(in_tiles):
    model, rows = model_of(SEQUENCE, *steps_of("dropout")), random_rows(2 * BATCH + 5, SEQUENCE)
    built, instructions = in_tiles(model, 1), Instructions(1, 0.1, seed=3)
    found, _ = built.engine.train(built.weights, rows, instructions)
    expected, _ = built.keras_engine().train(built.weights, rows, instructions)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_xnnpack_takes_all_of_a_step_but_its_loss_in_one_piece(in_tiles):
    """LiteRT would reorder more pieces, and the tiles would no longer stay in the cache."""
    interpreter = runtime.open_interpreter(in_tiles(model_of(*images()), 1).plan.train[1])
    runtime.allocate(interpreter)
    assert [op["op_name"] for op in interpreter._get_ops_details()].count("DELEGATE") == 2


def test_tiles_grow_until_the_graph_is_small_enough(in_tiles, monkeypatch):
    monkeypatch.setattr(compiler, "_MOST_OPERATORS", 1500)
    assert 600 < len(operators_of(in_tiles(model_of(*images()), 100).plan.train[1])) <= 1500


def test_frozen_layers_cost_no_backward_pass():
    model = model_of(SEQUENCE, layer("Conv1D", 4, 3), layer("LSTM", 3), layer("Dense", 5))
    products = []
    for trained in (1, 2):
        for part in model.layers:
            part.trainable = part in [each for each in model.layers if each.weights][-trained:]
        plan = Built(model).plan
        step, forward = (operators_of(graph) for graph in (plan.train[1], plan.evaluate))
        products.append(step.count("BATCH_MATMUL") - forward.count("BATCH_MATMUL"))
    # A kernel's gradient for each trained layer, and one product to get from the last to the other.
    assert products == [1, 3]
