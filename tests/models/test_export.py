"""The exported files: their size, their accuracy, and what they keep of a compressed model."""

import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed_common.engine import Instructions
from edgefed_common.errors import EdgefedError
from edgefed_common.litert import classify, tensor_ranges
from edgefed_common.litert.runtime import allocate, open_interpreter
from tests.models.layer_cases import IMAGE, layer, model_of
from tests.models.workbench import (
    Built,
    load_keras,
    operators_of,
    random_rows,
    run_on_micro,
    toolchain,
    weights_of,
)

pytestmark = [pytest.mark.xdist_group("tensorflow"), pytest.mark.slow]

X = random_rows(300, (16,)).x


@pytest.fixture(scope="module")
def bean_cnn():
    return Built("bean-cnn", (16,), 7)


def compressed(built):
    """Three quarters of each kernel zero and three values in the rest, all placed at random."""
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.1, built.weights.size).astype(np.float32)
    for span in built.plan.layout.kernels():
        values = np.resize([0] * 9 + [-0.31, 0.13, 0.27], span.stop - span.start)
        weights[span] = random.permutation(values)
    return weights


def kernels_of(content):
    interpreter = open_interpreter(content, inspect=True)
    allocate(interpreter, inspect=True)
    interpreter.invoke()
    weighted = ("CONV_2D", "FULLY_CONNECTED")
    operators = [op for op in interpreter._get_ops_details() if op["op_name"] in weighted]
    return [interpreter.get_tensor(operator["inputs"][1]) for operator in operators]


def test_the_default_int8_file_is_small_and_as_accurate_on_a_microcontroller(bean_cnn, beans):
    training, held_out = beans
    weights = bean_cnn.weights
    for rate in (0.2, 0.1, 0.02):
        weights, _ = bean_cnn.engine.train(weights, training, Instructions(3, rate, seed=0))
    files = bean_cnn.files(training.x, weights)
    accuracy = np.mean(classify(files["float32"], held_out.x).argmax(1) == held_out.y)
    on_micro = np.mean(run_on_micro(files["int8"], held_out.x).argmax(1) == held_out.y)
    assert accuracy > 0.91
    assert on_micro >= accuracy - 0.003
    assert len(files["int8"]) <= 12_000


def test_the_int8_file_has_five_plain_operators_and_takes_one_row(bean_cnn):
    int8 = bean_cnn.files(X)["int8"]
    expected = {"RESHAPE", "CONV_2D", "MAX_POOL_2D", "FULLY_CONNECTED", "SOFTMAX"}
    assert set(operators_of(int8)) == expected
    interpreter = open_interpreter(int8)
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()
    assert (list(source["shape"]), list(result["shape"])) == ([1, 16], [1, 7])
    assert source["dtype"] == result["dtype"] == np.int8


@pytest.mark.parametrize(("name", "limit"), [("bean-cnn", 4_000), ("bean-cnn-large", 25_000)])
def test_every_precision_keeps_pruning_and_clustering(name, limit):
    built = Built(name, (16,), 7)
    files = built.files(X, compressed(built))
    for content in files.values():
        kernels = kernels_of(content)
        assert len(kernels) == 4
        for kernel in kernels:
            assert np.mean(kernel == 0) >= 0.75
            assert len(np.unique(kernel[kernel != 0])) == 3
    assert len(gzip.compress(files["int8"])) <= limit


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("remainder", [0, 1e-30])
def test_a_channel_with_no_weights_keeps_its_bias(bean_cnn, remainder):
    weights = bean_cnn.weights * 2
    tensors = bean_cnn.plan.layout.split(weights)
    for kernel, bias in zip(tensors[::2], tensors[1::2], strict=True):
        kernel[..., ::2] = remainder
        bias[:] = 0.7
    files = bean_cnn.files(X, weights)
    expected = classify(files["float32"], X)
    assert np.abs(run_on_micro(files["int8"], X) - expected).max() < 0.05


