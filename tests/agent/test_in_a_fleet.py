"""The real commands, as processes, against a real server."""

import csv
import json
import os
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from edgefed.local.fleet import LocalFleet, wait_until
from edgefed_agent.config import Config, DataSet
from edgefed_agent.service import agent_unit
from edgefed_common.data import DataOptions
from edgefed_server.fleet import enrolment
from tests.agent.samples import fingerprint, write_readings

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def systemd_socket():
    """Stands where systemd would listen. Its path must be short."""
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener,
    ):
        listener.bind(f"{folder}/notify")
        listener.settimeout(120)
        yield listener


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, systemd_socket):
    folder = tmp_path_factory.mktemp("fleet")
    with LocalFleet(folder) as fleet:
        fleet.join("pi", write_readings(folder / "day.csv"), "--power", "2.5")
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("NOTIFY_SOCKET", systemd_socket.getsockname())
            patch.setenv("WATCHDOG_USEC", "2000000")
            fleet.start_agent("pi")
        fleet.wait_online(["pi"])
        yield fleet


def agent(fleet, name, *arguments):
    return subprocess.run(fleet.agent_line(name, *arguments), capture_output=True, text=True)


def table(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []


def test_systemd_hears_that_the_agent_is_ready_and_then_alive(fleet, systemd_socket):
    heard = [systemd_socket.recv(100) for _ in range(3)]
    assert heard == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]


def test_a_mistake_in_the_data_does_not_spend_the_token(fleet, tmp_path):
    token = enrolment.invite(fleet.state, "new", 600).text()
    join = "join", token, "--data", write_readings(tmp_path / "few.csv", rows=8)
    wrong = agent(fleet, "new", *join, "--label", "mdoe")
    assert wrong.returncode == 2 and "did you mean 'mode'" in wrong.stderr
    right = agent(fleet, "new", *join)
    assert right.returncode == 0 and "sits out until it has 10 rows" in right.stderr
    assert token not in wrong.stderr + right.stderr

    fleet.start_agent("new")
    refused = fleet.run("train", "--devices", "new", "--out", tmp_path / "run")
    assert refused.returncode != 0 and "fewer than 10 rows" in refused.stderr
    fleet.agents["new"].terminate()
    assert fleet.agents.pop("new").wait(60) == 0


def test_a_second_agent_on_one_state_folder_is_refused(fleet):
    second = agent(fleet, "pi", "run")
    assert second.returncode == 1 and "already running" in second.stderr


def test_ordinary_rounds_write_nothing_and_log_nothing(fleet, tmp_path):
    endless = "--rounds", 1_000_000, "--early-stop-window", 0, "--model", "mlp"
    training = fleet.spawn("train", *endless, "--out", tmp_path / "run", capture=False)

    def traces_after(rounds):
        wait_until(lambda: len(table(tmp_path / "run/metrics.csv")) > rounds, "more rounds")
        return fingerprint(fleet.folder / "agents/pi"), fleet.log("pi")

    try:
        before = traces_after(1)
        assert traces_after(len(table(tmp_path / "run/metrics.csv")) + 5) == before
    finally:
        fleet.run("stop")
        training.wait(120)


def test_a_named_data_set_trains_a_model_that_predicts_with_no_server(fleet, tmp_path):
    night = write_readings(tmp_path / "night.csv", 400, modes=("dark", "lit"))
    assert agent(fleet, "pi", "configure", "--dataset", "night", "--data", night).returncode == 0
    flags = "--dataset", "night", "--rounds", 4, "--model", "mlp", "--out", tmp_path / "run"
    assert fleet.run("train", *flags).returncode == 0
    assert all(float(row["energy_joules"]) > 0 for row in table(tmp_path / "run/metrics.csv")[1:])

    home = fleet.folder / "agents/pi"
    assert not any(path.stat().st_mode & 0o077 for path in (home, *home.iterdir()))
    (tmp_path / "new.csv").write_text("hum,noise,heat,current\n5,0,40,20\n5,0,40,0\n")
    line = fleet.agent_line("pi", "predict", tmp_path / "new.csv")
    line[3] = "import socket; socket.socket.connect = None; " + line[3]
    predicted = csv.DictReader(subprocess.check_output(line, text=True).splitlines())
    assert [row["prediction"] for row in predicted] == ["lit", "dark"]


def test_doctor_passes_a_sound_device_and_names_each_fault(fleet, tmp_path):
    data = write_readings(tmp_path / "data.csv")
    fleet.join("ill", data)
    assert agent(fleet, "ill", "doctor").returncode == 0

    data.unlink()
    enrolment.revoke(fleet.state.store, "ill")
    (fleet.folder / "agents/ill/agent.json").chmod(0o644)
    done = agent(fleet, "ill", "doctor", "--json")
    found = {
        entry["check"]: f"{entry['status']}: {entry['text']}" for entry in json.loads(done.stdout)
    }
    assert done.returncode == 1
    assert found["data"].startswith("failed") and "configure --data" in found["data"]
    assert found["server"].startswith("failed") and "revoked" in found["server"]
    assert found["state"].startswith("warning") and "chmod 600" in found["state"]
    assert found["runtime"].startswith("ok")

    unit = agent_unit(Path("/bin/edgefed-agent"), Config(data=DataSet("", DataOptions())), [])
    as_a_service = os.environ | {"NOTIFY_SOCKET": str(tmp_path / "nobody")}
    refused = subprocess.run(fleet.agent_line("ill", "run"), env=as_a_service)
    assert f"RestartPreventExitStatus={refused.returncode}\n" in unit and refused.returncode > 2


def test_the_server_compares_devices_and_leaves_a_workload_for_others(fleet, tmp_path):
    done = fleet.run("compare", "--model", "mlp", "--devices", "pi", "--out", tmp_path, "--json")
    assert done.returncode == 0, done.stderr
    (row,) = table(tmp_path / "comparison.csv")
    assert (row["device"], row["model"], row["energy_estimated"]) == ("pi", "mlp", "True")
    assert float(row["watts"]) == pytest.approx(2.5, rel=0.1)
    assert Path(json.loads(done.stdout)["picture"]).read_bytes().startswith(b"\x89PNG")
    alone = agent(fleet, "stranger", "bench", tmp_path / "mlp.workload", "--seconds", 1)
    assert f"mlp ({int(row['parameters']):,} weights" in alone.stdout


def test_a_working_agent_has_loaded_no_heavy_library(fleet):
    libraries = Path(f"/proc/{fleet.agents['pi'].pid}/maps").read_text()
    assert "numpy/" in libraries
    for name in ("grpc", "tensorflow", "pandas", "scipy", "matplotlib", "pyarrow"):
        assert f"site-packages/{name}/" not in libraries
