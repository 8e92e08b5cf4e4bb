"""The bundle's bytes, and which models get one."""

import struct

import numpy as np
import pytest
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from msgspec.structs import replace

from edgefed.esp32.runner import run_model
from edgefed_common.bundle import decode_bundle, encode_bundle
from edgefed_common.errors import EdgefedError, InputError
from edgefed_server.bundling import NoBundleError, build_bundle, build_bundles
from edgefed_server.bundling.arena import plan_arena
from edgefed_server.bundling.graph import read_graph
from tests.firmware.bundles import SCHEMA, mixed_bundle, mixed_schema, schema_for
from tests.firmware.model_builder import ModelBuilder, classifier
from tests.firmware.oracle import tflite_micro_outputs
from tests.firmware.random_models import RandomModel

KEY = ec.derive_private_key(12345, ec.SECP256R1())
MODEL = classifier([[1, 0], [0, 1]])


def test_the_bytes_of_format_1_are_those_of_the_spec():
    content = build_bundle("pets", 7, SCHEMA, MODEL, KEY, 1)
    key_id = KEY.public_key().public_numbers().x.to_bytes(32)[:8]
    assert content[:16] == b"EFMB" + struct.pack("<3I", 1, len(content), 7)
    assert content[16:56] == b"pets" + bytes(28) + key_id
    arena_bytes = 16 + (96 + 2 * 12) + 96 + (2 + 2)
    assert struct.unpack_from("<8I", content, 56) == (arena_bytes, 2, 1, 2, 4, 8, 12, len(MODEL))
    assert struct.unpack_from("<fifi", content, 88) == (1 / 32, 0, 1 / 256, -128)
    assert content[104:132] == struct.pack("<4f", 0, 20, 1, 2) + b"a\0b\0cat\0dog\0"
    tests = np.frombuffer(content[132:148], np.int8).reshape(4, 4)
    np.testing.assert_array_equal(tests[:, 2:], tflite_micro_outputs(MODEL, tests[:, :2]))
    assert content[148:-64] == bytes(12) + MODEL
    r, s = int.from_bytes(content[-64:-32]), int.from_bytes(content[-32:])
    signature = utils.encode_dss_signature(r, s)
    KEY.public_key().verify(signature, content[:-64], ec.ECDSA(hashes.SHA256()))


def test_the_bytes_of_format_2_are_those_of_the_spec():
    content = mixed_bundle(KEY, 7, mixed_schema(("Cat", "\u00c9")))
    assert content[:20] == b"EFMB" + struct.pack("<3I", 2, len(content), 7) + b"pets"
    assert struct.unpack_from("<2I", content, 60) == (0x200FF, 9)
    table = list(struct.iter_unpack("<3I", content[68 : 68 + 9 * 12]))
    assert not any(at % 16 for _, at, _ in table)
    sections = {kind: content[at : at + size] for kind, at, size in table}
    assert sections[0] == struct.pack("<2I", 2, 1) + b"a\0kind\0"
    assert sections[1] == struct.pack("<3I2f", 0, 2, 2, -999, -99.9)
    assert sections[2] == struct.pack("<6I", 0, 0, 0, 2, 1, 0) + "cat\0\u00e9\0".encode()
    folds = sections[3].decode().split("\0")
    folds = dict(zip(folds[::2], folds[1::2], strict=False))
    assert {"\u00c9": "\u00e9", "E\u0301": "\u00e9", "\u00a0": " "}.items() <= folds.items()
    assert sections[4] == struct.pack("<6f", 0, 0.5, 0.5, 1, 1, 1)
    model = classifier([[1, 1, 0], [0, 0, 1]])
    assert sections[5] == struct.pack("<fifi", 1 / 32, 0, 1 / 256, -128) + model
    assert sections[6] == b"cat\0dog\0"
    largest = float(np.finfo(np.float32).max)
    assert sections[17] == struct.pack("<4f", -50, 50, -largest, largest)
    assert sections[7][:12] == struct.pack("<3I", 4, 1, 8)
    # The last test has a marker, which is at the mean, and the second category: 0 and 1 less 0.5.
    levels = np.array([[0, -16, 16]], np.int8)
    last = struct.pack("<f", -99.9) + "\u00e9\0".encode() + levels.tobytes()
    assert sections[7].endswith(last + tflite_micro_outputs(model, levels).tobytes())
    assert encode_bundle(decode_bundle(content, KEY.public_key()), KEY)[:-64] == content[:-64]