def test_a_model_of_zeros_still_exports(bean_cnn):
    int8 = bean_cnn.files(X, np.zeros_like(bean_cnn.weights))["int8"]
    np.testing.assert_allclose(classify(int8, X), 1 / 7, atol=0.01)
    np.testing.assert_allclose(run_on_micro(int8, X[:3]), 1 / 7, atol=0.01)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.sampled_from([0, 1e-30, 1e-6, 1, 1e3, 1e7, -1e7]), min_size=8, max_size=8))
def test_dead_and_diverged_layers_still_give_a_file_that_runs(bean_cnn, factors):
    weights = np.abs(bean_cnn.weights) + np.float32(0.01)
    for tensor, factor in zip(bean_cnn.plan.layout.split(weights), factors, strict=True):
        tensor *= factor
    int8 = bean_cnn.files(X[:20], weights)["int8"]
    assert classify(int8, X[:2]).shape == run_on_micro(int8, X[:2]).shape == (2, 7)


def test_batch_normalization_and_relu_fold_into_the_convolution():
    steps = layer("Conv2D", 3, 2), layer("BatchNormalization"), layer("ReLU")
    int8 = Built(model_of(IMAGE, *steps)).files(random_rows(50, IMAGE).x)["int8"]
    assert set(operators_of(int8)) == {"RESHAPE", "FULLY_CONNECTED", "CONV_2D", "SOFTMAX"}


def test_an_operator_with_no_int8_form_carries_its_layers_name():
    int8 = Built(model_of((5,), layer("Dense", 4, "elu", name="smooth"))).files(X[:, :5])["int8"]
    assert operators_of(int8)[2:5] == ["DEQUANTIZE", "ELU", "QUANTIZE"]
    assert {entry["name"] for entry in open_interpreter(int8).get_tensor_details()} == {
        "",
        "smooth",
    }


def test_the_keras_file_holds_the_weights_and_gives_probabilities(bean_cnn):
    weights = compressed(bean_cnn)
    exported = toolchain.export(bean_cnn.compiled, weights)
    model = load_keras(exported.keras)
    assert weights_of(model).tobytes() == weights.tobytes()
    np.testing.assert_allclose(model(X), classify(exported.float32, X), atol=1e-5)


def test_equal_weights_give_equal_files_from_separate_compiles(tmp_path, monkeypatch):
    results = []
    for cache in ("first", "second"):
        monkeypatch.setenv("EDGEFED_CACHE", str(tmp_path / cache))
        built = Built("blond-cnn", (8, 2))
        int8 = built.files(random_rows(9, (8, 2)).x)["int8"]
        results.append((built.compiled, toolchain.export(built.compiled, built.weights), int8))
    assert results[0] == results[1]


def test_ranges_of_parts_merge_into_the_ranges_of_the_whole(bean_cnn):
    float32 = bean_cnn.files(X)["float32"]
    whole, first, rest = (tensor_ranges(float32, x) for x in (X, X[:1], X[1:]))
    assert (X.min(), X.max()) in whole.values()
    assert (X[0].min(), X[0].max()) in first.values()
    for key, extremes in whole.items():
        merged = min(first[key][0], rest[key][0]), max(first[key][1], rest[key][1])
        assert extremes == pytest.approx(merged, abs=1e-5)


def test_quantising_without_ranges_says_so(bean_cnn):
    with pytest.raises(EdgefedError, match="int8"):
        toolchain.quantize(bean_cnn.files(X)["float32"], {})


def test_a_damaged_file_or_rows_of_another_shape_are_named(bean_cnn):
    int8 = bean_cnn.files(X)["int8"]
    with pytest.raises(EdgefedError, match="LiteRT"):
        classify(int8[:100], X)
    with pytest.raises(EdgefedError, match=r"\(16,\)"):
        classify(int8, X[:, :5])
