"""Where the fuzzers start: `python -m tests.firmware.fuzz_seeds FOLDER`."""

import struct
import sys
import zlib
from itertools import product
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec

from edgefed_common.bundle import SIGNATURE_BYTES
from edgefed_common.schema import Schema
from edgefed_server.bundling import build_bundles
from edgefed_server.bundling.graph import read_graph
from edgefed_server.bundling.packing import Layout
from tests.firmware.bundles import mixed_bundle, mixed_schema, schema_for
from tests.firmware.model_builder import classifier
from tests.firmware.random_models import LAYERS, CompressedModel, packed_in, random_model
from tests.firmware.series import AXES, of_anomalies, of_quantity, series_bundle, windowed

# The bundle's target reads the signature's bytes as serial input.
LINES = b'1,2,x\n"f1", F0,Class\r\n-1e3,?,"a""b"\nstatus\n'.ljust(SIGNATURE_BYTES, b"\n")
CATEGORY_LINES = "-999, \u00c9T\u00c9 a,x\nkind,a\n-01.0,1\n'=,\n1.000000e+00,2\n".encode()
SAMPLE_LINES = (b"1\n9\n?\n,\n" * 4 + b"reset\n").ljust(SIGNATURE_BYTES, b"\n")
LEARNING_LINES = (b"3\nlearn 20\n" + b"1\n2\n" * 10 + b"99\n").ljust(SIGNATURE_BYTES, b"\n")


def stored_baseline():
    """Of one input with two kept rows. The target reads it after a bundle, and mends its sum."""
    head = struct.pack("<4s2I32s5I", b"EFB1", 0, 1, b"seed", 20, 3, 1, 2, 6)
    return head + struct.pack("<I11f", zlib.crc32(b"x"), 0, 1, 0, 0, 1, 1, 0, 1, 2, 3, 4)


def series_seeds(key):
    one = Schema(("x",), AXES.classes, (0.0,), (1.0,), (1,))
    for schema in (
        windowed(one, 2, 1, smooth=3),
        windowed(one, 3, 2, "raw"),
        windowed(one, 32, 8, "mel", sample_rate=1000),
        of_quantity(windowed(AXES)),
        of_quantity(one),
    ):
        yield series_bundle(key, schema)[:-SIGNATURE_BYTES] + SAMPLE_LINES
    for schema in (of_anomalies(one), of_anomalies(windowed(one, 2, 1))):
        for lines in (SAMPLE_LINES, LEARNING_LINES):
            yield series_bundle(key, schema)[:-SIGNATURE_BYTES] + lines + stored_baseline()


def write_seeds(folder):
    key = ec.generate_private_key(ec.SECP256R1())
    models = [random_model(seed, [kind])[0] for kind in LAYERS for seed in range(2)]
    models += [random_model(seed)[0] for seed in range(10)] + [classifier([[1, 0], [0, 1]])]
    compressed = [
        random_model(seed, [kind], builder=CompressedModel)[0]
        for kind in ("CONV_2D", "FULLY_CONNECTED")
        for seed in range(6)
    ]
    one_place = classifier(np.eye(3, 40))
    models += [*compressed, one_place]
    for name in ("tflite", "bundle"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for number, model in enumerate(models):
        (folder / "tflite" / str(number)).write_bytes(model)
        for format_, bundle in build_bundles("seed", 1, schema_for(model), model, key).made.items():
            path = folder / "bundle" / f"{number}-{format_}"
            path.write_bytes(bundle[:-SIGNATURE_BYTES] + LINES)
    for number, (model, layout) in enumerate(product([*compressed[::3], one_place], Layout)):
        packed, _ = packed_in(read_graph(model), layout)
        (folder / "tflite" / f"packed-{number}").write_bytes(packed)
    mixed = mixed_bundle(key, schema=mixed_schema(("\u00e9t\u00e9 a", "-1", "=", "a")))
    lines = CATEGORY_LINES.ljust(SIGNATURE_BYTES, b"\n")
    (folder / "bundle" / "mixed").write_bytes(mixed[:-SIGNATURE_BYTES] + lines)
    for number, seed in enumerate(series_seeds(key)):
        (folder / "bundle" / f"series-{number}").write_bytes(seed)


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
