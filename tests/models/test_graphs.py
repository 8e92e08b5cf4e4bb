"""A plan's graphs by themselves, against NumPy."""

import itertools
import random

import numpy as np
import pytest

from edgefed_common.litert import runtime
from edgefed_models.graph.gradients import gradients
from edgefed_models.graph.memory import graph_bytes
from edgefed_models.graph.schedule import scheduled
from edgefed_models.graph.symbol import concatenate, placeholder
from edgefed_models.graph.writer import write
from edgefed_models.layers import convolutions
from edgefed_models.layers.depthwise import convolved_by_channel
from edgefed_models.layers.stencil import Stencil

ROWS = 2


def run(outputs, xnnpack=True, **inputs):
    interpreter = runtime.open_interpreter(write(scheduled(outputs, ROWS)), xnnpack=xnnpack)
    interpreter.allocate_tensors()
    for entry in interpreter.get_input_details():
        interpreter.set_tensor(entry["index"], inputs[entry["name"]].astype(np.float32))
    interpreter.invoke()
    return {e["name"]: interpreter.get_tensor(e["index"]) for e in interpreter.get_output_details()}


def by_definition(x, kernel, window, generator):
    """A convolution, a random gradient for it, and the gradients for x and the kernel."""
    ends, places = [], []
    for length, size, stride, dilation in zip(
        x.shape[1:-1], window.size, window.strides, window.dilation, strict=True
    ):
        reach = (size - 1) * dilation
        places.append(-(-(length - reach * (window.padding == "valid")) // stride))
        missing = max((places[-1] - 1) * stride + reach + 1 - length, 0)
        halves = (missing // 2, missing - missing // 2)
        ends.append({"valid": (0, 0), "causal": (reach, 0), "same": halves}[window.padding])
    padded = np.pad(x, [(0, 0), *ends, (0, 0)])
    g = generator.normal(size=(len(x), *places, kernel.shape[-1]))
    y, to_x, to_kernel = np.zeros_like(g), np.zeros_like(padded), np.zeros_like(kernel)
    for tap in itertools.product(*map(range, window.size)):
        steps = zip(tap, window.dilation, places, window.strides, strict=True)
        at = (slice(None), *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in steps))
        y += padded[at] @ kernel[tap]
        to_x[at] += g @ kernel[tap].T
        to_kernel[tap] = padded[at].reshape(-1, x.shape[-1]).T @ g.reshape(-1, g.shape[-1])
    inside = (slice(before, before + n) for (before, _), n in zip(ends, x.shape[1:], strict=False))
    return g, {"y": y, "to_x": to_x[:, *inside], "to_kernel": to_kernel}


def assert_convolves(convolve, x, kernel, g, expected):
    sources = [placeholder("x", *x.shape), placeholder("kernel", *kernel.shape)]
    y = convolve(*sources)
    to_x, to_kernel = gradients([(y, placeholder("g", *g.shape))], sources)
    for xnnpack in (True, False):
        found = run(
            {"y": y, "to_x": to_x, "to_kernel": to_kernel}, xnnpack, x=x, kernel=kernel, g=g
        )
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("seed", range(30))
def test_every_form_of_a_convolution_gives_its_result_and_its_gradients(seed, monkeypatch):
    pick, generator = random.Random(seed).choice, np.random.default_rng(seed)
    rank, strided = pick([1, 2]), pick([False, False, True])
    size, strides, dilation, lengths = (
        tuple(pick(choices) for _ in range(rank))
        for choices in (
            [1, 2, 3, 4],
            [1, 2, 3] if strided else [1],
            [1] if strided else [1, 1, 2],
            [7, 8, 12],
        )
    )
    window = Stencil(size, strides, dilation, pick(["same", "valid", "causal"][: 4 - rank]))
    x, kernel = generator.normal(size=(ROWS, *lengths, 3)), generator.normal(size=(*size, 3, 2))
    g, expected = by_definition(x, kernel, window, generator)
    forms, use = convolutions.forms(x.shape, window, 2), convolutions.Use(True, True, 1)
    for form in forms:
        pair = (form if form.patches == "kept" else pick(forms), form)
        monkeypatch.setattr(convolutions, "_cheapest", lambda *_, pair=pair: pair)
        assert_convolves(
            lambda x, k: convolutions.convolved(x, window, k, use), x, kernel, g, expected
        )


@pytest.mark.parametrize("size", [(3, 3), (2, 4), (1, 3), (5, 1), (5, 5), (7, 7)])
@pytest.mark.parametrize("lengths", [(6, 5), (2, 1)])
def test_a_depthwise_convolution_is_one_with_a_diagonal_kernel(size, lengths):
    generator, window = np.random.default_rng(0), Stencil(size, (1, 1), (1, 1), "same")
    x, kernel = generator.normal(size=(ROWS, *lengths, 3)), generator.normal(size=(*size, 3, 1))
    g, expected = by_definition(x, kernel * np.eye(3), window, generator)
    expected["to_kernel"] = expected["to_kernel"].diagonal(axis1=2, axis2=3)[..., None]
    assert_convolves(lambda x, k: convolved_by_channel(x, window, k), x, kernel, g, expected)


def test_a_tensor_with_two_readers_is_not_overwritten_without_xnnpack():
    shared = placeholder("x", ROWS, 6) * 2.0 + 1.0
    changed = (shared.reshape(-1, 3) + 10.0).map("ABS").reshape(ROWS, 6)
    x = np.arange(12.0).reshape(ROWS, 6)
    found = run({"y": changed + shared}, xnnpack=False, x=x)
    np.testing.assert_array_equal(found["y"], 4 * x + 12)


@pytest.mark.parametrize("count", [5, 6, 26, 131])
def test_any_number_of_tensors_is_joined_in_order(count):
    x = placeholder("x", ROWS, 1)
    found = run({"y": concatenate([x + n for n in range(count)], 1)}, x=np.zeros((ROWS, 1)))
    np.testing.assert_array_equal(found["y"], [range(count)] * ROWS)


def test_a_graphs_memory_is_that_of_the_tensors_that_it_needs_at_once():
    megabyte = 250_000
    x = placeholder("x", 10 * megabyte)
    kept, passing = x.map("TANH"), x
    for _ in range(20):
        passing = passing.map("ABS")
    # The input and the output, the kept tensor, and two of the chain.
    assert graph_bytes({"y": kept + passing}) / 1e6 == pytest.approx(50, rel=0.04)
