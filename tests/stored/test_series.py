"""The present code opens each release's models of windows, quantities and anomalies."""

import json
from pathlib import Path

import msgspec
import pandas as pd
import pytest

import edgefed
from edgefed.esp32.host import HostDevice
from edgefed.esp32.settings import DeviceSettings
from tests.firmware.machines import answers_to
from tests.firmware.mock_server import MockServer
from tests.firmware.programs import built
from tests.firmware.series import assert_agree

pytestmark = pytest.mark.slow

MODELS = {"speeds": "shaking.csv", "speed": "shaking.csv", "pump": "pump.csv"}
BASELINES_AT = 2 * 512 * 1024
# LiteRT may round a layer otherwise than the chip does, or than it did.
MARGINS = {"confidence": 0.05, "value": 3.0}


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("*/series")), ids=lambda path: path.parent.name
)
def sample(request):
    return request.param


def then(sample, name):
    return json.loads((sample / "answers.json").read_text())[name]


@pytest.mark.parametrize("name", ["speeds", "speed"])
def test_a_run_answers_as_it_did(sample, name):
    found = edgefed.load_run(sample / name).answers(sample / MODELS[name], "int8")
    margin = MARGINS["value" if name == "speed" else "confidence"]
    assert found == [pytest.approx(answer, abs=margin) for answer in then(sample, name)]


def test_an_agents_baseline_scores_as_it_did(sample):
    found = edgefed.live_model("pump", sample / "agent").predict(sample / "pump.csv")
    assert found == [pytest.approx(answer, rel=1e-4) for answer in then(sample, "agent")]
    assert {answer["anomaly"] for answer in found} == {0, 1}


@pytest.mark.parametrize("name", MODELS)
def test_a_device_takes_the_bundle_and_its_stored_baseline_and_answers_as_before(
    sample, name, tmp_path
):
    settings = msgspec.json.decode(
        (sample / "esp32-settings.json").read_bytes(), type=DeviceSettings
    )
    with MockServer() as provider:
        provider.model, provider.bundle = name, (sample / name / "bundle2").read_bytes()
        settings = msgspec.structs.replace(
            settings, model=name, server=f"http://{provider.address}"
        )
        device = HostDevice(settings, tmp_path, program=built("host_device.sanitized"))
        flash = b"\xff" * BASELINES_AT + (sample / "esp32-baseline.bin").read_bytes()
        device.flash_path.write_bytes(flash)
        with device:
            features = edgefed.load_run(sample / name).features
            answers = answers_to(device, pd.read_csv(sample / MODELS[name]), features)
    assert_agree(answers, then(sample, name), **MARGINS)
