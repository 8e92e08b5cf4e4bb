"""A device learns its baseline, keeps it, and scores rows as Python does."""

import struct
import zlib

import numpy as np
import pytest

from edgefed_common.prediction import Predictor
from edgefed_common.schema import Schema
from edgefed_server.bundling import NoBundleError, build_bundle, limits
from tests.firmware.bundles import SCHEMA, bundle, signed_with_changes
from tests.firmware.series import (
    AXES,
    PENDING,
    assert_agree,
    decisions,
    lines_of,
    model_for,
    of_anomalies,
    samples,
    series_bundle,
    windowed,
)

pytestmark = pytest.mark.slow

BASELINES_AT = 2 * 512 * 1024
PLAIN = of_anomalies()


def table(count):
    return Schema(
        tuple(f"c{n}" for n in range(count)), (), (1.0,) * count, (2.0,) * count, (count,)
    )


CASES = {
    "the fewest rows": (PLAIN, 20),
    "rows": (of_anomalies(drifting=[1]), 600),
    "the longest span": (of_anomalies(span=32), 300),
    "more rows than are kept": (of_anomalies(table(40), 1, false_alarms=0.05), 2000),
    "windows": (of_anomalies(windowed(AXES, 32, 4), 2), 900),
}


def normal(count, schema=AXES, seed=0):
    """The first feature drifts, and some cells are missing."""
    x = samples(count, schema, seed)
    x[:, 0] += np.linspace(0, 8, count, dtype=np.float32)
    x[np.random.default_rng(seed).random(x.shape) < 0.01] = np.nan
    return x


def faulty(schema=AXES):
    x = normal(600, schema, seed=1)
    x[100:200, 1] += 25
    x[300:400, 1:3] *= 9
    x[450, 2] = 1e30
    return x


def learn(device, x):
    assert device.ask_all([f"learn {len(x)}", *lines_of(x)]) == [PENDING] * (len(x) + 1)


def assert_scores_as(device, schema, baseline):
    x = faulty(schema)
    assert device.ask("reset") == PENDING
    expected = Predictor(model_for(schema), schema, check=True, baseline=baseline).predict(x)
    assert_agree(device.ask_all(lines_of(x)), expected, least=0.99)
    return expected


def baseline_for(schema, x):
    return Predictor(model_for(schema), schema).learn(x)


@pytest.fixture
def publish(server, state):
    def serve(schema, version=1):
        server.bundle = series_bundle(state.signing_key(), schema, version)

    return serve


@pytest.mark.parametrize(("schema", "rows"), CASES.values(), ids=CASES)
def test_a_device_learns_and_scores_as_python_does(start_device, publish, schema, rows):
    publish(schema)
    x, later = normal(rows, schema), faulty(schema)
    predictor = Predictor(model_for(schema), schema, check=True)
    predictor.learn(x)
    with start_device() as device:
        assert "no baseline" in device.ask(lines_of(x)[0])["error"]
        assert device.status().baseline == "none"
        learn(device, x)
        answers, expected = device.ask_all(lines_of(later)), predictor.predict(later)
    assert_agree(answers, expected, least=0.99)
    assert {answer["anomaly"] for answer in expected} == {0, 1}
    assert {1, 2} <= {len(answer["causes"]) for answer in expected}


def test_the_largest_model_that_gets_a_bundle_learns_as_python_does(start_device, publish):
    schema = of_anomalies(table(limits.MAX_DETECTOR_INPUTS))
    publish(schema)
    x = normal(400, schema)
    with start_device() as device:
        learn(device, x)
        assert_scores_as(device, schema, baseline_for(schema, x))
    with pytest.raises(NoBundleError, match=f"limit is {limits.MAX_DETECTOR_INPUTS}; use --drop"):
        publish(of_anomalies(table(limits.MAX_DETECTOR_INPUTS + 1)))


def test_a_file_that_is_no_matrix_gets_no_bundle(state):
    for model in (b"not a model", model_for(of_anomalies(SCHEMA))):
        with pytest.raises(NoBundleError):
            build_bundle("pets", 1, PLAIN, model, state.signing_key())


