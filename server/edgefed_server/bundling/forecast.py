"""Whether a model will fit an ESP32, found before training by bundling its starting weights."""

import math

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec

from edgefed_common.errors import EdgefedError
from edgefed_common.litert import tensor_ranges
from edgefed_common.schema import Schema
from edgefed_common.toolchain import Compiled, Toolchain
from edgefed_server.bundling import limits
from edgefed_server.bundling.build import build_bundles, check_schema
from edgefed_server.bundling.limits import NoBundleError, require

_ROWS = 4


def forecast(toolchain: Toolchain, compiled: Compiled, schema: Schema) -> tuple[bool, str]:
    """Whether it fits, and a line that says how well, or which limit it passes."""
    try:
        check_schema(schema)
        float32 = toolchain.export(compiled, np.frombuffer(compiled.weights, np.float32)).float32
        rows = np.random.default_rng(0).standard_normal((_ROWS, *schema.input_shape), np.float32)
        int8 = (
            float32
            if schema.detector
            else toolchain.quantize(float32, tensor_ranges(float32, rows))
        )
        key = ec.generate_private_key(ec.SECP256R1())
        bundles = build_bundles("forecast", 1, schema, int8, key, trials=1)
        require(bundles.made, bundles.lacking.get(2, ""))
    except NoBundleError as reason:
        return False, f"the model will not fit an ESP32, and gets no bundle: {reason}"
    except EdgefedError as error:
        return False, f"cannot tell whether the model will fit an ESP32: {error}"
    flash = _share(max(map(len, bundles.made.values())), limits.MAX_BUNDLE_BYTES)
    arena = _share(bundles.arena_bytes, limits.MAX_ARENA_BYTES)
    text = f"the model fits an ESP32, in {flash} of flash and {arena} of RAM"
    if 1 in bundles.lacking:
        text += f", but needs firmware newer than release 0.1.0: {bundles.lacking[1]}"
    return True, text


def _share(size_bytes: int, limit_bytes: int) -> str:
    return f"{math.ceil(size_bytes / 1024)} of {limit_bytes // 1024} KB"
