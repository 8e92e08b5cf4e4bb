"""The tests in a bundle: inputs made from noise, and what a device must make of them."""

import math
import unicodedata
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.data.inputs import InputEncoder, category_numbers
from edgefed_common.schema import Schema
from edgefed_server.bundling.emulator import emulate
from edgefed_server.bundling.fixed_point import round_once
from edgefed_server.bundling.graph import Graph, Integers

_TESTS = 4
_LEAST_TOLERANCE = 8
_RAW_STEPS = 31
"""More would cost a large input much flash. A prime, so that an image's lines all differ."""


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
    x = _raw_noise(schema, steps, float(graph.input.scale))
    cells = x.astype(object)
    for feature, names in enumerate(schema.categories):
        for test in range(_TESTS if names else 0):
            cells[test, :, feature] = cell = _category_cell(names, test)
            x[test, :, feature] = category_numbers([cell], names)
    levels = _levels(InputEncoder(schema)(x), graph).reshape(_TESTS, -1)
    inputs = np.array([np.resize(row, graph.input.count) for row in levels])
    outputs, own_tolerance = _outputs(graph, inputs)
    return {
        "raw_tests": tuple(tuple(row.ravel()) for row in cells),
        "tests": _pairs(levels, outputs),
        "tolerance": max(tolerance, own_tolerance),
    }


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
