"""From an int8 model and its schema to a signed bundle."""

import math

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

from edgefed_common.bundle import Bundle, Quantization, encode_bundle
from edgefed_common.schema import Schema
from edgefed_server.bundling import limits
from edgefed_server.bundling.arena import plan_arena
from edgefed_server.bundling.emulator import check_operators, emulate
from edgefed_server.bundling.fixed_point import round_once
from edgefed_server.bundling.graph import FileTensor, Graph, read_graph
from edgefed_server.bundling.limits import require

_TESTS = 4
_TRIALS = 16
_LEAST_TOLERANCE = 8


def build_bundle(
    name: str, version: int, schema: Schema, int8_model: bytes, key: EllipticCurvePrivateKey
) -> bytes:
    """Raises `NoBundleError` for a model that the firmware could not run."""
    return signed(assemble(name, version, schema, int8_model), key)


def assemble(
    name: str, version: int, schema: Schema, int8_model: bytes, trials: int = _TRIALS
) -> Bundle:
    _require_fits_slot("the int8 model", len(int8_model))
    graph = read_graph(int8_model)
    check_operators(graph)
    check_schema(schema)
    require(
        (graph.input.count, graph.output.count) == (math.prod(schema.shape), len(schema.classes)),
        f"the model takes {graph.input.count} values and gives {graph.output.count}, but the data "
        f"has {math.prod(schema.shape)} and {len(schema.classes)} classes",
    )
    arena_bytes, operations = plan_arena(graph)
    require(
        arena_bytes <= limits.MAX_ARENA_BYTES,
        f"the model needs an arena of {arena_bytes:,} bytes, and the firmware has "
        f"{limits.MAX_ARENA_BYTES:,}; use fewer channels or a smaller input",
    )
    require(
        operations <= limits.MAX_OPERATIONS,
        f"one inference takes {operations:,} operations, and the firmware's limit is "
        f"{limits.MAX_OPERATIONS:,}; use fewer channels or a smaller input",
    )
    tests, tolerance = _generate_tests(graph, trials)
    return Bundle(
        name=name,
        version=version,
        features=schema.features,
        mean=schema.mean,
        scale=schema.scale,
        steps=math.prod(schema.shape[:-1]),
        labels=schema.classes,
        input=_quantization(graph.input),
        output=_quantization(graph.output),
        arena_bytes=arena_bytes,
        tests=tests,
        tolerance=tolerance,
        model=int8_model,
    )


def signed(bundle: Bundle, key: EllipticCurvePrivateKey) -> bytes:
    content = encode_bundle(bundle, key)
    _require_fits_slot("the bundle", len(content))
    return content


def _require_fits_slot(what: str, size_bytes: int) -> None:
    require(
        size_bytes <= limits.MAX_BUNDLE_BYTES,
        f"{what} has {size_bytes:,} bytes, and a flash slot holds {limits.MAX_BUNDLE_BYTES:,}; "
        "use a model with fewer weights",
    )


def check_schema(schema: Schema) -> None:
    require(not schema.vocabulary, "the firmware takes measurements, and this model takes tokens")
    for text in schema.features + schema.classes:
        require("\0" not in text, f"the name {text!r} has a NUL character, which ends a C string")
    single = np.finfo(np.float32)
    for feature, mean, scale in zip(schema.features, schema.mean, schema.scale, strict=True):
        require(
            abs(mean) <= float(single.max) and float(single.tiny) <= scale <= float(single.max),
            f"the scaling of {feature!r} is beyond a device's 32-bit floats; change its unit",
        )


def _quantization(tensor: FileTensor) -> Quantization:
    return Quantization(float(tensor.scale), tensor.zero_point)


def _generate_tests(graph: Graph, trials: int) -> tuple[tuple[tuple[bytes, bytes], ...], int]:
    """Random inputs with their outputs, and how far another engine's rounding may move those.

    Scaled features have mean 0 and deviation 1, so such noise reaches the levels that real rows
    do. How far one level in an early layer carries depends on the model, so it is measured.
    """
    scaled = np.random.default_rng(0).normal(size=(trials, graph.input.count))
    levels = np.rint(scaled / float(graph.input.scale)) + graph.input.zero_point
    inputs = np.clip(levels, -128, 127).astype(np.int64)
    outputs = np.array([emulate(graph, row) for row in inputs])
    others = np.array([emulate(graph, row, round_once) for row in inputs])
    tolerance = min(_LEAST_TOLERANCE + 2 * int(np.abs(outputs - others).max()), 255)
    tests = tuple(
        (inputs[row].astype(np.int8).tobytes(), outputs[row].astype(np.int8).tobytes())
        for row in np.arange(_TESTS) % trials
    )
    return tests, tolerance
