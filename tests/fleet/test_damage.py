"""Each file of a state folder is spoilt in each way, and the disk is filled."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from edgefed.local.fleet import LocalFleet, wait_until
from edgefed_common.errors import EdgefedError
from edgefed_server.daemon.health import Health
from edgefed_server.fleet import enrolment
from edgefed_server.state import ServerState
from tests.conftest import ROOT, skip_unless_ci
from tests.fleet.stocked import contents, enrol, registry_of, stocked
from tests.fleet.test_commands import in_process
from tests.publishing.models import get, model


def overwrite_the_middle(path):
    content = path.read_bytes()
    third = len(content) // 3
    path.write_bytes(content[:third] + bytes(third) + content[2 * third :])


SPOILERS = {
    "emptied": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "corrupted": overwrite_the_middle,
    "deleted": lambda path: path.unlink(),
}
# Absent, these say that the spare is kept elsewhere and that the refusal was dismissed. Half a
# secret is a shorter secret, which a running server names.
NO_DAMAGE = {
    ("spare-key.pem", "deleted"),
    ("birds.held-back.json", "deleted"),
    ("admin-secret", "truncated"),
}


@pytest.fixture
def state(tmp_path):
    return stocked(tmp_path / "server")


@pytest.mark.slow
@pytest.mark.parametrize("how", SPOILERS)
def test_any_spoilt_file_is_named_and_spares_the_backup_which_mends_it(state, tmp_path, how):
    backup, before, copy = tmp_path / "backup.zip", contents(state.path), tmp_path / "copy"
    in_process(state.path, "backup", backup)
    good = backup.read_bytes()
    files = [p for p in state.path.rglob("[!.]*") if p.is_file() and (p.name, how) not in NO_DAMAGE]
    assert len(files) >= 16
    for file in files:
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(state.path, copy)
        SPOILERS[how](spoilt := copy / file.relative_to(state.path))
        if file.name == "polls.json":  # The devices' next polls fill it again.
            assert in_process(copy, "models").exit_code == 0
            continue
        for command in (["status"], ["backup", backup]):
            with pytest.raises(EdgefedError, match=f"{spoilt}.*restore a backup"):
                in_process(copy, *command)
        assert backup.read_bytes() == good
        assert in_process(copy, "restore", backup).exit_code == 0
        assert Health(ServerState.open(copy)).damage() == []
        assert contents(copy) == before, file


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "tls.pem",
        "signing-key.pem",
        "spare-key.pub",
        "ledger.sqlite",
        "models/pets/index.json",
        "models/pets/1/version.json",
    ],
)
def test_a_flipped_bit_is_named_or_changes_nothing(state, name):
    path, before, health = state.path / name, contents(state.path), Health(state)
    whole = path.read_bytes()
    used = [at for at, byte in enumerate(whole) if byte]
    for at in used[:: len(used) // 80 + 1] + used[-12:]:
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        health.registry._inspector.forget(), health._inspector.forget()
        assert str(path) in "".join(health.damage()) or contents(state.path) == before, at


@pytest.mark.slow
def test_a_server_toml_that_is_cut_anywhere_never_drops_the_read_token(state):
    path = state.path / "server.toml"
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        try:
            assert ServerState.open(state.path).config.read_token == "token"
        except EdgefedError as error:
            assert str(path) in str(error)


def test_init_mends_a_lost_server_toml_and_keeps_the_rest(state):
    before = contents(state.path)
    (state.path / "server.toml").unlink()
    assert in_process(state.path, "init", "--read-token", "token").exit_code == 0
    assert contents(state.path) == before


def test_a_publish_by_hand_mends_a_damaged_version(state):
    overwrite_the_middle(state.models_folder / "pets/1/version.json")
    assert registry_of(state).publish("pets", model(2)).version == 2
    assert Health(state).damage() == []


@pytest.mark.parametrize(("started", "lost"), [(None, False), (1.0, True)])
def test_a_released_server_has_no_ledger_only_until_its_first_run(state, started, lost):
    state.ledger_path.unlink()
    with closing(sqlite3.connect(state.store.path, isolation_level=None)) as database:
        database.execute("PRAGMA application_id = 0")
        database.execute(
            "INSERT INTO runs VALUES (1, ?)", [json.dumps({"run": {"started": started}})]
        )
    assert bool(Health(state).ledger_damage()) == lost


def test_the_store_syncs_as_the_ledger_does(state):
    with state.store.reading() as database:
        assert database.execute("PRAGMA synchronous").fetchone()[0] == 3  # EXTRA


def test_no_agent_is_refused_for_a_credential_that_the_store_has_spoilt(state):
    credential = enrol(state, "north")
    whole, stored = state.store.path.read_bytes(), enrolment.hashed(credential)
    at = whole.rindex(stored)
    state.store.path.write_bytes(whole[:at] + bytes(32) + whole[at + 32 :])
    with pytest.raises(EdgefedError, match=r"server\.sqlite"):
        enrolment.admit(state.store, credential)


def told(fleet):
    """What the exit status, the metrics and /health say, and the problems."""
    status, url = in_process(fleet.state.path, "status", "--json"), fleet.state.config.admin_url
    problems = "edgefed_problems 0.0" not in get(f"{url}/metrics")[1]
    signs = status.exit_code, problems, get(f"{url}/health")[0]
    return signs, " ".join(json.loads(status.stdout)["problems"])


WELL, UNWELL = (0, False, 200), (1, True, 503)


@pytest.mark.slow
def test_a_running_server_tells_of_damage_until_it_is_gone_and_will_not_start_afresh(tmp_path):
    with LocalFleet(tmp_path) as fleet:
        registry_of(fleet.state).publish("pets", model())
        for name in ("models/pets/1/bundle", "ledger.sqlite", "server.sqlite"):
            path = fleet.state.path / name
            wait_until(lambda: told(fleet)[0] == WELL, "all to be well")
            whole = path.read_bytes()
            path.write_bytes(b"")
            signs, problems = told(fleet)
            assert signs == UNWELL
            assert str(path) in problems
            assert str(path) in get(fleet.state.config.admin_url)[1]
            path.write_bytes(whole)

        fleet.kill_server()
        fleet.state.store.path.write_bytes(b"")
        with pytest.raises(EdgefedError, match=r"server\.sqlite"):
            fleet.start_server()


def fill_the_disk(folder):
    """This runs in a mount namespace of its own."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "small", folder], check=True)
    with LocalFleet(folder) as fleet:
        assert told(fleet)[0] == WELL
        in_process(
            fleet.state.path, "train", "--name", "m", "--every", "1h", "--set", "wait_timeout_s=0.1"
        )
        wait_until(lambda: fleet.admin.status().past, "the first run")
        with fleet.state.store.writing() as database:
            database.execute("UPDATE schedules SET due = strftime('%s') + 2")
        with pytest.raises(OSError):
            (folder / "filler").write_bytes(bytes(5_000_000))
        wait_until(
            lambda: len(fleet.admin.status().faults) > 1 or fleet.admin.status().past[1:],
            "it to be due",
        )
        assert told(fleet)[0] == UNWELL
        (folder / "filler").unlink()
        wait_until(
            lambda: fleet.admin.status().past[1:] and not fleet.admin.status().faults,
            "the next run",
        )


@pytest.mark.slow
@pytest.mark.programs("unshare", "mount")
def test_a_full_disk_is_a_fault_and_the_schedule_goes_on_once_there_is_room(tmp_path):
    alone = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*alone, "mount", "-t", "tmpfs", "small", tmp_path]).returncode:
        skip_unless_ci("needs a kernel that lets unshare make namespaces")
    line = [*alone, sys.executable, "-m", "tests.fleet.test_damage", tmp_path]
    subprocess.run(line, cwd=ROOT, check=True)


if __name__ == "__main__":
    fill_the_disk(Path(sys.argv[1]))
