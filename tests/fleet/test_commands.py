"""The commands as an operator types them."""

import json
import re
import signal
import stat
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import pytest
from click.testing import CliRunner

from edgefed.cli.server import server
from edgefed.local.fleet import free_ports, wait_until
from edgefed.local.sensor_logs import SensorLog
from edgefed_common.errors import EdgefedError, InputError
from edgefed_server.config import ServerConfig
from edgefed_server.state import ServerState
from tests.fleet.runs import model, submit, table, train
from tests.fleet.stage import Brake

BIN = Path(sys.executable).parent


def in_process(state_dir, *arguments):
    """A server command without a process of its own. Its EdgefedError is raised."""
    line = [*map(str, arguments), "--state-dir", str(state_dir)]
    return CliRunner().invoke(server, line, catch_exceptions=False)


@pytest.mark.slow
def test_the_real_commands_give_the_model_that_simulate_gives_and_leak_no_secret(tmp_path):
    SensorLog(tmp_path / "all.csv", 0, 900), SensorLog(tmp_path / "test.csv", 1, 200)
    training = "--rounds 5 --seed 7 --test-data test.csv"
    fleet_port, model_port, admin_port = free_ports(3)
    log = tmp_path / "everything.log"

    def start(line, stdout=None):
        program, *arguments = line.split()
        process = subprocess.Popen(
            [BIN / program, *arguments], cwd=tmp_path, stdout=stdout or said, stderr=said, text=True
        )
        processes.enter_context(process)
        processes.callback(process.kill)
        return process

    def run(line):
        process = start(line, subprocess.PIPE)
        output, _ = process.communicate()
        assert process.returncode == 0, log.read_text()
        return output

    with log.open("a") as said, ExitStack() as processes:
        run("edgefed data split all.csv --clients 2 --seed 7 --out parts")
        ports = f"--fleet-port {fleet_port} --model-port {model_port} --admin-port {admin_port}"
        run(f"edgefed server init {ports} --state-dir server")
        start("edgefed server run --state-dir server")
        wait_until(lambda: f":{admin_port}/" in log.read_text(), "the server")
        tokens = []
        for name in ("client-0", "client-1"):
            tokens += run(f"edgefed server invite {name} --state-dir server").splitlines()
            run(f"edgefed-agent join {tokens[-1]} --data parts/{name}.csv --state-dir {name}")
            start(f"edgefed-agent run --state-dir {name}")
        summary = run(
            f"edgefed server train {training} --min-clients 2 --out real --state-dir server"
        )
        again = start(f"edgefed-agent join {tokens[0]} --data all.csv --state-dir thief")
        run(f"edgefed simulate --data all.csv --clients 2 {training} --out simulated")
        assert again.wait() == 2

    real, simulated = tmp_path / "real", tmp_path / "simulated"
    assert model(real) == model(simulated)
    assert (real / "model.int8.tflite").read_bytes() == (
        simulated / "model.int8.tflite"
    ).read_bytes()
    assert {p.name for p in real.iterdir()} == {p.name for p in simulated.iterdir()}
    assert "report.html" in summary
    assert len(re.findall(r"round 5/5 +2/2 ok", log.read_text())) == 2
    assert "`edgefed-agent run --state-dir client-0`" in log.read_text()

    assert len(tokens) == 2
    state = ServerState.open(tmp_path / "server")
    holders = [
        p for p in tmp_path.glob("client-*/*") if p.is_file() and b"credential" in p.read_bytes()
    ]
    credentials = [re.search(r"credential\W+([\w-]{43})", p.read_text())[1] for p in holders]
    assert len(credentials) == 2
    keys = [*state.path.glob("*.pem"), state.path / "admin-secret", state.path / "server.toml"]
    for path in (state.path, state.store.path, *keys, *holders):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
    written = b"".join(p.read_bytes() for p in (log, state.store.path, *real.iterdir()))
    for secret in (*tokens, *credentials, state.admin_secret()):
        assert secret.encode() not in written


