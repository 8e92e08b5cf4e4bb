"""Agents' files with markers and a category, through the gate, to every place that predicts."""

import csv
import subprocess

import numpy as np
import pytest

from edgefed.esp32.host import HostDevice
from edgefed.esp32.settings import settings_from_state
from edgefed.local.fleet import EDGEFED, LocalFleet
from tests.firmware.programs import built
from tests.training.test_markers_and_categories import plant, saved


def predictions(*line):
    rows = list(csv.DictReader(subprocess.check_output(line, text=True).splitlines()))
    return [row["prediction"] for row in rows], [float(row["confidence"]) for row in rows]


@pytest.mark.slow
def test_the_host_device_and_the_agents_answer_as_predict_does(tmp_path):
    program, run = built("host_device.sanitized"), tmp_path / "run"
    files = {
        "north": (plant(600, 1, ("L", "Trés bas"), -9999), ()),
        "south": (plant(600, 2, ("l", "H"), -5), ("--missing", "-5")),
        "west": (plant(600, 3, ("H", "TRÉS  BAS"), None), ("--missing", "none")),
    }
    rows = plant(300, 4, ("L", " h", "trés bas", "TRÉS BAS", "new", ""), -9999)
    rows.loc[::7, "inlet"] = -5
    path = saved(rows[["label", "outlet", "grade", "inlet"]], tmp_path / "new.csv")
    with LocalFleet(tmp_path) as fleet:
        for name, (frame, flags) in files.items():
            own = saved(frame, tmp_path / f"{name}.csv")
            fleet.join(name, own, "--categorical", "grade", *flags)
            fleet.start_agent(name)
        fleet.wait_online(files)
        flags = ("--name", "plant", "--model", "mlp", "--min-clients", 3, "--overwrite")
        for rounds in (8, 12):  # The second is compared with the first.
            done = fleet.run("train", *flags, "--rounds", rounds, "--out", run)
            assert done.returncode == 0, done.stderr
        assert "0.1.0" in done.stdout + done.stderr
        settings = settings_from_state(fleet.state, "plant", poll_s=0.1)
        with HostDevice(settings, tmp_path, program=program) as device:
            device.wait_for_version(2)
            bare = rows.drop(columns="label").to_csv(index=False, header=False).splitlines()
            in_order = [device.ask(line) for line in bare]
            header, *lines = path.read_text().splitlines()
            print(header, file=device.process.stdin)
            assert [device.ask(line) for line in lines] == in_order

    labels, confidences = predictions(*EDGEFED, "predict", run, path, "--precision", "int8")
    # LiteRT may round a layer otherwise than a microcontroller does.
    assert [answer["confidence"] for answer in in_order] == pytest.approx(confidences, abs=0.03)
    answers, clear = np.array([a["label"] for a in in_order]), np.array(confidences) > 0.55
    assert clear.mean() > 0.9 and (answers == labels)[clear].all()
    known = ~rows["grade"].isin(["new", "", " h"])
    assert (answers == rows["label"])[known].mean() > 0.95
    assert set(answers[rows["grade"] == " h"]) == {"fail"}
    on_the_agent = predictions(*fleet.agent_line("west", "predict", path))
    assert on_the_agent == predictions(*EDGEFED, "predict", run, path)
