"""The server is killed, or its disk fills."""

import random
import resource
import time

import psutil
import pytest

from edgefed.local.fleet import wait_until
from tests.fleet.runs import model, submit, table, train
from tests.fleet.stage import Brake

pytestmark = pytest.mark.slow

# Server momentum and a partial sample: both have state that a careless resume would lose.
SETTINGS = {"rounds": 30, "strategy": "fedavgm", "fraction": 0.5, "select": "best"}


@pytest.fixture(scope="module")
def unbroken(shared_fleet, tmp_path_factory):
    shared_fleet.wait_online(["pi-0", "pi-1"])
    return train(shared_fleet, tmp_path_factory.mktemp("unbroken"), **SETTINGS)


def losses(folder):
    return [(row["round"], row["client_loss"]) for row in table(folder, "metrics.csv")]


def test_killed_at_any_point_it_resumes_to_the_weights_of_an_unbroken_run(
    fleet, unbroken, tmp_path
):
    out, jitter = tmp_path / "run", random.Random(0)

    def rounds_done():
        return len(table(out, "metrics.csv")) if (out / "metrics.csv").exists() else 0

    moments = [
        lambda: True,  # Before the survey.
        lambda: rounds_done() > 3,
        lambda: rounds_done() > 15,
        lambda: rounds_done() > 30,  # During the export.
    ]
    submit(fleet, out, **SETTINGS)
    for moment in moments:
        wait_until(moment, "the moment to kill", poll_s=0.002)
        time.sleep(jitter.uniform(0, 0.01))
        fleet.kill_server()
        fleet.start_server()
    resumed = fleet.run("resume", out)
    assert resumed.returncode == 0, resumed.stderr
    assert "Completed after 30 rounds" in resumed.stdout
    assert model(out) == model(unbroken.folder)
    assert losses(out) == losses(unbroken.folder)


def test_a_full_disk_damages_no_earlier_checkpoint(fleet, scripted, tmp_path):
    brake = scripted("brake", lambda respond: Brake(respond, 3))
    run = submit(fleet, tmp_path / "run", min_clients=3)
    brake.wait()
    checkpoint = {path: path.read_bytes() for path in (tmp_path / "run/checkpoint").iterdir()}
    server = psutil.Process(fleet.server.pid)
    roomy = server.rlimit(resource.RLIMIT_FSIZE)
    # No file can grow past this, the store and the log included: a checkpoint is cut off half-way.
    server.rlimit(resource.RLIMIT_FSIZE, (10_000, roomy[1]))
    try:
        brake.release()
        failed = fleet.admin.follow(run)
    finally:
        server.rlimit(resource.RLIMIT_FSIZE, roomy)
    assert failed.state == "failed"
    assert "round 3" in failed.reason
    assert all(path.read_bytes().startswith(before) for path, before in checkpoint.items())
    assert fleet.admin.follow(fleet.admin.resume(tmp_path / "run")).state == "completed"
    assert model(tmp_path / "run") == model(train(fleet, tmp_path / "whole", min_clients=3).folder)


def test_a_reboot_loses_neither_the_running_nor_the_queued(fleet, scripted, tmp_path):
    brake = scripted("brake", lambda respond: Brake(respond, 2))
    following = fleet.spawn("train", "--rounds", 4, "--min-clients", 3, "--out", tmp_path / "first")
    brake.wait()
    first, second = fleet.admin.status().running, submit(fleet, tmp_path / "second")
    assert fleet.admin.status().queued == [second]
    fleet.server.terminate()
    assert fleet.server.wait() == 0
    assert following.wait() == 1
    assert "edgefed server resume" in following.stderr.read()
    brake.release()
    fleet.start_server()
    first, second = fleet.admin.follow(first), fleet.admin.follow(second)
    assert (first.state, second.state) == ("completed", "completed")
    assert first.ended <= second.started
    assert [row["clients_ok"] for row in table(first.folder, "metrics.csv")] == ["3"] * 5
