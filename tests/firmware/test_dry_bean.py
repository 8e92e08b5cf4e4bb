"""Real training, the real server and real rows, through to the device."""

import json
import subprocess

import numpy as np
import pytest
from click.testing import CliRunner

from edgefed.bench import mcu
from edgefed.esp32.cost import code_sizes, untrained_int8
from edgefed.esp32.host import HostDevice
from edgefed.esp32.runner import run_model
from edgefed.esp32.settings import settings_from_state
from edgefed.local.fleet import EDGEFED, LocalFleet, wait_until
from edgefed_server.bundling.graph import read_graph
from tests.firmware.oracle import tflite_micro_outputs
from tests.firmware.programs import built

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("firmware-beans")]

TRAINING = {
    "plain": ["--rounds", "8"],
    "compressed": ["--rounds", "8", "--prune", "0.5", "--clusters", "8"],
}


@pytest.fixture(scope="module")
def beans_path(shared_data):
    return shared_data / "dry-bean" / "Dry_Bean_Dataset.csv"


@pytest.fixture(scope="module")
def beans(beans_path):
    cells = np.loadtxt(beans_path, str, delimiter=",", skiprows=1)
    return cells[:, :-1].astype(np.float32), cells[:, -1]


@pytest.fixture(scope="module")
def runs(beans_path, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, flags in TRAINING.items():
        line = [*EDGEFED, "simulate", "--data", beans_path, *flags, "--out", folder / name]
        ran = subprocess.run(line, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stderr
    return {name: folder / name for name in TRAINING}


def quantised(model, scaled):
    source = read_graph(model).input
    return np.clip(np.rint(scaled / source.scale) + source.zero_point, -128, 127).astype(np.int8)


def model_and_inputs(run, raw):
    model, schema = (run / "model.int8.tflite").read_bytes(), schema_of(run)
    return model, quantised(model, (raw - np.float32(schema["mean"])) / np.float32(schema["scale"]))


def schema_of(run):
    return json.loads((run / "model.json").read_text())


def reference_answers(run, raw):
    outputs = tflite_micro_outputs(*model_and_inputs(run, raw))
    labels = np.array(schema_of(run)["classes"])[outputs.argmax(axis=1)]
    return labels.tolist(), (outputs.max(axis=1) + 128.0) / 256


@pytest.mark.parametrize("name", TRAINING)
def test_the_engine_equals_tflite_micro_on_every_row(
    runs, beans, sanitized_engine, rv32_engine, name
):
    model, inputs = model_and_inputs(runs[name], beans[0])
    expected = tflite_micro_outputs(model, inputs)
    assert expected.shape == (13_611, 7)
    np.testing.assert_array_equal(run_model(sanitized_engine, model, inputs)[0], expected)
    np.testing.assert_array_equal(run_model(rv32_engine, model, inputs[::25])[0], expected[::25])


def test_bench_mcu_finds_that_a_compressed_run_costs_the_chip_less(runs, rv32_engine):
    plain, compressed = (
        json.loads(CliRunner().invoke(mcu.command, ["--run", str(run), "--json"]).stdout)
        for run in runs.values()
    )
    assert (plain["packed"], compressed["packed"]) == (False, True)
    assert compressed["flash_bytes"] < 0.7 * plain["flash_bytes"]
    assert plain["instructions"] > 4 * plain["macs"]
    assert all(part["code_bytes"] for part in code_sizes())


def test_the_large_model_equals_tflite_micro(beans, sanitized_engine, rv32_engine):
    scaled = ((beans[0] - beans[0].mean(axis=0)) / beans[0].std(axis=0))[::50]
    model = untrained_int8("bean-cnn-large", scaled, 7)
    inputs = quantised(model, scaled)
    expected = tflite_micro_outputs(model, inputs)
    for engine in (sanitized_engine, rv32_engine):
        np.testing.assert_array_equal(run_model(engine, model, inputs)[0], expected)


def test_a_device_follows_the_real_server_through_publishes_a_rollback_and_a_new_key(
    runs, beans, tmp_path
):
    raw, truth = (values[::10] for values in beans)
    expected = {name: reference_answers(run, raw) for name, run in runs.items()}
    assert expected["plain"][0] != expected["compressed"][0]
    steps = [
        (("publish", runs["plain"], "--name", "beans"), "plain"),
        (("publish", runs["compressed"], "--name", "beans"), "compressed"),
        (("rollback", "beans"), "plain"),
        (("change-key", "--yes"), "plain"),
    ]
    program = built("host_device.sanitized")
    with (
        LocalFleet(tmp_path, read_token="sesame") as fleet,
        HostDevice(
            settings_from_state(fleet.state, "beans", poll_s=0.1), tmp_path, "shed", program
        ) as device,
    ):
        for version, (command, name) in enumerate(steps, 1):
            ran = fleet.run(*command)
            assert ran.returncode == 0, ran.stderr
            device.wait_for_version(version)
            answers = device.classify(raw)
            labels, confidences = expected[name]
            assert [answer.label for answer in answers] == labels
            assert [answer.confidence for answer in answers] == pytest.approx(confidences, abs=1e-4)
            assert np.mean(truth == labels) > 0.85
        wait_until(lambda: device.status().poll == "ok (304)", "a poll that finds nothing new")
        assert "shed" in fleet.run("devices").stdout
