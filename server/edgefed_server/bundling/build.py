"""From an int8 model and its schema to a signed bundle in each format that can hold them."""

import math
from typing import NamedTuple

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from msgspec.structs import replace

from edgefed_common.bundle import FORMATS, Bundle, Quantization, encode_bundle
from edgefed_common.data.inputs import category_key
from edgefed_common.schema import Schema
from edgefed_common.suspects import trusted_ranges
from edgefed_common.wording import quoted
from edgefed_server.bundling import limits
from edgefed_server.bundling.arena import plan_arena, suspects_bytes
from edgefed_server.bundling.emulator import check_operators
from edgefed_server.bundling.folds import folds_for
from edgefed_server.bundling.graph import FileTensor, Graph, read_graph
from edgefed_server.bundling.limits import NoBundleError, require
from edgefed_server.bundling.packing import pack_model
from edgefed_server.bundling.vectors import level_tests, raw_tests

_TRIALS = 16


class Bundles(NamedTuple):
    """Each format is in `made` or in `lacking`."""

    made: dict[int, bytes]
    lacking: dict[int, str]
    """Why the firmware that reads this format could not run the model."""
    arena_bytes: int = 0
    """Of the highest format that was made."""


def build_bundles(
    name: str,
    version: int,
    schema: Schema,
    int8_model: bytes,
    key: EllipticCurvePrivateKey,
    trials: int = _TRIALS,
) -> Bundles:
    try:
        graph, common = _assemble(name, version, schema, int8_model, trials)
    except NoBundleError as reason:
        return Bundles({}, dict.fromkeys(FORMATS, str(reason)))
    made, lacking, arena_bytes = {}, {}, 0
    for format_, adapt in zip(FORMATS, (_as_format_1, _as_format_2), strict=True):
        try:
            bundle = adapt(common, graph, schema)
            _require_fits_arena(bundle.arena_bytes)
            content = encode_bundle(bundle, key)
            _require_fits_slot("the bundle", len(content))
            made[format_], arena_bytes = content, bundle.arena_bytes
        except NoBundleError as reason:
            lacking[format_] = str(reason)
    return Bundles(made, lacking, arena_bytes)


def build_bundle(
    name: str,
    version: int,
    schema: Schema,
    int8_model: bytes,
    key: EllipticCurvePrivateKey,
    format_: int = FORMATS[-1],
) -> bytes:
    """Raises `NoBundleError` for a model that the firmware could not run."""
    bundles = build_bundles(name, version, schema, int8_model, key)
    require(format_ in bundles.made, bundles.lacking.get(format_, ""))
    return bundles.made[format_]


def _assemble(
    name: str, version: int, schema: Schema, int8_model: bytes, trials: int
) -> tuple[Graph, Bundle]:
    _require_fits_slot("the int8 model", len(int8_model))
    graph = read_graph(int8_model)
    check_operators(graph)
    check_schema(schema)
    inputs = math.prod(schema.input_shape)
    require(
        (graph.input.count, graph.output.count) == (inputs, len(schema.classes)),
        f"the model takes {graph.input.count} values and gives {graph.output.count}, but the data "
        f"has {inputs} and {len(schema.classes)} classes",
    )
    arena_bytes, operations = plan_arena(graph)
    _require_fits_arena(arena_bytes)
    require(
        operations <= limits.MAX_OPERATIONS,
        f"one inference takes {operations:,} operations, and the firmware's limit is "
        f"{limits.MAX_OPERATIONS:,}; use fewer channels or a smaller input",
    )
    mean, scale = schema.input_scaling
    return graph, Bundle(
        name=name,
        version=version,
        features=schema.features,
        mean=mean,
        scale=scale,
        steps=math.prod(schema.shape[:-1]),
        labels=schema.classes,
        input=_quantization(graph.input),
        output=_quantization(graph.output),
        arena_bytes=arena_bytes,
        model=int8_model,
        **level_tests(graph, trials),
    )


def _as_format_1(bundle: Bundle, graph: Graph, schema: Schema) -> Bundle:
    """Markers are left out. Its firmware gives every true reading the right input without them."""
    require(not schema.categories, f"format 1 cannot hold the categories of {_columns(schema)}")
    return bundle


def _as_format_2(bundle: Bundle, graph: Graph, schema: Schema) -> Bundle:
    keys = tuple(tuple(map(category_key, names)) for names in schema.categories)
    every_key = [key for own in keys for key in own]
    require(
        all(len(key.encode()) <= limits.MAX_CATEGORY_BYTES for key in every_key),
        f"a category of {_columns(schema)} has more than {limits.MAX_CATEGORY_BYTES} bytes",
    )
    stages_bytes = suspects_bytes(len(schema.features))
    model, engine_bytes = _stored_model(bundle, graph, limits.MAX_ARENA_BYTES - stages_bytes)
    return replace(
        bundle,
        format=2,
        model=model,
        arena_bytes=stages_bytes + engine_bytes,
        ranges=tuple(map(tuple, trusted_ranges(schema).tolist())),
        markers=schema.markers,
        categories=keys,
        folds=folds_for(every_key) if keys else (),
        **raw_tests(graph, schema, bundle.tolerance),
    )


def _stored_model(bundle: Bundle, graph: Graph, room_bytes: int) -> tuple[bytes, int]:
    """Packed where that pays and the arena has room, with the arena that the engine then needs."""
    if packed := pack_model(graph):
        engine_bytes = plan_arena(graph, packed.kernels).arena_bytes
        if engine_bytes <= room_bytes:
            return packed.content, engine_bytes
    return bundle.model, bundle.arena_bytes


def _require_fits_arena(arena_bytes: int) -> None:
    require(
        arena_bytes <= limits.MAX_ARENA_BYTES,
        f"the model needs an arena of {arena_bytes:,} bytes, and the firmware has "
        f"{limits.MAX_ARENA_BYTES:,}; use fewer channels or a smaller input",
    )


def _columns(schema: Schema) -> str:
    return quoted(schema.categorical)


def _require_fits_slot(what: str, size_bytes: int) -> None:
    require(
        size_bytes <= limits.MAX_BUNDLE_BYTES,
        f"{what} has {size_bytes:,} bytes, and a flash slot holds {limits.MAX_BUNDLE_BYTES:,}; "
        "use a model with fewer weights",
    )


def check_schema(schema: Schema) -> None:
    require(schema.classes and not schema.front_end, "the firmware only classifies single rows")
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