def test_format_1_does_without_markers_and_refuses_categories():
    marked = replace(SCHEMA, markers=((-999.0,), ()))
    plain, without = (build_bundle("pets", 1, s, MODEL, KEY, 1) for s in (SCHEMA, marked))
    assert plain[:-64] == without[:-64]
    with pytest.raises(NoBundleError, match="'kind'"):
        build_bundle("pets", 1, mixed_schema(), classifier(np.ones((2, 3))), KEY, 1)
    with pytest.raises(NoBundleError, match=r"'kind' .* 255 bytes"):
        mixed_bundle(KEY, schema=mixed_schema(("a", "\u00e9" * 128)))


def test_the_tests_of_a_large_input_take_less_room_in_format_2():
    model = one_layer("RELU", (1, 16, 16, 2))
    made = build_bundles("pets", 1, schema_for(model), model, KEY).made
    assert len(made[2]) < len(made[1])


@pytest.mark.parametrize("format_", [1, 2])
def test_a_bundle_reads_back_and_no_changed_byte_does(format_):
    content = build_bundle("n" * 32, 7, SCHEMA, MODEL, KEY, format_)
    read = decode_bundle(content, KEY.public_key())
    assert (read.name, read.version, read.model) == ("n" * 32, 7, MODEL)
    assert (read.features, read.labels) == (SCHEMA.features, SCHEMA.classes)
    assert (read.mean, read.scale) == (SCHEMA.mean, SCHEMA.scale)
    for offset in range(len(content)):
        changed = bytearray(content)
        changed[offset] ^= 1
        with pytest.raises(InputError):
            decode_bundle(bytes(changed), KEY.public_key())
    with pytest.raises(InputError, match="format 3; upgrade"):
        decode_bundle(content[:4] + b"\3" + content[5:], KEY.public_key())


def test_the_planner_reuses_what_no_later_layer_reads():
    model = ModelBuilder()
    x = source = model.add_tensor((1, 100), 0.1)
    for _ in range(5):
        x = model.add_operator("RELU", [x], model.add_tensor((1, 100), 0.1))
    steps_bytes = 16 + 5 * (96 + 256)
    assert plan_arena(read_graph(model.finish(source, x))).arena_bytes == steps_bytes + 200
    x = model.add_operator("ADD", [x, source], model.add_tensor((1, 100), 0.1), "AddOptions")
    assert plan_arena(read_graph(model.finish(source, x))).arena_bytes == steps_bytes + 96 + 300


def one_layer(kind, shape=(1, 4), name="odd_layer", output_scale=0.1):
    model = ModelBuilder()
    source = model.add_tensor(shape, 0.1)
    output = model.add_tensor(shape, output_scale, name=name)
    return model.finish(source, model.add_operator(kind, [source], output))


def convolution(shape, kernel_shape):
    model = RandomModel(0)
    source, output_shape = model.add_tensor(shape, 0.1), (*shape[:3], kernel_shape[0])
    options = "Conv2DOptions"
    x = model.weighted(
        "CONV_2D", source, kernel_shape, 0, output_shape, options, strideH=1, strideW=1
    )
    return model.finish(source, x)


def float_layer():
    model = ModelBuilder()
    source, output = model.add_tensor((1, 4), 0.1), model.add_tensor((1, 4), name="plain")
    model.tensor(output).type = 0
    return model.finish(source, model.add_operator("RELU", [source], output))


