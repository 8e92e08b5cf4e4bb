"""From an int8 model and its schema to a signed bundle in each format that can hold them."""

import math
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from msgspec.structs import replace

from edgefed_common.bundle import FORMATS, Bundle, Quantization, Section, encode_bundle
from edgefed_common.data.inputs import category_key
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema
from edgefed_common.suspects import trusted_ranges
from edgefed_common.wording import quoted
from edgefed_server.bundling import limits
from edgefed_server.bundling.arena import plan_arena
from edgefed_server.bundling.emulator import check_operators
from edgefed_server.bundling.folds import folds_for
from edgefed_server.bundling.graph import FileTensor, Graph, read_graph
from edgefed_server.bundling.limits import NoBundleError, require
from edgefed_server.bundling.packing import pack_model
from edgefed_server.bundling.stages import (
    check_stages,
    has_series,
    matrix_of,
    require_single,
    stage_sections,
    stages_bytes,
)
from edgefed_server.bundling.vectors import level_tests, raw_tests, series_tests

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
    """An anomaly model's int8 file is its float32 one."""
    try:
        model, common = _assemble(name, version, schema, int8_model, trials)
    except NoBundleError as reason:
        return Bundles({}, dict.fromkeys(FORMATS, str(reason)))
    made, lacking, arena_bytes = {}, {}, 0
    for format_, adapt in zip(FORMATS, (_as_format_1, _as_format_2), strict=True):
        try:
            bundle = adapt(common, model, schema)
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
) -> tuple[Graph | Floats, Bundle]:
    """The network or a detector's matrix, and what both formats have."""
    check_schema(schema)
    mean, scale = schema.input_scaling
    bundle = Bundle(
        name=name,
        version=version,
        features=schema.features,
        mean=mean,
        scale=scale,
        steps=math.prod(schema.shape[:-1]),
        labels=schema.classes,
        arena_bytes=0,
    )
    if schema.detector:
        return matrix_of(schema, int8_model), bundle
    _require_fits_slot("the int8 model", len(int8_model))
    graph = read_graph(int8_model)
    check_operators(graph)
    inputs = math.prod(schema.input_shape)
    require(
        (graph.input.count, graph.output.count) == (inputs, len(schema.classes) or 1),
        f"the model takes {graph.input.count} values and gives {graph.output.count}, but the data "
        f"has {inputs} and {'one quantity' if schema.target else f'{len(schema.classes)} classes'}",
    )
    arena_bytes, operations = plan_arena(graph)
    _require_fits_arena(arena_bytes)
    require(
        operations <= limits.MAX_OPERATIONS,
        f"one inference takes {operations:,} operations, and the firmware's limit is "
        f"{limits.MAX_OPERATIONS:,}; use fewer channels or a smaller input",
    )
    return graph, replace(
        bundle,
        input=_quantization(graph.input),
        output=_quantization(graph.output),
        arena_bytes=arena_bytes,
        model=int8_model,
        **level_tests(graph, trials),
    )


def _as_format_1(bundle: Bundle, model: Graph | Floats, schema: Schema) -> Bundle:
    """Markers are left out. Its firmware gives every true reading the right input without them."""
    require(not schema.detector, "format 1 cannot hold an anomaly model")
    require(not schema.target, "format 1 cannot hold a model that gives a quantity")
    require(not schema.front_end, "format 1 cannot hold a window and its features")
    require(not schema.categories, f"format 1 cannot hold the categories of {_columns(schema)}")
    return bundle


def _as_format_2(bundle: Bundle, model: Graph | Floats, schema: Schema) -> Bundle:
    keys = tuple(tuple(map(category_key, names)) for names in schema.categories)
    every_key = [key for own in keys for key in own]
    require(
        all(len(key.encode()) <= limits.MAX_CATEGORY_BYTES for key in every_key),
        f"a category of {_columns(schema)} has more than {limits.MAX_CATEGORY_BYTES} bytes",
    )
    own_bytes = stages_bytes(schema)
    if isinstance(model, Graph):
        stages = stage_sections(schema)
        content, engine_bytes = _stored_model(bundle, model, limits.MAX_ARENA_BYTES - own_bytes)
    else:
        stages, content, engine_bytes = stage_sections(schema, model), b"", 0
    if isinstance(model, Graph) and not has_series(schema):
        bundle = replace(bundle, **raw_tests(model, schema, bundle.tolerance))
    else:
        stages[Section.SERIES_TESTS] = series_tests(model, schema, bundle.tolerance)
    return replace(
        bundle,
        format=2,
        model=content,
        arena_bytes=own_bytes + engine_bytes,
        stages=stages,
        ranges=tuple(map(tuple, trusted_ranges(schema).tolist())),
        markers=schema.markers,
        categories=keys,
        folds=folds_for(every_key) if keys else (),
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
    require(not schema.vocabulary, "the firmware takes measurements, and this model takes tokens")
    for text in schema.features + schema.classes + ((schema.target.name,) if schema.target else ()):
        require("\0" not in text, f"the name {text!r} has a NUL character, which ends a C string")
    for feature, mean, scale in zip(schema.features, schema.mean, schema.scale, strict=True):
        require_single(repr(feature), mean, scale)
    check_stages(schema)


def _quantization(tensor: FileTensor) -> Quantization:
    return Quantization(float(tensor.scale), tensor.zero_point)