def test_the_baseline_outlasts_a_restart_a_publish_and_a_rollback(
    start_device, publish, server, state
):
    # The second has another order, scaling, span and rate of alarms, and one feature more.
    other = Schema(("Z", "x", "y", "w"), (), (8.0, 3.0, 0.0, 0.0), (1.0, 5.0, 2.0, 1.0), (4,))
    second = of_anomalies(other, span=2, false_alarms=0.03, drifting=[0])
    x = normal(500)
    baseline = baseline_for(PLAIN, x)
    publish(PLAIN)
    with start_device() as device:
        learn(device, x)
    with start_device() as device:
        assert device.status().baseline == "ok"
        assert_scores_as(device, PLAIN, baseline)
        publish(second, 2)
        device.wait_for_version(2)
        assert device.status().baseline == "incomplete"
        assert_scores_as(device, second, baseline)
        publish(of_anomalies(SCHEMA), 3)
        device.wait_for_version(3)
        assert "other features" in device.ask("1,2")["error"]
        server.bundle = bundle(state.signing_key(), 4)
        device.wait_for_version(4)
        assert "only an anomaly model" in device.ask("learn 100")["error"]
        publish(PLAIN, 5)
        device.wait_for_version(5)
        assert_scores_as(device, PLAIN, baseline)


def test_a_refused_bundle_leaves_the_baseline_in_force(start_device, publish, server, state):
    publish(PLAIN)
    x = normal(100)
    with start_device() as device:
        learn(device, x)
        key = state.signing_key()
        server.bundle = signed_with_changes(key, series_bundle(key, PLAIN, 2), scale=(9.0,) * 3)
        server.wait_for(X_Edgefed_Refusal="version 2: wrong input for a test's raw values")
        server.bundle = None
        server.wait_for_polls(3)
        assert_scores_as(device, PLAIN, baseline_for(PLAIN, x))


def test_a_new_version_waits_until_the_baseline_has_been_learnt(start_device, publish, server):
    publish(PLAIN)
    x = normal(100)
    with start_device() as device:
        device.ask_all(["learn 100", *lines_of(x[:60])])
        publish(PLAIN, 2)
        refusal = "version 2: it must wait until the baseline has been learnt"
        server.wait_for(X_Edgefed_Refusal=refusal, X_Edgefed_Baseline="learning")
        assert device.ask("status")["samples_to_learn"] == 40
        assert device.ask_all(lines_of(x[60:])) == [PENDING] * 40
        device.wait_for_version(2)
        assert_scores_as(device, PLAIN, baseline_for(PLAIN, x))


def test_learning_that_fails_or_loses_power_leaves_the_old_baseline(start_device, publish):
    schema = of_anomalies(windowed(AXES, 8, 2), 1)
    publish(schema)
    x = normal(200)
    with start_device() as device:
        learn(device, x)
        for line in ("learn", "learn x", "learn -1", "learn 1e3", "learn 99999999999"):
            assert "number of rows" in device.ask(line)["error"]
        assert "at least 46 rows" in device.ask("learn 45")["error"]
        *_, last = device.ask_all(["learn 46", *["1,2,3", "reset"] * 45, "1,2,3"])
        assert "too few" in last["error"]
        assert_scores_as(device, schema, baseline_for(schema, x))
        device.ask_all(["learn 200", *lines_of(x + 50)[:-1]])
    with start_device() as device:
        assert_scores_as(device, schema, baseline_for(schema, x))


def test_rows_without_readings_give_no_baseline(start_device, publish):
    publish(PLAIN)
    with start_device() as device:
        assert "no readings" in device.ask_all(["learn 20", *["?,?,?"] * 20])[-1]["error"]
        assert device.status().baseline == "none"


def test_no_window_of_a_baseline_spans_a_reset(start_device, publish):
    schema = of_anomalies(windowed(AXES, 8, 8), 1)
    publish(schema)
    x, stray = normal(800), ["1e3,1e3,1e3"] * 4
    with start_device() as device:
        device.ask_all(["learn 804", *lines_of(x[:400]), *stray, "reset", *lines_of(x[400:])])
        assert_scores_as(device, schema, baseline_for(schema, x))


