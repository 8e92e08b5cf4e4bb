"""Packed kernels against TensorFlow Lite Micro's dense ones, and which models are packed."""

import struct

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec

from edgefed.esp32.runner import run_model
from edgefed_common.bundle import decode_bundle
from edgefed_common.errors import EdgefedError
from edgefed_server.bundling import build_bundles
from edgefed_server.bundling.arena import plan_arena
from edgefed_server.bundling.graph import read_graph
from edgefed_server.bundling.packing import Layout, layouts_of, pack_model, packable, packed_file
from tests.firmware.bundles import bundles_in_each_layout, schema_for
from tests.firmware.model_builder import classifier
from tests.firmware.oracle import tflite_micro_outputs
from tests.firmware.random_models import LAYERS, CompressedModel, packed_in, random_model

KEY = ec.derive_private_key(12345, ec.SECP256R1())
WEIGHTED = ["CONV_2D", "RESHAPE", "FULLY_CONNECTED"]


def assert_same_as_dense(engine, layout, model, rows):
    """Gives the number of kernels that were packed."""
    graph = read_graph(model)
    content, kernels = packed_in(graph, layout)
    outputs, figures = run_model(engine, content, rows)
    np.testing.assert_array_equal(outputs, tflite_micro_outputs(model, rows))
    assert figures.arena_bytes == plan_arena(graph, kernels).arena_bytes
    return len(kernels)


@pytest.mark.parametrize("layout", Layout)
def test_random_models_give_the_same_bits_packed_as_dense(sanitized_engine, layout):
    others = list(LAYERS)
    models = (
        random_model(seed, [*WEIGHTED, others[seed % len(others)]], builder=CompressedModel)
        for seed in range(50)
    )
    assert sum(assert_same_as_dense(sanitized_engine, layout, *each) for each in models) > 40


@pytest.mark.parametrize("layout", Layout)
def test_they_do_on_rv32imc_too(rv32_engine, layout):
    models = (random_model(seed, WEIGHTED, builder=CompressedModel) for seed in range(4))
    assert sum(assert_same_as_dense(rv32_engine, layout, *each) for each in models) > 2


@pytest.mark.parametrize("layout", Layout)
@pytest.mark.parametrize(("places", "depth"), [(1, 256), (3, 700), (9, 513), (8, 255)])
def test_long_rows_of_the_largest_products_do_not_overflow(sanitized_engine, layout, places, depth):
    """One row of weights is full, which no count of one byte can say, and one is empty."""
    model = CompressedModel(depth)
    weights = model.random.choice([0, 0, 0, 0, -127, 127], (6, depth)).astype(np.int8)
    weights[0], weights[1] = 127, 0
    source = model.add_tensor((places, depth), 1.0, -7)
    kernel = model.add_tensor(weights.shape, 1.0, values=weights)
    output = model.add_tensor((places, 6), 140.0 * depth)
    model.add_operator("FULLY_CONNECTED", [source, kernel, -1], output, "FullyConnectedOptions")
    rows = model.random.integers(-128, 128, (4, places * depth)).astype(np.int8)
    rows[:2] = [[127], [-128]]
    assert assert_same_as_dense(sanitized_engine, layout, model.finish(source, output), rows)


def test_a_device_takes_a_bundle_in_each_layout_through_power_cuts(run_rig, state):
    bundles = bundles_in_each_layout(state.signing_key()).values()
    assert len({len(content) for content in bundles}) == len(Layout)
    for content in bundles:
        [update] = run_rig("power_cuts", content)
        assert (update["old"], update["new"]) == (0, 1)


def test_the_bytes_of_each_layout_are_those_of_the_spec():
    kernel = np.array([[0, 5, 0, -3, 5, 0, 0], [0] * 7], np.int8)
    assert list(layouts_of(kernel)) == [
        struct.pack("3B2b", 1, 255, 2, -3, 5) + bytes([1, 3, 2, 1, 4, 0, 0]),
        struct.pack("3B7bB", 2, 255, 0, 3, 1, 5, 3, -3, 4, 5, 0),
        struct.pack("3B3b", 3, 0, 3, -3, 0, 5) + bytes.fromhex("2101120111111101"),
    ]


@pytest.mark.parametrize(
    "kernel",
    [
        [1, 255, 1, 5, 1, 8, 0],
        [1, 255, 1, 5, 1, 7],
        [1, 255, 1, 5, 1, 7, 0, 0],
        [2, 3, 0, 1, 4, 5, 0, 0, 0],
        [3, 0, 1, 5, 0, 0, 0, 0x10, 0, 0, 0, 0],
        [4, 255, 1, 5, 1, 7, 0],
    ],
    ids=["past the inputs", "short", "long", "past its block", "no such code", "no such layout"],
)
def test_a_kernel_that_is_not_sound_is_refused(sanitized_engine, kernel):
    graph, row = read_graph(classifier(np.ones((2, 8)))), np.zeros((1, 8), np.int8)
    [tensor] = packable(graph)
    run_model(sanitized_engine, packed_file(graph, {tensor: bytes([1, 255, 1, 5, 1, 7, 0])}), row)
    with pytest.raises(EdgefedError, match="damaged model"):
        run_model(sanitized_engine, packed_file(graph, {tensor: bytes(kernel)}), row)


def test_only_format_2_is_packed_and_only_where_that_pays():
    random = np.random.default_rng(0)
    dense = random.integers(-127, 128, (40, 300))
    pruned = dense * (random.random(dense.shape) < 0.2)
    assert pack_model(read_graph(classifier(dense))) is None
    for weights, share in ((pruned, 0.45), (dense // 16, 0.55), (np.sign(pruned), 0.25)):
        model = classifier(weights)
        made = build_bundles("pets", 1, schema_for(model), model, KEY, trials=1).made
        first, second = (decode_bundle(made[n], KEY.public_key()).model for n in (1, 2))
        assert first == model
        assert len(second) < share * len(model)


def test_a_model_whose_tiles_would_not_fit_the_arena_stays_dense():
    model, weights = CompressedModel(0), np.eye(2, 6000, dtype=np.int8)
    source, output = model.add_tensor((24_000, 1), 0.1), model.add_tensor((4, 2), 0.1)
    kernel = model.add_tensor(weights.shape, 1.0, values=weights)
    model.add_operator("FULLY_CONNECTED", [source, kernel, -1], output, "FullyConnectedOptions")
    file = model.finish(source, output)
    made = build_bundles("pets", 1, schema_for(file), file, KEY, trials=1).made
    assert pack_model(read_graph(file))
    assert decode_bundle(made[2], KEY.public_key()).model == file
