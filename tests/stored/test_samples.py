"""The present code opens what each release wrote. See README.md."""

import csv
import io
import json
import re
import shutil
import sqlite3
import subprocess
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import edgefed
from edgefed.cli.server import server
from edgefed.esp32.host import HostDevice
from edgefed.esp32.settings import DeviceSettings
from edgefed.experiments.folder import SweepFolder
from edgefed.local.fleet import AGENT, LocalFleet, wait_until
from edgefed_agent.holdings import Holdings
from edgefed_agent.state import AgentState
from edgefed_server.comparison.folder import ComparisonFolder
from edgefed_server.evaluations import evaluated, read_evaluation
from edgefed_server.registry.catalog import Catalog
from edgefed_server.report import write_report
from edgefed_server.run_folder import RunFolder
from tests.firmware.mock_server import MockServer
from tests.firmware.nvs import read_nvs

pytestmark = pytest.mark.slow

RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
MADE_IN = "/srv/sample"
SECRETS = ("tls.pem", "signing-key.pem", "spare-key.pem", "admin-secret")
AGENTS = ("north", "south")
NO_READING = -999


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def fleet(release, tmp_path):
    """A copy of the sample, with new keys, ports and paths. Entering it starts the server."""
    fleet = LocalFleet(tmp_path)
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    config = fleet.state.config
    for key in ("fleet_port", "model_port", "admin_port"):
        edit(tmp_path / "server/server.toml", rf"{key} = \d+", f"{key} = {getattr(config, key)}")
    for name in AGENTS:
        file = tmp_path / "agents" / name / "agent.json"
        edit(file, r'"port": \d+', f'"port": {config.fleet_port}')
        edit(file, r'"fingerprint": "\w+"', f'"fingerprint": "{fleet.state.fingerprint().hex()}"')
        edit(file, MADE_IN, str(tmp_path))
    execute(fleet, "UPDATE runs SET entry = replace(entry, ?, ?)", MADE_IN, str(tmp_path))
    execute(fleet, "UPDATE schedules SET job = replace(job, ?, ?), due = 0", MADE_IN, str(tmp_path))
    return fleet


@pytest.fixture
def finished_run(fleet):
    [run] = (fleet.folder / "server/runs/pets").iterdir()
    return run


def edit(path, pattern, replacement):
    text, count = re.subn(pattern, replacement, path.read_text())
    assert count
    path.write_text(text)


def execute(fleet, statement, *values):
    with closing(sqlite3.connect(fleet.folder / "server/server.sqlite")) as database, database:
        database.execute(statement, values)


