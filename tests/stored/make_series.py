"""The part of a sample that has a window, a quantity and an anomaly model. See README.md."""

import json
import shutil
from pathlib import Path

import msgspec

import edgefed
from edgefed.esp32.host import HostDevice
from edgefed.esp32.settings import settings_from_state
from edgefed.local.fleet import LocalFleet, wait_until
from tests.firmware.machines import learn_from, pumping, shaking
from tests.stored.test_series import BASELINES_AT, MODELS

FLAGS = {
    "speeds": ("--window", 32, "--smooth", 2, "--model", "linear", "--rounds", 20),
    "speed": ("--window", 32, "--task", "regression", "--model", "linear", "--rounds", 20),
    "pump": ("--task", "anomaly", "--dataset", "pump"),
}
RUN_FILES = ("model.json", "summary.json", "model.float32.tflite", "model.int8.tflite")


def make_series(sample, scratch):
    """`scratch` is for a server and an agent, of which only the new formats are kept."""
    sample.mkdir()
    scratch.mkdir()
    shaking(6000, 0).to_csv(scratch / "shaking.csv", index=False)
    pumping(300, 0).to_csv(scratch / "pump.csv", index=False)
    shaking(1500, 1)[450:550].to_csv(sample / "shaking.csv", index=False)
    faulty = pumping(30, 1)
    faulty.loc[20:, "current"] += 3
    faulty.to_csv(sample / "pump.csv", index=False)
    with LocalFleet(scratch) as fleet:
        fleet.join("shed", scratch / "shaking.csv", "--label", "speed")
        pump = ("--dataset", "pump", "--data", scratch / "pump.csv", "--no-label")
        assert not fleet.start_logged("shed", fleet.agent_line("shed", "configure", *pump)).wait()
        fleet.start_agent("shed")
        for name, flags in FLAGS.items():
            done = fleet.run(
                "train", *flags, "--name", name, "--min-clients", 1, "--out", scratch / name
            )
            assert done.returncode == 0, done.stderr
            (sample / name).mkdir()
            for path in (
                *(scratch / name / file for file in RUN_FILES),
                scratch / f"server/models/{name}/1/bundle2",
            ):
                shutil.copy(path, sample / name)
        wait_until(lambda: len(fleet.admin.status().devices[0].models) == 3, "the live models")
        settings = settings_from_state(fleet.state, "pump")
        with HostDevice(settings, scratch) as device:
            learn_from(device, pumping(300, 0))
    stored = device.flash_path.read_bytes()[BASELINES_AT:].rstrip(b"\xff")
    (sample / "esp32-baseline.bin").write_bytes(stored)
    (sample / "esp32-settings.json").write_bytes(msgspec.json.encode(settings))
    (sample / "agent/live").mkdir(parents=True)
    for file in ("pump.json", "pump.baseline", ".data-flags.json"):
        shutil.copy(scratch / "agents/shed/live" / file, sample / "agent/live")

    def answers(name):
        baseline = scratch / "pump.csv" if name == "pump" else None
        run = edgefed.load_run(sample / name)
        return run.answers(sample / MODELS[name], "int8", baseline=baseline)

    on_the_agent = edgefed.live_model("pump", sample / "agent").predict(sample / "pump.csv")
    then = {name: answers(name) for name in MODELS} | {"agent": on_the_agent}
    Path(sample / "answers.json").write_text(json.dumps(then) + "\n")
    shutil.rmtree(scratch)
