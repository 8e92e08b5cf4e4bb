"""For each task: agents' CSV files, through the gate, to the host device and to applications."""

import csv
import json
import subprocess

import pandas as pd
import pytest

import edgefed
from edgefed.esp32.host import HostDevice
from edgefed.esp32.settings import settings_from_state
from edgefed.local.fleet import LocalFleet, wait_until
from tests.firmware.machines import answers_to, learn_from, pumping, shaking
from tests.firmware.programs import built
from tests.firmware.series import assert_agree
from tests.fleet.stocked import registry_of
from tests.publishing.models import get

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tasks-from-agents")]

WORSE = {
    "classification": ("--rounds", 1, "--epochs", 1, "--learning-rate", 0.0005),
    "regression": ("--rounds", 1, "--epochs", 1),
}
"""Too little training to match the live model, and enough to beat a guess."""
PRESSURES = {"north": 5.0, "south": 9.0}
ANOMALIES = ("--task", "anomaly", "--dataset", "pump")


def on_agent(fleet, name, *words):
    done = subprocess.run(fleet.agent_line(name, *words), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    built("host_device.sanitized")
    with LocalFleet(tmp_path_factory.mktemp("tasks")) as fleet:
        for seed, (name, pressure) in enumerate(PRESSURES.items()):
            own, pump = fleet.folder / f"{name}.csv", fleet.folder / f"{name}-pump.csv"
            shaking(9000, seed).to_csv(own, index=False)
            pumping(2000, seed, pressure).to_csv(pump, index=False)
            fleet.join(name, own, "--label", "speed")
            on_agent(fleet, name, "configure", "--dataset", "pump", "--data", pump, "--no-label")
            fleet.start_agent(name)
        fleet.wait_online(PRESSURES)
        yield fleet


def train(fleet, name, out, *flags):
    done = fleet.run(
        "train", "--name", name, "--min-clients", 2, "--out", fleet.folder / out, *flags
    )
    assert "fits an ESP32" in done.stdout + done.stderr, done.stderr
    return fleet.admin.status().past[0]


def device_for(fleet, name):
    settings = settings_from_state(fleet.state, name, poll_s=0.1)
    return HostDevice(settings, fleet.folder, f"board-{name}", built("host_device.sanitized"))


def wait_for_agents(fleet, name, version):
    def delivered():
        return all(d.models.get(name) == version for d in fleet.admin.status().devices)

    wait_until(delivered, f"version {version} of {name} to reach the agents")


def troubles(fleet):
    return " ".join(text for poll in fleet.admin.status().esp32s for text in poll.troubles)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_model_of_windows_reaches_the_device_and_a_worse_one_does_not(fleet, task):
    flags = ("--task", task, "--window", 64, "--stride", 16, "--smooth", 2, "--optimizer", "adam")
    assert train(fleet, task, task, *flags, "--rounds", 10).published == 1
    second = train(fleet, task, f"{task}-worse", *flags, *WORSE[task])
    assert second.published is None and "the live model" in second.held_back

    run, rows = edgefed.load_run(fleet.folder / task), shaking(6000, seed=7)
    rows.loc[2000:2002, "y"] = None
    expected = run.answers(rows, "int8", check=True)
    with device_for(fleet, task) as device:
        assert device.ask("status")["sample_rate_hz"] == 50
        answers = answers_to(device, rows, run.features)
    # A level of the output is about 1, and LiteRT may round a layer otherwise than the chip does.
    assert_agree(answers, expected, least=0.995, confidence=0.1, value=2.5)
    found = pd.Series(
        {n: a.get("value") or int(a["label"]) for n, a in enumerate(answers) if "version" in a}
    )
    assert (abs(found - rows["speed"][found.index]) < 50).mean() > 0.85

    wait_for_agents(fleet, task, 1)
    live = edgefed.live_model(task, fleet.folder / "agents/north")
    assert live.predict(rows) == run.answers(rows)


def test_anomalies_are_judged_by_each_devices_own_baseline_through_publish_and_rollback(fleet):
    first = train(fleet, "pump", "pump-1", *ANOMALIES)
    worse = train(fleet, "pump", "pump-worse", *ANOMALIES, "--false-alarms", 0.5)
    assert (first.published, worse.published) == (1, None) and "more alarms" in worse.held_back
    wait_for_agents(fleet, "pump", 1)
    run = edgefed.load_run(first.folder)

    # What is normal in the north is a fault in the south.
    normal, rows = pumping(500, 8), pumping(300, 9)
    rows.loc[100:149, "current"] += 2
    north, south = (
        edgefed.live_model("pump", fleet.folder / "agents" / n, check=True) for n in PRESSURES
    )
    alarms = pd.DataFrame(north.predict(rows))
    assert alarms.anomaly[104:150].all() and alarms.anomaly.drop(range(100, 155)).mean() < 0.02
    assert {causes[0] for causes in alarms.causes[104:150]} == {"current"}
    assert all(a["causes"][0] == "pressure" for a in south.predict(rows))

    def assert_judged_as_at_first(device, version):
        device.wait_for_version(version)
        wait_until(lambda: north.version == version, "the application to follow")
        north.reset()
        on_the_board = pd.DataFrame(answers_to(device, rows))
        # The second model has another scaling and matrix, which move the scores a little.
        rel = 0.2 if version == 2 else 1e-6
        assert pd.DataFrame(north.predict(rows)).score.tolist() == pytest.approx(
            alarms.score, rel=rel
        )
        assert on_the_board.score.tolist() == pytest.approx([a["score"] for a in answers], rel=rel)

    with device_for(fleet, "pump") as device:
        wait_until(lambda: "no baseline" in troubles(fleet), "its second poll")
        learn_from(device, normal)
        answers = answers_to(device, rows)
        assert_agree(answers, run.answers(rows, "int8", baseline=normal, check=True))

        # The northern pump is set to another pressure for good, and no baseline learns that itself.
        log = fleet.folder / "north-pump.csv"
        pumping(2000, 3, 7.0).to_csv(log, index=False)
        assert train(fleet, "pump", "pump-2", *ANOMALIES).published == 2
        assert_judged_as_at_first(device, 2)
        registry_of(fleet.state).rollback("pump")
        assert_judged_as_at_first(device, 3)

        answers_to(device, pumping(200, 4, 7.0))
        wait_until(lambda: "stale" in troubles(fleet), "its counts")
        assert "board-pump, on pump" in fleet.run("status").stdout
        assert "baseline is stale" in get(fleet.state.config.admin_url)[1]

    evaluation = json.loads(fleet.run("evaluate", "pump", "--json").stdout)
    [caution] = [text for text in evaluation["cautions"] if "stale" in text]
    assert "north" in caution and "south" not in caution
    assert "500 rows" in on_agent(fleet, "north", "learn", "--name", "pump", "--rows", 500)
    evaluation = json.loads(fleet.run("evaluate", "pump", "--json").stdout)
    assert evaluation["cautions"] == [] and evaluation["score"]["false_alarms"] < 0.02
    assert all(answer["anomaly"] for answer in north.predict(normal)[5:])

    normal.to_csv(log := fleet.folder / "normal.csv", index=False)
    rows.to_csv(file := fleet.folder / "rows.csv", index=False)
    on_agent(fleet, "south", "learn", log, "--name", "pump")
    printed = csv.DictReader(
        on_agent(fleet, "south", "predict", file, "--name", "pump").splitlines()
    )
    assert [float(row["score"]) for row in printed] == pytest.approx(
        [a["score"] for a in answers], abs=1e-3
    )
