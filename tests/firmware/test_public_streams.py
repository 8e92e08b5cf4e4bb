"""On real data, the host device gives the answers of `predict --precision int8`.

To save time, each model learns from a part of its data set, or for fewer rounds.
"""

import shutil
import wave

import numpy as np
import pandas as pd
import pytest

import edgefed
from edgefed.esp32.cost import run_cost
from edgefed.esp32.host import HostDevice
from edgefed.esp32.settings import settings_from_state
from edgefed_server.bundling import build_bundle
from edgefed_server.run_folder import RunFolder
from tests.firmware.machines import answers_to, learn_from
from tests.firmware.programs import built
from tests.firmware.series import assert_agree, decisions
from tests.streams import public_sets

pytestmark = pytest.mark.slow


@pytest.fixture
def lay_out(shared_data, tmp_path):
    """Gives the arguments for `simulate`. With patterns, only the files that match are used."""

    def arguments(name, *patterns):
        for path in (path for pattern in patterns for path in shared_data.glob(pattern)):
            link = tmp_path / "part" / path.relative_to(shared_data)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
        return getattr(public_sets, name)(tmp_path / "part" if patterns else shared_data, tmp_path)

    return arguments


@pytest.fixture
def trained(server, state, tmp_path):
    """Gives a run, and a device that has its bundle."""
    program = built("host_device")

    def train(arguments, **more):
        arguments = arguments | {"test_data": None} | more
        run = edgefed.simulate(out=tmp_path / "run", progress=False, **arguments)
        folder, key = RunFolder(run.path), state.signing_key()
        server.bundle = build_bundle("pets", 1, folder.schema(), folder.model("int8"), key)
        settings = settings_from_state(state, "pets", server=server.address)
        return run, HostDevice(settings, tmp_path, program=program)

    return train


def both_sides(run, device, series):
    """The device's answers and Python's, to each series in turn."""
    answers, expected = [], []
    for frame in series:
        own = run.answers(frame[run.features], "int8", check=True)
        expected += [
            answer | {"row": len(answers) + answer.get("row", n)} for n, answer in enumerate(own, 1)
        ]
        answers += answers_to(device, frame, run.features)
    return answers, expected


def test_wisdm_raw_for_new_users_and_what_a_window_costs(lay_out, trained, tmp_path, rv32_engine):
    arguments = lay_out("wisdm_raw", "wisdm-raw/**/*160[0-3]*", "wisdm-raw/**/*162[4-7]*")
    run, device = trained(arguments, rounds=10)
    with device:
        series = map(pd.read_csv, sorted((tmp_path / "test").iterdir()))
        answers, expected = both_sides(run, device, series)
    assert len(expected) > 800 and len({answer["prediction"] for answer in expected}) > 3
    assert_agree(answers, expected, least=0.995, confidence=0.1)
    cost = run_cost(run.path)
    assert cost["instructions"] <= 1_500_000 and cost["ram_bytes"] <= 16 * 1024


def test_spoken_digits(lay_out, trained, tmp_path):
    arguments = lay_out("spoken_digits")
    for speaker in sorted(arguments["data"].iterdir())[1:]:
        shutil.rmtree(speaker)
    run, device = trained(arguments, rounds=5)
    found, expected = [], []
    with device:
        for path in sorted((tmp_path / "test").glob("*_[01].wav")):
            with wave.open(str(path)) as sound:
                x = np.frombuffer(sound.readframes(sound.getnframes()), "<i2").tolist()
            silence = ["0"] * (8000 - len(x))
            answers = decisions(device.ask_all(["reset", *silence, *map(str, x)]))
            found += [answer["prediction"] for answer in answers]
            expected += run.predict(path, "int8")
    assert len(set(expected)) > 5 and len(found) == len(expected)
    assert np.equal(found, expected).mean() >= 0.995


@pytest.mark.parametrize(("name", "level"), [("cmapss", 1.0), ("air_quality", 0.06)])
def test_a_quantity(lay_out, trained, tmp_path, name, level):
    """LiteRT now and then rounds a layer otherwise than the chip does, by a level of the output."""
    run, device = trained(lay_out(name), rounds=3)
    rows = pd.read_csv(tmp_path / "test.csv")
    with device:
        series = [unit for _, unit in rows.groupby("unit")] if "unit" in rows else [rows]
        answers, expected = both_sides(run, device, series)
    assert_agree(answers, expected, value=2 * level)
    assert_agree(answers, expected, least=0.9, value=level / 100)
    assert np.std([answer["value"] for answer in expected]) > 10 * level


@pytest.mark.parametrize(("name", "files"), [("skab", "skab/*/1.*"), ("smd", "smd/*/*-2-7.*")])
def test_anomalies(lay_out, trained, tmp_path, name, files):
    run, device = trained(lay_out(name, files))
    with device:
        for path in sorted((tmp_path / "train").iterdir()):
            normal, rows = (
                pd.read_csv(p)[run.features] for p in (path, tmp_path / "test" / path.name)
            )
            learn_from(device, normal)
            expected = run.answers(rows, "int8", baseline=normal, check=True)
            assert_agree(answers_to(device, rows), expected, least=0.999)
    assert {answer["anomaly"] for answer in expected} == {0, 1}