def many_live_tensors():
    model = ModelBuilder()
    x = source = model.add_tensor((1, 4), 0.1)
    branches = [model.add_operator("RELU", [x], model.add_tensor((1, 4), 0.1)) for _ in range(24)]
    for branch in branches:
        x = model.add_operator("ADD", [x, branch], model.add_tensor((1, 4), 0.1), "AddOptions")
    return model.finish(source, x)


UNRUNNABLE = {
    r"layer 'odd_layer' \(GELU to 4\) needs an operator": lambda: one_layer("GELU"),
    r"'plain' \(RELU to 4\) works on float32": float_layer,
    "odd_layer.* up to 4 fixed axes": lambda: one_layer("RELU", (1, 2, 2, 2, 2)),
    "odd_layer.* another scale or zero point": lambda: one_layer("RELU6", output_scale=0.2),
    "odd_layer.* scale 1/128": lambda: one_layer("TANH"),
    "CONV_2D.* has groups": lambda: convolution((1, 3, 3, 4), (4, 1, 1, 2)),
    "600 classes, and the limit is 511": lambda: classifier(np.ones((600, 2))),
    "25 tensors at once, and the limit is 24": many_live_tensors,
    "takes 51,840,000 operations.* 50,000,000": lambda: convolution(
        (1, 24, 24, 60), (60, 5, 5, 60)
    ),
}


@pytest.mark.parametrize("message", UNRUNNABLE)
def test_a_model_that_the_engine_refuses_gets_no_bundle(sanitized_engine, message):
    model = UNRUNNABLE[message]()
    with pytest.raises(NoBundleError, match=message):
        build_bundle("pets", 1, schema_for(model), model, KEY)
    with pytest.raises(EdgefedError, match="the engine cannot run this model"):
        run_model(sanitized_engine, model, np.zeros((1, 1), np.int8))


def test_a_model_past_the_arena_or_the_slot_gets_no_bundle():
    wide = one_layer("RELU", (1, 1000, 60))
    with pytest.raises(NoBundleError, match="arena of 120,368 bytes, and the firmware has 106,496"):
        build_bundle("pets", 1, schema_for(wide), wide, KEY)
    for what, size_bytes in (("the int8 model", 600_000), ("the bundle", 520_100)):
        with pytest.raises(NoBundleError, match=f"{what} has .* a flash slot holds 520,192"):
            build_bundle("pets", 1, SCHEMA, MODEL.ljust(size_bytes, b"\0"), KEY)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vocabulary": 80}, "takes tokens"),
        ({"classes": ("x", "y", "z")}, "gives 2, but the data has 2 and 3 classes"),
        ({"classes": ("x", "y\0")}, "NUL character"),
        ({"scale": (1.0, 1e-50)}, "scaling of 'b'"),
        ({"mean": (float("nan"), 0.0)}, "scaling of 'a'"),
    ],
)
def test_a_schema_that_a_device_cannot_apply_gets_no_bundle(changes, message):
    with pytest.raises(NoBundleError, match=message):
        build_bundle("pets", 1, replace(SCHEMA, **changes), MODEL, KEY)


def test_a_damaged_model_gets_no_bundle_or_one_that_the_engine_runs_alike(sanitized_engine):
    random, model = np.random.default_rng(0), RandomModel(3)
    x = source = model.add_tensor((1, 4, 4, 2), 0.05)
    x = model.window(model.window(x, "CONV_2D"), "AVERAGE_POOL_2D")
    x = model.curve(model.dense(model.arithmetic(x, "ADD"), "FULLY_CONNECTED"), "SOFTMAX")
    whole = model.finish(source, x)
    schema, taken = schema_for(whole), 0
    for _ in range(150):
        damaged = bytearray(whole)
        damaged[random.integers(len(whole))] ^= 1 << random.integers(8)
        try:
            content = build_bundle("pets", 1, schema, bytes(damaged), KEY, 1)
        except NoBundleError:
            continue
        given, expected = decode_bundle(content, KEY.public_key()).tests[0]
        outputs, _ = run_model(sanitized_engine, damaged, np.frombuffer(given, np.int8)[None])
        assert outputs.tobytes() == expected
        taken += 1
    assert 20 < taken < 130
