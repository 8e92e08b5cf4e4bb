"""Bundles whose answers can be worked out by hand.

The logits are the scaled features (a - 0) / 1 and (b - 20) / 2. An odd version calls the first
`cat` and the second `dog`, and an even version has it the other way round.
"""

import math

import numpy as np
from msgspec.structs import replace

from edgefed_common.bundle import (
    PACKED_MAGIC,
    decode_bundle,
    encode_bundle,
    sealed,
    sectioned_body,
    sections_of,
)
from edgefed_common.schema import Schema
from edgefed_server.bundling import build_bundle
from edgefed_server.bundling.graph import read_graph
from edgefed_server.bundling.packing import Layout
from tests.firmware.model_builder import classifier
from tests.firmware.random_models import packed_in

SCHEMA = Schema(("a", "b"), ("cat", "dog"), (0.0, 20.0), (1.0, 2.0), (2,))


def schema_for(model):
    graph = read_graph(model)
    count, classes = graph.input.shape[-1], tuple(map(str, range(graph.output.count)))
    features = tuple(f"f{i}" for i in range(count))
    return Schema(features, classes, (0.0,) * count, (1.0,) * count, graph.input.shape)


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def bundle(key, version, name="pets", schema=SCHEMA, padding_bytes=10_000, format_=2):
    weights = [[1, 0], [0, 1]] if version % 2 else [[0, 1], [1, 0]]
    model = classifier(weights) + bytes(padding_bytes)
    return build_bundle(name, version, schema, model, key, format_)


def mixed_schema(categories=("cat", "big dog"), features=("a", "kind")):
    """`a` has markers, and the logits are a plus the first category's input, and the last one's."""
    shares = (1 / len(categories),) * len(categories)
    more = {
        "markers": ((-999.0, -99.9), ()),
        "categories": ((), categories),
        "shares": ((), shares),
    }
    return Schema(features, ("cat", "dog"), (0.0, 0.0), (1.0, 1.0), (2,), **more)


def mixed_bundle(key, version=1, schema=None, padding_bytes=0):
    schema = schema or mixed_schema()
    rest = [0] * (len(schema.categories[1]) - 1)
    model = classifier([[1, 1, *rest], [0, *rest, 1]]) + bytes(padding_bytes)
    return build_bundle("pets", version, schema, model, key)


def packed_bundle(key, version=1):
    """It takes windows of 50 steps, and answers the first as `bundle` does."""
    weights = np.eye(2, 100)[:: 1 if version % 2 else -1]
    schema = replace(SCHEMA, shape=(50, 2))
    content = build_bundle("pets", version, schema, classifier(weights, (1, 50, 2)), key)
    assert decode_bundle(content, key.public_key()).model.startswith(PACKED_MAGIC)
    return content


def bundles_in_each_layout(key):
    model = classifier(np.random.default_rng(0).choice([0, 0, 0, 0, 0, -1, 2], (5, 40)))
    content, graph = build_bundle("pets", 1, schema_for(model), model, key), read_graph(model)
    return {
        layout.name.lower(): signed_with_changes(key, content, model=packed_in(graph, layout)[0])
        for layout in Layout
    }


def with_sections(key, content, changes, optional=()):
    """Signed again, with these sections added or replaced, or without those that are None."""
    read = decode_bundle(content, key.public_key())
    sections = {kind: c for kind, c in (sections_of(read) | changes).items() if c is not None}
    return sealed(read, sectioned_body(sections, optional), key)


def signed_with_changes(key, content, **changes):
    return encode_bundle(replace(decode_bundle(content, key.public_key()), **changes), key)


def assert_answers_as(device, version):
    [prediction] = device.classify([[2, 20]])
    assert (prediction.label, prediction.version) == ("cat" if version % 2 else "dog", version)
