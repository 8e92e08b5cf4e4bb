"""Bundles whose answers can be worked out by hand.

The logits are the scaled features (a - 0) / 1 and (b - 20) / 2. An odd version calls the first
`cat` and the second `dog`, and an even version has it the other way round.
"""

import math

from msgspec.structs import replace

from edgefed_common.bundle import decode_bundle, encode_bundle
from edgefed_common.schema import Schema
from edgefed_server.bundling import build_bundle
from tests.firmware.model_builder import classifier

SCHEMA = Schema(("a", "b"), ("cat", "dog"), (0.0, 20.0), (1.0, 2.0), (2,))


def sigmoid(x):
    return 1 / (1 + math.exp(-x))


def bundle(key, version, name="pets", schema=SCHEMA, padding_bytes=10_000):
    weights = [[1, 0], [0, 1]] if version % 2 else [[0, 1], [1, 0]]
    return build_bundle(name, version, schema, classifier(weights) + bytes(padding_bytes), key)


def signed_with_changes(key, content, **changes):
    return encode_bundle(replace(decode_bundle(content, key.public_key()), **changes), key)


def assert_answers_as(device, version):
    [prediction] = device.classify([[2, 20]])
    assert (prediction.label, prediction.version) == ("cat" if version % 2 else "dog", version)