def test_the_stored_bytes_are_those_of_the_spec_and_damage_is_named(start_device, publish):
    publish(PLAIN)
    x = normal(100)
    with start_device() as device:
        learn(device, x + 9)
        learn(device, x)
    flash = bytearray(device.flash_path.read_bytes())
    old, new = BASELINES_AT, BASELINES_AT + limits.MAX_BASELINE_BYTES
    stored, baseline = flash[new : new + 64 + 3 * 32 + 30 * 6 * 4], baseline_for(PLAIN, x)
    assert flash[old : old + 4] == bytes(4)
    head = b"EFB1", zlib.crc32(stored[8:]), 2, b"pets", 100, 5, 3, 30, 30
    assert stored[:64] == struct.pack("<4s2I32s5I", *head)
    keys, *figures = zip(*struct.iter_unpack("<I7f", stored[64:160]), strict=True)
    assert keys == tuple(zlib.crc32(name) for name in (b"x", b"y", b"z"))
    arrays = baseline.mean.array(), baseline.deviation.array(), baseline.drift.array()
    np.testing.assert_allclose(figures, np.vstack([baseline.origin, *arrays]), rtol=1e-5)
    np.testing.assert_allclose(
        np.frombuffer(stored[160:], "<f4"), baseline.recent.array().ravel(), atol=1e-6
    )

    flash[new + 100] ^= 1
    device.flash_path.write_bytes(flash)
    with start_device() as device:
        assert "damaged" in device.ask("1,2,3")["error"]
        learn(device, x)
        assert device.status().baseline == "ok"


def test_a_baseline_belongs_to_the_models_name(start_device, publish, server, state):
    publish(PLAIN)
    with start_device() as device:
        learn(device, normal(50))
    server.bundle, server.model = series_bundle(state.signing_key(), PLAIN, name="fans"), "fans"
    with start_device(model="fans") as device:
        assert (device.status().version, device.status().baseline) == (1, "none")


def test_constant_alarms_make_the_baseline_possibly_stale_until_it_is_learnt_again(
    start_device, publish
):
    publish(PLAIN)
    x = samples(300)
    with start_device() as device:
        learn(device, x)
        found = decisions(device.ask_all(lines_of(x[:179] + 100)))
        assert all(answer["anomaly"] for answer in found) and device.status().baseline == "ok"
        device.ask(lines_of(x + 100)[0])
        assert device.status().baseline == "possibly stale"
        device.ask_all(lines_of(x[:30]))
        assert device.status().baseline == "ok"
        device.ask_all(lines_of(x + 100))
        learn(device, x + 100)
        assert device.status().baseline == "ok"


def test_an_application_learns_and_is_told_the_causes(run_rig, state):
    """The rig's sensor gives a = 1 and b = 21."""
    schema, normal_rows = of_anomalies(SCHEMA, span=1), [[0, 19]] * 20
    content = series_bundle(state.signing_key(), schema)
    script = (
        "give",
        "sense",
        "sense",
        "learn=19",
        "learn=20",
        "feed=" + "0,19\n" * 20,
        "boot",
        "give",
    )
    _, lacking, printed, few, begun, *_, decision = run_rig("scripted", content, "poll", *script)
    assert "no baseline" in lacking["status"] and printed == {"error": lacking["status"]}
    assert "too few" in few["status"] and begun["status"] == "ok"
    predictor = Predictor(model_for(schema), schema, check=True)
    predictor.learn(normal_rows)
    [expected] = predictor.predict([[1, 21]])
    assert (decision["score"], decision["anomaly"]) == (pytest.approx(expected["score"]), 1)
    assert decision["causes"].split(";") == expected["causes"] and len(expected["causes"]) == 2


def test_a_board_with_no_partition_for_a_baseline_refuses_only_anomaly_models(run_rig, state):
    key = state.signing_key()
    script = bundle(key, 1), "poll", series_bundle(key, of_anomalies(SCHEMA), 2), "poll", "status"
    *_, status = run_rig("scripted", "no-baseline-area", *script)
    assert status["version"] == 1 and "partition 'baseline'" in status["refusal"]
