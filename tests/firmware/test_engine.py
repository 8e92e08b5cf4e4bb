"""The C engine, and the server's copy of it, against TensorFlow Lite Micro."""

import numpy as np
import pytest

from edgefed.esp32.runner import run_model
from edgefed_server.bundling.arena import plan_arena
from edgefed_server.bundling.emulator import check_operators, emulate
from edgefed_server.bundling.graph import read_graph
from edgefed_server.bundling.kernels import KERNELS
from tests.firmware.oracle import tflite_micro_outputs
from tests.firmware.random_models import LAYERS, random_model


def assert_all_agree(engine, model, rows):
    expected = tflite_micro_outputs(model, rows)
    outputs, figures = run_model(engine, model, rows)
    np.testing.assert_array_equal(outputs, expected)
    graph = read_graph(model)
    check_operators(graph)
    np.testing.assert_array_equal([emulate(graph, row) for row in rows], expected)
    assert plan_arena(graph) == (figures.arena_bytes, figures.operations)
    return expected


def test_the_random_models_have_every_operator_that_gets_a_bundle():
    assert set(LAYERS) == set(KERNELS)


@pytest.mark.parametrize("kind", LAYERS)
def test_each_operator_equals_tflite_micro(sanitized_engine, kind):
    outputs = [
        assert_all_agree(sanitized_engine, *random_model(seed, [kind])) for seed in range(12)
    ]
    assert len(np.unique(np.concatenate(outputs, axis=None))) > 100


def test_random_models_equal_tflite_micro(sanitized_engine):
    for seed in range(150):
        assert_all_agree(sanitized_engine, *random_model(seed))


@pytest.mark.parametrize("kind", LAYERS)
def test_each_operator_equals_tflite_micro_on_rv32imc(rv32_engine, kind):
    assert_all_agree(rv32_engine, *random_model(1, [kind, "CONV_2D"]))
