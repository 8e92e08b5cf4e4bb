"""Real agents, of which one requires secure aggregation and one is of release 0.1.0."""

import json
import subprocess
import time

import pytest

from edgefed.local.fleet import wait_until
from edgefed.local.sensor_logs import SensorLog
from tests.fleet.test_released_agent import MixedFleet

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("secure-fleet")]

NAMES = ["guarded", "new-1", "new-2", "old"]
SECURE = ("--secure-aggregation", "--min-clients", 4, "--model", "mlp")


@pytest.fixture(scope="module")
def fleet(released_source, tmp_path_factory):
    with MixedFleet(tmp_path_factory.mktemp("secure"), released_source) as fleet:
        logs = {
            name: SensorLog(fleet.folder / f"{name}.csv", n, 600) for n, name in enumerate(NAMES)
        }
        fleet.add_agents({name: log.path for name, log in logs.items()})
        line = fleet.agent_line("guarded", "configure", "--require-secure-aggregation")
        subprocess.run(line, check=True, capture_output=True)
        yield fleet


def train(fleet, run, *flags):
    done = fleet.run("train", "--out", fleet.folder / run, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads((fleet.folder / run / "summary.json").read_text())


def test_the_old_agent_is_left_out_and_the_rest_publish_a_model(fleet):
    summary = train(fleet, "secure", *SECURE, "--rounds", 5, "--name", "quiet")
    assert [*summary["left_out"]] == ["old"] and "upgrade" in summary["left_out"]["old"]
    assert summary["client_accuracy"]["int8"] > 0.9 and not summary["clients"]
    line = fleet.agent_line("guarded", "predict", "--name", "quiet", fleet.folder / "old.csv")
    assert len(subprocess.check_output(line).splitlines()) == 601

    refused = fleet.run("evaluate", "quiet")
    assert refused.returncode and "--allow-unprotected-statistics" in refused.stderr
    opened = fleet.run("evaluate", "quiet", "--allow-unprotected-statistics", "--json")
    evaluation = json.loads(opened.stdout)
    assert "--secure-aggregation" in evaluation["left_out"]["guarded"]
    assert [*evaluation["devices"]] == ["new-1", "new-2"]


def test_the_agent_that_requires_it_is_left_out_of_an_open_run(fleet):
    summary = train(fleet, "open", "--min-clients", 4, "--model", "mlp", "--rounds", 2)
    assert [*summary["left_out"]] == ["guarded"]
    assert "--secure-aggregation" in summary["left_out"]["guarded"]


def test_a_server_that_is_killed_in_a_round_goes_on_to_the_model_of_an_unbroken_run(fleet):
    flags = (*SECURE, "--rounds", 15, "--early-stop-window", 0)
    train(fleet, "unbroken", *flags)
    out = fleet.folder / "broken"
    fleet.start_logged("broken", fleet.command_line("train", "--out", out, *flags))
    for rounds, pause_s in ((3, 0.005), (8, 0.02)):
        table = out / "metrics.csv"
        wait_until(
            lambda n=rounds, table=table: table.exists() and table.read_text().count("\n") > n,
            "a few rounds",
            poll_s=0.002,
        )
        time.sleep(pause_s)
        fleet.kill_server()
        fleet.start_server()
    assert fleet.run("resume", out).returncode == 0
    models = {
        (run / "model.float32.tflite").read_bytes() for run in (out, out.with_name("unbroken"))
    }
    assert len(models) == 1
