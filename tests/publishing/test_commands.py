import json
import re
import signal
import subprocess
import time
from contextlib import suppress

import psutil
import pytest
from click.testing import CliRunner

from edgefed.cli.server import server
from edgefed_common.errors import InputError
from edgefed_server.provider.polls import Poll
from edgefed_server.registry.versions import HeldBack, now
from tests.publishing.models import (
    EDGEFED,
    command,
    finished_run,
    free_port,
    live_bundle,
    model,
    schema_of,
    until,
)


@pytest.fixture
def run(state):
    def run(*words):
        words = [*map(str, words), "--state-dir", str(state.path)]
        return CliRunner().invoke(server, words, catch_exceptions=False).output

    return run


@pytest.mark.programs("curl")
@pytest.mark.slow
def test_a_running_provider_follows_another_process_at_once(state, serve, tmp_path):
    provider = serve()
    assert provider.curl("pets/latest").status == 404
    done = command(state, "publish", finished_run(tmp_path / "run"), "--name", "pets")
    assert (done.returncode, done.stderr) == (0, "")
    assert "pets version 1" in done.stdout
    assert re.search(r"int8 .* 300 +90.00% +90.00%", done.stdout)
    assert provider.curl("pets/latest/model.int8.tflite").body == model(1).files["int8"]

    mistyped = command(state, "rollback", "pest")
    assert mistyped.returncode == 2
    assert re.fullmatch("error: .*'pest'.*'pets'.*\n", mistyped.stderr)


def test_rollback_pins_and_either_release_or_publish_frees_the_pin(run, state, registry, tmp_path):
    for mark in (1, 2):
        run("publish", finished_run(tmp_path / str(mark), mark), "--name", "pets")
    assert "--release" in run("rollback", "pets")
    assert live_bundle(state, registry).model == model(1).files["int8"]
    assert "pinned" in run("models")
    run("rollback", "pets", "--release")
    assert not registry.index("pets").pinned
    run("rollback", "pets", "--to", 2)
    assert "version 4" in run("publish", tmp_path / "1", "--name", "pets")
    assert not registry.index("pets").pinned


def test_models_shows_the_devices_of_each_version_and_what_was_held_back(run, registry, polls):
    assert json.loads(run("models", "--json")) == []
    for mark in (1, 2):
        registry.publish("pets", model(mark))
    registry.hold_back("pets", HeldBack("it was worse", 3, now()))
    polls.note(Poll("esp", "pets", None, 1, None, time.time()))
    polls.save()
    (listed,) = json.loads(run("models", "--json"))
    assert [(each["version"], each["devices"]) for each in listed["versions"]] == [(2, 0), (1, 1)]
    assert listed["held_back"]["reason"] == "it was worse"
    assert run("models").endswith("it was worse\n")


def test_publish_takes_other_features_only_when_told_to(run, registry, tmp_path):
    registry.publish("pets", model())
    other = finished_run(tmp_path / "run", schema=schema_of(("x", "y")))
    with pytest.raises(InputError, match="--new-schema"):
        run("publish", other, "--name", "pets")
    run("publish", other, "--name", "pets", "--new-schema")
    assert re.search("'x', 'y'.*'a', 'b', 'c'", run("rollback", "pets"))


@pytest.mark.parametrize("file", ["model.int8.tflite", "model.keras", "model.json", "summary.json"])
def test_a_half_copied_run_is_refused(run, registry, tmp_path, file):
    path = finished_run(tmp_path / "run") / file
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match=file):
        run("publish", path.parent, "--name", "pets")
    path.unlink()
    with pytest.raises(InputError, match=file):
        run("publish", path.parent, "--name", "pets")
    assert registry.names() == []


@pytest.mark.programs("gcc", "make")
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_the_host_device_ends_with_its_command(state, registry, tmp_path, ending):
    flags = [
        "--name",
        "pets",
        "--server",
        f"127.0.0.1:{free_port()}",
        "--flash",
        tmp_path / "flash",
    ]
    line = [EDGEFED, "esp32", "host", *flags, "--state-dir", state.path]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        host.stdin.write(b"status\n"), host.stdin.flush()
        assert host.stdout.readline()
        (device,) = psutil.Process(host.pid).children()
        host.send_signal(ending)
        host.wait()
        with suppress(psutil.NoSuchProcess):  # Its input is still open.
            until(lambda: device.status() == psutil.STATUS_ZOMBIE)
