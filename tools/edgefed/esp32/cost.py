"""What the firmware costs on rv32imc: one inference, a run's bundle, and its code."""

import math
from pathlib import Path

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ec

from edgefed.esp32.runner import RV32_PACKAGES, run_bundle, run_model, rv32_command
from edgefed.esp32.sources import build_program
from edgefed_common.bundle import PACKED_MAGIC, decode_bundle
from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.litert import tensor_ranges
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_common.tasks.baseline import LEAST_ROWS
from edgefed_models.toolchain import KerasToolchain
from edgefed_server.bundling import build_bundle
from edgefed_server.bundling.arena import multiply_accumulates
from edgefed_server.bundling.graph import read_graph
from edgefed_server.run_folder import RunFolder

_BEAN_FEATURES, _BEAN_CLASSES = 16, 7
_ROWS = 16
_WINDOWS = 4
_FAULT_DEVIATIONS = 20
_MOST_VALUES = 1 << 20
"""What runner/run_bundle.c has room for."""


def untrained_int8(model: str, scaled_rows: Floats, classes: int) -> bytes:
    """A model with its starting weights, exported and quantised as a training session would."""
    count = scaled_rows.shape[-1]
    features, labels = (tuple(map(str, range(n))) for n in (count, classes))
    schema = Schema(features, labels, (0.0,) * count, (1.0,) * count, scaled_rows.shape[1:])
    toolchain = KerasToolchain()
    compiled = toolchain.compile(Settings(model=model), schema)
    float32 = toolchain.export(compiled, np.frombuffer(compiled.weights, np.float32)).float32
    return toolchain.quantize(float32, tensor_ranges(float32, scaled_rows))


def inference_cost(name: str) -> dict[str, str | float]:
    """RAM is the arena and the stack of loading and running. The engine has no static data."""
    command, random = rv32_command(), np.random.default_rng(0)
    scaled_rows = random.standard_normal((_ROWS, _BEAN_FEATURES), np.float32)
    model = untrained_int8(name, scaled_rows, _BEAN_CLASSES)
    levels = random.integers(-128, 128, scaled_rows.shape, np.int8)
    figures = run_model(command, model, levels)[1]
    macs = multiply_accumulates(read_graph(model))
    return {
        "model": name,
        "file_bytes": len(model),
        "macs": macs,
        "instructions": figures.instructions,
        "instructions_per_mac": figures.instructions / macs,
        "load_instructions": figures.load_instructions,
        "arena_bytes": figures.arena_bytes,
        "stack_bytes": figures.stack_bytes,
        "ram_bytes": figures.arena_bytes + figures.stack_bytes,
    }


def run_cost(run: Path) -> dict[str, str | float]:
    """Of the bundle that a run would be published as, from raw values to a decision."""
    folder, key = RunFolder(run), ec.generate_private_key(ec.SECP256R1())
    schema, model = folder.schema(), folder.model("int8")
    content = build_bundle("bench", 1, schema, model, key)
    bundle = decode_bundle(content, key.public_key())
    figures = run_bundle(content, noise_for(schema))
    return {
        "run": str(run),
        "instructions": figures.instructions,
        "flash_bytes": len(content),
        "ram_bytes": bundle.arena_bytes + figures.stack_bytes,
        "arena_bytes": bundle.arena_bytes,
        "stack_bytes": figures.stack_bytes,
        "packed": bundle.model.startswith(PACKED_MAGIC),
        "model_bytes": len(bundle.model),
        "file_bytes": len(model),
        "macs": schema.input_shape[0] ** 2
        if schema.detector
        else multiply_accumulates(read_graph(model)),
    }


def noise_for(schema: Schema) -> Floats:
    """Noise with each feature's mean and deviation.

    A detector learns from its first part. The rest then lies far off, as an alarm costs the most.
    """
    front_end = schema.front_end
    window, stride = (front_end.window, front_end.stride) if front_end else (1, 1)
    learnt = window + (LEAST_ROWS - 1) * stride if schema.detector else 0
    room = _MOST_VALUES // math.prod(schema.shape)
    if learnt + window + stride > room:
        raise InputError(f"two decisions take more than the emulator's {room:,} samples")
    count = min(learnt + window + ((_WINDOWS if front_end else _ROWS) - 1) * stride, room)
    noise = np.random.default_rng(0).standard_normal((count, *schema.shape))
    noise[learnt:] *= _FAULT_DEVIATIONS if schema.detector else 1
    return np.asarray(noise * schema.scale + schema.mean, np.float32)


def code_sizes() -> list[dict[str, str | int]]:
    """Of our object files, without the C library and Mbed TLS."""
    lines = build_program("sizes.rv32", RV32_PACKAGES).read_text().splitlines()[1:]
    parts = {"int8 engine": [0, 0], "the rest of the core": [0, 0]}
    for text, data, bss, *_, path in map(str.split, lines):
        sizes = parts["int8 engine" if "/int8/" in path else "the rest of the core"]
        sizes[0] += int(text)
        sizes[1] += int(data) + int(bss)
    return [
        {"part": part, "code_bytes": code, "static_ram_bytes": ram}
        for part, (code, ram) in parts.items()
    ]
