"""The tests in a bundle: inputs made from noise, and what a device must make of them."""

import math
import struct
import unicodedata
from itertools import accumulate, count, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.bundle import raw_values
from edgefed_common.data.inputs import InputEncoder, category_numbers
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema
from edgefed_server.bundling.emulator import emulate
from edgefed_server.bundling.fixed_point import round_once
from edgefed_server.bundling.graph import Graph, Integers

_TESTS = 4
_LEAST_TOLERANCE = 8
_RAW_STEPS = 31
"""More would cost a large input much flash. A prime, so that an image's lines all differ."""
_WINDOW_TESTS = 2
_POOLED_STEPS = 8
"""A window's samples are drawn from so many steps of each of the four kinds of test."""
_MOST_CHECKED = 256
_MARGIN = 1e-3
"""A device's feature may be off by this, and by this share of its size."""


def level_tests(graph: Graph, trials: int) -> dict[str, Any]:
    """Random inputs with their outputs, and how far another engine's rounding may move those.

    Scaled features have mean 0 and deviation 1, so such noise reaches the levels that real rows
    do. How far one level in an early layer carries depends on the model, so it is measured.
    """
    inputs = _levels(np.random.default_rng(0).normal(size=(trials, graph.input.count)), graph)
    outputs, tolerance = _outputs(graph, inputs)
    rows = np.arange(_TESTS) % trials
    return {"tests": _pairs(inputs[rows], outputs[rows]), "tolerance": tolerance}


def raw_tests(graph: Graph, schema: Schema, tolerance: int) -> dict[str, Any]:
    """Raw rows, with the levels that training and `predict` make of them, and their outputs."""
    steps = min(math.prod(schema.shape[:-1]), _RAW_STEPS)
    cells, x = _raw_cells(schema, steps, float(graph.input.scale))
    levels = _levels(InputEncoder(schema)(x), graph).reshape(_TESTS, -1)
    inputs = np.array([np.resize(row, graph.input.count) for row in levels])
    outputs, own_tolerance = _outputs(graph, inputs)
    return {
        "raw_tests": tuple(tuple(row.ravel()) for row in cells),
        "tests": _pairs(levels, outputs),
        "tolerance": max(tolerance, own_tolerance),
    }


def series_tests(model: Graph | Floats, schema: Schema, tolerance: int) -> bytes:
    """Raw samples, some of the inputs that windows of them give, and the model's results on those.

    The model is a network, or a detector's matrix.
    """
    front_end = schema.front_end
    tests, window = (_WINDOW_TESTS, front_end.window) if front_end else (_TESTS, 1)
    both = _raw_cells(schema, _POOLED_STEPS if front_end else 1, level=1 / 64)
    cells, pool = (each.swapaxes(0, 1).reshape(-1, len(schema.features)) for each in both)
    x = pool[[_drawn(test, window, len(pool)) for test in range(tests)]]
    inputs = InputEncoder(schema)(x if front_end else x[:, 0])
    mean, scale = (front_end.mean or 0, front_end.scale or 1) if front_end else (0, 1)
    margins = _MARGIN * (1 + np.abs(inputs * scale + mean)) / scale
    size, last_axis = inputs[0].size, inputs.shape[-1]
    every = next(n for n in count(-(-size // _MOST_CHECKED)) if math.gcd(n, last_axis) == 1)
    pairs = np.stack([inputs, margins], axis=-1, dtype="<f4").reshape(tests, size, 2)[:, ::every]
    given = np.array([np.resize(own[:, 0], size) for own in pairs])
    if isinstance(model, Graph):
        outputs, own_tolerance = _outputs(model, _levels(given, model))
        results, tolerance = outputs.astype(np.int8), max(tolerance, own_tolerance)
    else:
        z = np.nan_to_num(given).astype(np.float64)
        distances, bounds = (np.linalg.norm(w, axis=1) for w in (z @ model, abs(z) @ abs(model)))
        results = np.stack([distances, _MARGIN * bounds], axis=1, dtype="<f4")
    each = (own.tobytes() + result.tobytes() for own, result in zip(pairs, results, strict=True))
    head = struct.pack("<4I", tests, len(pool), tolerance, every)
    return head + raw_values(cells.ravel()) + b"".join(each)


def _drawn(test: int, window: int, pooled: int) -> list[int]:
    """Which of the pooled samples make a test's window. core/self_test.c draws the same."""
    _, *states = accumulate(
        repeat(0, window - 1), lambda state, _: (state * 1664525 + 1013904223) % 2**32, initial=test
    )
    return [test % pooled, *((state >> 16) % pooled for state in states)]


def _raw_cells(schema: Schema, steps: int, level: float) -> tuple[NDArray[Any], Floats]:
    """Each test's steps as a device is given them, and as the reader would give them."""
    x = _raw_noise(schema, steps, level)
    cells = x.astype(object)
    for feature, names in enumerate(schema.categories):
        for test in range(_TESTS if names else 0):
            cells[test, :, feature] = cell = _category_cell(names, test)
            x[test, :, feature] = category_numbers([cell], names)
    return cells, x


def _raw_noise(schema: Schema, steps: int, level: float) -> NDArray[np.float32]:
    """The second test has gaps, and the last two have each feature's first and last marker.

    The other values lie in the middle of a level, so no last bit of a division can move them.
    """
    noise = np.random.default_rng(1).normal(size=(_TESTS, steps, len(schema.features)))
    with np.errstate(over="ignore"):
        x: NDArray[np.float32] = np.asarray(
            np.rint(noise / level) * level * schema.scale + schema.mean, np.float32
        )
    x[1, 0, ::2] = np.nan
    for feature, markers in enumerate(schema.markers):
        if markers:
            x[2:, 0, feature] = markers[0], markers[-1]
    return x


def _category_cell(names: tuple[str, ...], test: int) -> str:
    """The first category, one that is unknown, and two that are written in other ways."""
    last = f"0{names[-1]}.0" if names[-1].isdecimal() else names[-1].replace(" ", " \t")
    other = unicodedata.normalize("NFC", names[len(names) // 2].swapcase())
    return (names[0], f"{names[0]}?", f" {last} ", other)[test]


def _levels(scaled: NDArray[Any], graph: Graph) -> Integers:
    with np.errstate(over="ignore"):
        levels = np.rint(scaled / graph.input.scale) + graph.input.zero_point
    return np.asarray(np.clip(levels, -128, 127), np.int64)


def _outputs(graph: Graph, inputs: Integers) -> tuple[Integers, int]:
    outputs = np.array([emulate(graph, row) for row in inputs])
    others = np.array([emulate(graph, row, round_once) for row in inputs])
    return outputs, min(_LEAST_TOLERANCE + 2 * int(np.abs(outputs - others).max()), 255)


def _pairs(inputs: Integers, outputs: Integers) -> tuple[tuple[bytes, bytes], ...]:
    pairs = zip(inputs.astype(np.int8), outputs.astype(np.int8), strict=True)
    return tuple((given.tobytes(), expected.tobytes()) for given, expected in pairs)