def output(*line):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def server_command(state_folder, *arguments):
    line = [*map(str, arguments), "--state-dir", str(state_folder)]
    result = CliRunner().invoke(server, line, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def rows(text):
    return list(csv.DictReader(text.splitlines()))


def assert_predicts_as_it_did(release, labels, confidences, tolerance):
    then = rows((release / "predictions.csv").read_text())
    assert labels == [row["prediction"] for row in then]
    assert confidences == pytest.approx([float(row["confidence"]) for row in then], abs=tolerance)


def assert_lists_the_sample(release, state_folder):
    def listing(name):
        return json.loads(server_command(state_folder, name, "--json"))

    [run] = (release / "server/runs/pets").iterdir()
    spent = json.loads((run / "summary.json").read_text())["epsilon"]
    listed = listing("devices")
    assert {d["name"]: (d["revoked"], d["epsilon"]) for d in listed["devices"]} == {
        "gone": (True, None),
        "north": (False, pytest.approx(spent)),
        "south": (False, pytest.approx(spent)),
    }
    [schedule] = listing("schedules")
    assert (schedule["name"], schedule["every_s"]) == ("pets", 86_400)
    assert (schedule["last"]["state"], schedule["last"]["published"]) == ("completed", 1)
    catalog = Catalog(state_folder / "models")
    live = catalog.live("pets")
    for name in live.files:
        assert catalog.read(live, name) == (release / "server/models/pets/1" / name).read_bytes()
    assert [(model["name"], model["live"]) for model in listing("models")] == [("pets", 1)]
    return listed


def test_a_run_folder_is_read_whole_and_predicts_as_it_did(release, finished_run):
    run = edgefed.load_run(finished_run)
    assert json.loads((finished_run / "summary.json").read_text()).items() <= run.summary.items()
    assert [row["round"] for row in run.metrics] == list(range(run.summary["rounds_run"] + 1))
    folder = RunFolder(finished_run)
    assert len(list(folder.clients())) == len(AGENTS) * len(run.metrics)
    for precision, tolerance in (("float32", 1e-4), ("float16", 0.01), ("int8", 0.05)):
        file = release / "data/test.csv"
        confidences = run.probabilities(file, precision).max(axis=1).tolist()
        assert_predicts_as_it_did(release, run.predict(file, precision), confidences, tolerance)
    (finished_run / "report.html").unlink(missing_ok=True)
    write_report(folder)
    assert "rabbit" in (finished_run / "report.html").read_text()


def test_a_run_folder_can_be_published(fleet, finished_run):
    server_command(fleet.state.path, "publish", finished_run, "--name", "again")
    assert "bundle" in Catalog(fleet.state.models_folder).live("again").files


def test_a_state_folder_lists_its_devices_ledger_schedule_and_models(release, fleet):
    listed = assert_lists_the_sample(release, fleet.state.path)
    assert [(poll["model"], poll["model_version"]) for poll in listed["esp32s"]] == [("pets", 1)]


def test_a_server_and_its_agents_resume_the_checkpoint_and_keep_the_schedule(release, fleet):
    with fleet:
        for name in AGENTS:
            fleet.start_agent(name)
        fleet.wait_online(AGENTS)
        before = len(list((release / "server/runs/pets").iterdir()))

        def idle():
            status = fleet.admin.status()
            done = sum(run.scheduled for run in status.past) > before
            return status if done and not status.running else None

        scheduled, resumed = wait_until(idle, "both runs", poll_s=0.2).past[:2]

    assert (resumed.state, scheduled.state) == ("completed", "completed"), fleet.log("server")
    assert "starting from version" in fleet.log("server")
    then = rows((release / "interrupted/metrics.csv").read_text())
    run = edgefed.load_run(fleet.folder / "interrupted")
    now = rows((run.path / "metrics.csv").read_text())
    assert [int(row["round"]) for row in now] == list(range(run.summary["settings"]["rounds"] + 1))
    # The kill may have come between the last row and its checkpoint.
    for old, new in zip(then[:-1], now, strict=False):
        assert old.items() <= new.items()
    # A fresh start would be back near the first round's loss.
    first_new_loss = float(now[len(then)]["client_loss"])
    assert first_new_loss < 2 * float(then[-1]["client_loss"]) < float(then[1]["client_loss"])


def test_live_models_and_evaluations_open_where_a_release_has_them(release, fleet):
    state = AgentState(fleet.folder / "agents/north")
    for path in state.published.folder.glob("[!.]*.json"):
        answers = edgefed.live_model(path.stem, state.folder).predict(release / "data/test.csv")
        labels, confidences = zip(*(answer.values() for answer in answers), strict=True)
        assert_predicts_as_it_did(release, list(labels), list(confidences), 0.05)
        assert Holdings(state).trained_on(state.published.read(path.stem).tflite).survey.rows == 150
    for folder in evaluated(fleet.state.evaluations_folder):
        assert read_evaluation(folder).devices.keys() == set(AGENTS)


def test_an_agent_predicts_with_the_model_that_it_kept(release, fleet):
    answers = rows(output(*fleet.agent_line("north", "predict", release / "data/test.csv")))
    labels = [row["prediction"] for row in answers]
    assert_predicts_as_it_did(release, labels, [float(row["confidence"]) for row in answers], 0.05)


@pytest.mark.programs("make", "gcc")
def test_the_host_device_takes_its_settings_and_the_bundle_and_predicts_as_before(
    release, tmp_path
):
    stored = read_nvs((release / "esp32-settings.bin").read_bytes())
    readings = np.array(
        [
            [float(cell) for column, cell in row.items() if column != "label"]
            for row in rows((release / "data/test.csv").read_text())
        ]
    )
    # Format 1 holds no markers, so it gets their cells as missing ones.
    inputs = {"bundle": np.where(readings == NO_READING, np.nan, readings), "bundle2": readings}
    version = release / "server/models/pets/1"
    for name in {"bundle", *(path.name for path in version.glob("bundle*"))}:
        with MockServer() as provider:
            provider.bundle = (version / name).read_bytes()
            settings = DeviceSettings(**stored | {"server": f"http://{provider.address}"})
            (tmp_path / name).mkdir()
            with HostDevice(settings, tmp_path / name) as device:
                device.wait_for_version(1)
                answers = device.classify(inputs[name])
        labels, confidences = [a.label for a in answers], [a.confidence for a in answers]
        assert_predicts_as_it_did(release, labels, confidences, 0.05)
    # A device takes a bundle only if it gives the outputs that are stored in it, bit for bit.
    for path in release.glob("packed-*.bundle"):
        with MockServer() as provider:
            provider.bundle = path.read_bytes()
            settings = DeviceSettings(**stored | {"server": f"http://{provider.address}"})
            with HostDevice(settings, tmp_path / path.name) as device:
                assert device.status().version == 1


def test_a_backup_restores(release, fleet):
    backup, restored = fleet.folder / "backup.zip", fleet.folder / "restored"
    with zipfile.ZipFile(backup, "a") as archive:
        for name in SECRETS:
            archive.write(fleet.state.path / name, name)
    server_command(restored, "restore", backup)
    assert_lists_the_sample(release, restored)


def test_a_comparison_is_read_and_its_workload_runs(release, fleet):
    costs = ComparisonFolder(release / "comparison").costs()
    assert sorted(cost.device for cost in costs) == sorted(AGENTS)
    [workload] = (release / "comparison").glob("*.workload")
    flags = ("--seconds", 1, "--power", "none", "--json", "--state-dir", fleet.folder / "new")
    assert json.loads(output(*AGENT, "bench", workload, *flags))["parameters"] == 4 * 8 + 9 * 3


def test_a_sweep_folder_gives_the_figures_of_its_table(release):
    folder, table = (
        SweepFolder(release / "sweep"),
        rows((release / "sweep/results.csv").read_text()),
    )
    folder.check()
    assert folder.finished_runs() == {Path(row["run"]).name for row in table}
    for row in table:
        figures = folder.result(Path(row["run"]).name).figures["float32"]
        assert figures["test_accuracy"] == pytest.approx(float(row["test_accuracy"]))


def contents(content):
    yield content
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for name in archive.namelist():
                yield from contents(archive.read(name))


def test_a_sample_holds_no_private_key_and_no_path_of_a_real_machine(release):
    for file in filter(Path.is_file, release.rglob("*")):
        for content in contents(file.read_bytes()):
            assert b"PRIVATE KEY" not in content, file
            assert not re.search(rb"/(home|root|tmp|Users|usr|var)/", content), file
