"""Models of windows and of quantities: their bundles, and a device's answers under them."""

import struct

import numpy as np
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from msgspec.structs import replace

from edgefed.esp32.cost import noise_for
from edgefed.esp32.runner import run_bundle
from edgefed_common.bundle import Section, decode_bundle, encode_bundle
from edgefed_common.prediction import Predictor
from edgefed_common.schema import Target
from edgefed_server.bundling import NoBundleError, build_bundle, build_bundles
from tests.firmware.bundles import SCHEMA, signed_with_changes, with_sections
from tests.firmware.series import (
    AXES,
    PENDING,
    assert_agree,
    lines_of,
    model_for,
    of_anomalies,
    of_quantity,
    samples,
    series_bundle,
    windowed,
)

KEY = ec.derive_private_key(12345, ec.SECP256R1())
MARKED = replace(AXES, markers=((), (-999.0,), ()), ranges=((-20, 20), (-20, 20), (-20, 40)))
NETWORKS = {
    "summary": windowed(MARKED),
    "smoothed, with gaps between windows": windowed(MARKED, 10, 13, smooth=4),
    "raw": windowed(MARKED, 16, 5, "raw"),
    "mel": windowed(MARKED, 96, 16, "mel", sample_rate=1000, smooth=2),
    "a quantity": of_quantity(MARKED),
    "a smoothed quantity": of_quantity(windowed(MARKED, 30, 1, smooth=32)),
}
# The rig's sensor gives a and b.
ON_THE_RIG = {
    "summary": windowed(SCHEMA, 33, 4, smooth=3),
    "short": windowed(SCHEMA, 3, 2),
    "raw": windowed(SCHEMA, 5, 2, "raw"),
    "mel": windowed(SCHEMA, 64, 8, "mel", sample_rate=1000),
    "a quantity": of_quantity(SCHEMA),
    "anomalies": of_anomalies(SCHEMA),
    "anomalies in windows": of_anomalies(windowed(SCHEMA, 40, 4)),
}


@pytest.mark.slow
@pytest.mark.parametrize("schema", NETWORKS.values(), ids=NETWORKS)
def test_a_device_answers_raw_samples_as_python_does(start_device, server, state, schema):
    server.bundle, x = series_bundle(state.signing_key(), schema), samples(2500)
    x[[5, 300], 0], x[700:900, 1], x[1200, 2], x[1400] = np.nan, -999, 500, np.nan
    lines = lines_of(x)
    predictor = Predictor(model_for(schema), schema, check=True)
    with start_device() as device:
        answers = device.ask_all(lines[:1011])
        expected = predictor.predict(x[:1011])
        assert "error" in device.ask("1,2,three")
        assert device.ask("reset") == PENDING
        predictor.reset()
        assert not schema.front_end or device.ask(",,") == PENDING
        answers += device.ask_all(lines[1011:])
        expected += predictor.predict(x[1011:])
        assert device.ask("status")["answers"] == len(expected)
    assert_agree(answers, expected, least=0.995)
    assert {"x", "y", "z"} == {name for answer in expected for name in answer["suspect"]}
    key = "value" if schema.target else "prediction"
    assert len({answer[key] for answer in expected}) > 1


def sections(content):
    (count,) = struct.unpack_from("<I", content, 64)
    table = struct.iter_unpack("<3I", content[68 : 68 + count * 12])
    return {kind: content[at : at + size] for kind, at, size in table}


def test_the_bytes_of_a_window_and_a_target_are_those_of_the_spec():
    axes = replace(AXES, mean=(0.0, 7.0, 14.0), scale=(2.0, 3.0, 6.0))
    schema = of_quantity(windowed(axes, 32, 8, sample_rate=50, smooth=3))
    content = series_bundle(KEY, schema)
    found = sections(content)
    assert found.keys() == {0, 4, 8, 9, 11, 16, 17}
    assert struct.unpack_from("<I", content, 60) == (sum(1 << kind for kind in found),)
    edges, gains, offsets = (1, 2, 3, 4, 5, 6, 7, 11, 17), (2 / 7, 3 / 7, 6 / 7), (0, 1, 2)
    scaling = (*schema.front_end.mean, *schema.front_end.scale)
    head = struct.pack("<4If3I", 32, 8, 3, 1, 50, 32, 8, 1)
    assert found[8] == head + struct.pack("<165f", *edges, *gains, *offsets, *scaling)
    assert found[9] == struct.pack("<2f", 101_325, 80) + b"pressure\0"
    assert struct.unpack_from("<4I", found[11]) == (2, 32, 8, 1)
    assert len(found[11]) == 16 + 32 * 3 * 4 + 2 * (75 * 8 + 1)


@pytest.mark.parametrize("schema", ON_THE_RIG.values(), ids=ON_THE_RIG)
def test_released_firmware_gets_no_bundle_and_the_new_one_reads_back(schema):
    bundles = build_bundles("pets", 1, schema, model_for(schema), KEY)
    assert bundles.made.keys() == {2} and "format 1 cannot hold" in bundles.lacking[1]
    again = encode_bundle(decode_bundle(bundles.made[2], KEY.public_key()), KEY)
    assert again[:-64] == bundles.made[2][:-64]


