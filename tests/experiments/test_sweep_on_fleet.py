import subprocess

import pytest

from edgefed.experiments.on_fleet import Fleet
from edgefed.experiments.sweep import run_sweep
from edgefed.experiments.sweep_file import read_sweep
from edgefed.local.fleet import EDGEFED, LocalFleet, wait_until
from edgefed_common.errors import InputError
from edgefed_server.run_folder import RunFolder
from tests.experiments.conftest import results, write_blobs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with LocalFleet(folder) as fleet:
        fleet.join("pi", write_blobs(folder / "pi.csv", 300))
        spare = write_blobs(folder / "spare.csv", 150, seed=1)
        line = fleet.agent_line("pi", "configure", "--dataset", "spare", "--data", spare)
        subprocess.run(line, check=True)
        fleet.start_agent("pi")
        fleet.add_agents({"nano": write_blobs(folder / "nano.csv", 210, seed=2)})
        fleet.wait_online(["pi"])
        yield fleet


def sweep(fleet, path, *devices):
    return run_sweep(read_sweep(path), path.parent / "out", 1, Fleet(fleet.state.path, devices))


def test_a_sweep_runs_on_the_chosen_devices_and_their_named_data(fleet, sweep_file, tmp_path):
    path = sweep_file("""
        seeds = 1
        [settings]
        rounds = 3
        [cases]
        absent = { dataset = "nothing" }
        own = {}
        spare = { dataset = "spare" }
    """)
    table, missing = sweep(fleet, path, "pi")
    rows = results(tmp_path / "out")
    summaries = [RunFolder(tmp_path / "out" / row["run"]).summary() for row in rows]
    assert [(list(s.clients), s.data.rows) for s in summaries] == [(["pi"], 300), (["pi"], 150)]
    assert rows[0]["test_accuracy"] == ""
    assert float(rows[0]["held_out_accuracy"]) > 0.6
    assert missing == 1
    assert "held-out accuracy" in table


def test_a_killed_sweep_picks_up_the_run_that_the_server_went_on_with(fleet, sweep_file, tmp_path):
    path = sweep_file("seeds = 1\n[settings]\nrounds = 30\nearly_stop_window = 0\nmin_clients = 2")
    before = len(fleet.admin.status().past)
    line = [*EDGEFED, "sweep", path, "--out", tmp_path / "out", "--fleet"]
    with subprocess.Popen([*line, "--state-dir", fleet.state.path]) as first:
        try:
            wait_until(lambda: list(tmp_path.glob("out/runs/*/metrics.csv")), "the run to start")
        finally:
            first.kill()
    assert sweep(fleet, path)[1] == 0
    assert len(fleet.admin.status().past) == before + 1
    assert results(tmp_path / "out")[0]["rounds_run"] == "30"


def test_runs_on_data_that_has_grown_are_not_pooled_in_silence(fleet, sweep_file):
    sweep(fleet, sweep_file("seeds = 1\n[settings]\nrounds = 1"), "nano")
    write_blobs(fleet.folder / "nano.csv", 240, seed=2)
    table, _ = sweep(fleet, sweep_file("seeds = 2\n[settings]\nrounds = 1"), "nano")
    assert "210 rows" in table and "240 rows" in table


@pytest.mark.parametrize(
    ("text", "devices", "message"),
    [
        ("", ["nani"], "no device 'nani' has joined; did you mean 'nano'"),
        ("[grid]\nclients = [2, 3]", [], "varies clients, which only a simulation can"),
        ('[grid]\ndevices = ["pi", "nano"]', ["pi"], "leave out --devices"),
    ],
)
def test_what_a_fleet_cannot_do_is_refused_at_once(fleet, sweep_file, text, devices, message):
    path = sweep_file(text)
    with pytest.raises(InputError, match=message):
        sweep(fleet, path, *devices)
    assert not (path.parent / "out").exists()