@pytest.mark.slow
def test_a_run_outlives_ctrl_c_and_status_stop_and_resume_reach_it(fleet, scripted, tmp_path):
    brake, out = scripted("brake", lambda respond: Brake(respond, 3)), tmp_path / "run"
    terminal = fleet.spawn("train", "--rounds", 6, "--min-clients", 3, "--out", out)
    while not terminal.stderr.readline().startswith("round 2/6"):
        assert terminal.poll() is None
    brake.wait()
    terminal.send_signal(signal.SIGINT)
    assert terminal.wait() == 1
    again = f"`edgefed server resume {out} --state-dir {fleet.state.path}`"
    assert again in terminal.stderr.read()

    assert re.search(f"{out}.*2 of 6", in_process(fleet.state.path, "status").stdout)
    with pytest.raises(InputError, match="--out"):
        submit(fleet, out)
    queued = submit(fleet, tmp_path / "queued")
    assert "cancelled" in in_process(fleet.state.path, "stop", queued.folder).stdout

    fleet.admin.stop()
    brake.release()
    in_process(fleet.state.path, "stop")
    summary = json.loads((out / "summary.json").read_text())
    assert (summary["status"], summary["rounds_run"]) == ("aborted", 2)
    assert model(out)

    resumed = in_process(fleet.state.path, "resume", out)
    assert resumed.exit_code == 0
    assert [row["round"] for row in table(out, "metrics.csv")] == list("0123456")
    assert in_process(fleet.state.path, "resume", out).exit_code == 0
    assert len(table(out, "metrics.csv")) == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--rounds", "many"], "rounds.*'many'"),
        (["--model", "bean-cn"], "'bean-cnn'"),
        (["--devices", "pi-0,pi1"], "'pi1'.*'pi-1'"),
        (["--name", "My Model"], "'My Model'"),
        (["--test-data", "absent.csv"], "absent.csv"),
        (["--dataset", "absent", "--min-clients", "2"], "'absent'"),
    ],
)
@pytest.mark.slow
def test_wrong_input_to_train_is_named_and_writes_nothing(fleet, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        in_process(fleet.state.path, "train", *arguments, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_train_refuses_a_folder_that_holds_files(fleet, tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(InputError, match="--overwrite"):
        in_process(fleet.state.path, "train", "--out", tmp_path)
    with pytest.raises(InputError, match="checkpoint"):
        in_process(fleet.state.path, "resume", tmp_path)


@pytest.mark.slow
def test_devices_shows_each_one_with_its_privacy_total(fleet, tmp_path):
    train(fleet, tmp_path / "run", rounds=1, dp_noise=1.0, allow_unprotected_statistics=True)
    listed = json.loads(in_process(fleet.state.path, "devices", "--json").stdout)["devices"]
    (device,) = [device for device in listed if device["name"] == "pi-0"]
    assert device["online"]
    assert device["last_measured"]["ram_mb"] > 10
    # One Gaussian release with z = 1 at delta 1e-5 (Balle and Wang 2018).
    assert device["epsilon"] == pytest.approx(4.377, abs=0.01)
    assert re.search(
        r"pi-0 +online +now +127.0.0.1 .* 4.38", in_process(fleet.state.path, "devices").stdout
    )


@pytest.mark.slow
def test_revoke_cuts_a_connected_device_off_before_it_returns(fleet, scripted):
    scripted("stolen")
    in_process(fleet.state.path, "revoke", "stolen")
    assert "stolen" not in fleet.online()


@pytest.mark.parametrize(
    "call",
    [
        "GET status",
        "POST runs",
        "GET runs/1/news/0",
        "POST resume",
        "POST stop",
        "POST schedules",
        "POST dismiss",
    ],
)
@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
@pytest.mark.slow
def test_admin_calls_need_the_secret(fleet, call, headers):
    method, path = call.split()
    request = urllib.request.Request(
        f"{fleet.state.config.admin_url}/v1/{path}", None, headers, method=method
    )
    with pytest.raises(urllib.error.HTTPError) as refusal:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    assert refusal.value.code == 401


@pytest.mark.slow
def test_a_second_daemon_is_kept_out_of_the_state_folder(fleet):
    with pytest.raises(EdgefedError, match="already running"):
        in_process(fleet.state.path, "run")


@pytest.mark.slow
def test_a_port_that_is_taken_is_named_with_its_setting(fleet, tmp_path):
    state = ServerState.create(tmp_path, ServerConfig(fleet_port=fleet.state.config.fleet_port))
    done = subprocess.run(
        [BIN / "edgefed", "server", "run", "--state-dir", state.path],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert re.fullmatch(r"error: .*fleet_port.*\n", done.stderr)