def test_the_tests_of_a_long_window_stay_small():
    schema = windowed(SCHEMA, 8000, 4000, "mel", sample_rate=8000)
    assert len(sections(series_bundle(KEY, schema))[11]) < 4500


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        (windowed(AXES, 9000), "window of 9,000 x 3 samples needs an arena of 189,984 .*106,496"),
        (windowed(AXES, 8000, features="raw"), "arena of 120,.*106,496"),
        (windowed(replace(AXES, mean=(0.0, 1e20, 0.0))), "scaling of 'y'"),
        (replace(of_quantity(), target=Target("co", 0, 1e-50)), "scaling of 'co'"),
        (replace(of_quantity(), target=Target("c\0o", 0, 1)), "NUL"),
    ],
)
def test_what_a_device_has_no_room_or_no_floats_for_gets_no_bundle(schema, message):
    with pytest.raises(NoBundleError, match=message):
        series_bundle(KEY, schema)


def test_a_classifier_is_no_model_of_a_quantity():
    with pytest.raises(NoBundleError, match="gives 3, but the data has 3 and one quantity"):
        build_bundle("pets", 1, of_quantity(), model_for(AXES), KEY)


@pytest.mark.slow
@pytest.mark.parametrize("schema", ON_THE_RIG.values(), ids=ON_THE_RIG)
def test_the_arena_that_a_bundle_asks_for_is_just_enough(run_rig, state, schema):
    content = series_bundle(state.signing_key(), schema)
    asked = int.from_bytes(content[56:60], "little")
    assert run_rig("scripted", f"arena={asked}", content, "poll", "status")[1]["version"] == 1
    modest = signed_with_changes(state.signing_key(), content, arena_bytes=0)
    _, status = run_rig("scripted", f"arena={asked - 1}", modest, "poll", "status")
    assert "larger arena" in status["refusal"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("schema", "kind", "offset", "refusal"),
    [
        (ON_THE_RIG["summary"], Section.SCALING, 8, "wrong input"),
        (ON_THE_RIG["summary"], Section.WINDOW, 32 + 4 * 7, "wrong input"),
        (ON_THE_RIG["mel"], Section.WINDOW, 32 + 4 * 20, "wrong input"),
        (ON_THE_RIG["raw"], Section.SCALING, 4, "wrong input"),
        (windowed(SCHEMA, 2, 1, "raw"), Section.NETWORK, 0, "wrong output"),
        (ON_THE_RIG["anomalies"], Section.SCALING, 4, "wrong input"),
        (ON_THE_RIG["anomalies"], Section.DETECTOR, 16 + 2 * 40, "wrong output"),
    ],
    ids=["a scale", "a band", "a filter", "a mean", "a level", "a detector's mean", "a matrix"],
)
def test_a_stage_that_differs_from_pythons_fails_the_tests(
    run_rig, state, schema, kind, offset, refusal
):
    content = series_bundle(state.signing_key(), schema)
    section = bytearray(sections(content)[kind])
    struct.pack_into("<f", section, offset, 1.1 * struct.unpack_from("<f", section, offset)[0])
    changed = with_sections(state.signing_key(), content, {kind: bytes(section)})
    _, status = run_rig("scripted", changed, "poll", "status")
    assert status["version"] == 0 and refusal in status["refusal"]


@pytest.mark.slow
def test_an_application_gives_samples_and_resets(run_rig, state):
    schema = of_quantity(windowed(SCHEMA, 3, 2, "raw", sample_rate=50))
    script = "give", "give", "give", "give", "reset", "give", "give", "give", "status"
    content = series_bundle(state.signing_key(), schema)
    before, _, *given, status = run_rig("scripted", "reset", content, "poll", *script)
    assert (before["status"], given.pop(4)["status"]) == ("no model yet", "ok")
    [expected] = Predictor(model_for(schema), schema).predict([[1, 21]] * 3)
    values = [None, None, expected["value"], None, None, None, expected["value"]]
    assert [answer.get("value") for answer in given] == values
    assert (status["window"], status["sample_rate_hz"], status["answers"]) == (3, 50, 2)


@pytest.mark.slow
def test_no_window_spans_lost_input_and_a_sensor_prints_only_decisions(run_rig, state):
    content = series_bundle(state.signing_key(), ON_THE_RIG["short"])
    script = "feed=1,2\n1,2\n1,", "lose", "feed=2\n1,2\n", "sense", "sense"
    _, *answers = run_rig("scripted", content, "poll", *script)
    assert [next(iter(answer)) for answer in answers] == [
        *["pending"] * 2,
        "error",
        "pending",
        "label",
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sensor", "model", "taken"), [(20, 50, False), (56, 50, False), (52, 50, True), (20, 0, True)]
)
def test_a_model_for_another_rate_than_the_sensors_is_refused(run_rig, state, sensor, model, taken):
    content = series_bundle(state.signing_key(), windowed(SCHEMA, sample_rate=model))
    _, status = run_rig("scripted", f"rate={sensor}", content, "poll", "status")
    assert (status["version"] == 1, "sample rate" in status["refusal"]) == (taken, not taken)


@pytest.mark.slow
def test_the_emulator_is_given_enough_samples_for_each_kind(rv32_engine):
    costs = {
        name: run_bundle(series_bundle(KEY, schema), noise_for(schema)).instructions
        for name, schema in ON_THE_RIG.items()
    }
    assert costs["a quantity"] < costs["short"] < costs["summary"] < costs["anomalies in windows"]
