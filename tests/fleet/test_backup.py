"""Backups and restores of a state folder, with no daemon."""

import json
import shutil
import zipfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from edgefed_common.errors import EdgefedError, InputError
from edgefed_server import backup
from edgefed_server.config import ServerConfig
from edgefed_server.fleet import enrolment
from edgefed_server.privacy.ledger import Ledger
from edgefed_server.state import ServerState
from tests.fleet.test_commands import in_process


def enrol(state, name):
    return enrolment.redeem(state.store, enrolment.invite(state, name, 600).secret.hex()).credential


def charge(state):
    with closing(Ledger(state.ledger_path)) as ledger:
        ledger.charge("session", ["pi"], 1.0)
        return ledger.releases("session")["pi"]


def identity(state):
    return state.config, state.fingerprint(), state.admin_secret(), state.public_keys()


@pytest.fixture
def state(tmp_path):
    return ServerState.create(tmp_path / "server", ServerConfig(advertise="hub.example"))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "backup.zip"


def test_a_backup_is_private_and_rebuilds_the_same_server_elsewhere(state, file, tmp_path):
    credential = enrol(state, "pi")
    charge(state)
    in_process(state.path, "backup", file)
    assert "revoke again" in in_process(tmp_path / "new", "restore", file).stderr
    restored = ServerState.open(tmp_path / "new")
    assert identity(restored) == identity(state)
    assert enrolment.admit(restored.store, credential) == "pi"
    assert charge(restored) == 2
    for path in (file, restored.path, *restored.path.glob("*.pem")):
        assert not path.stat().st_mode & 0o077


def test_a_restore_undoes_no_charge_revocation_spent_token_or_change_of_key(state, file):
    stolen, token = enrol(state, "stolen"), enrolment.invite(state, "later", 600).secret.hex()
    in_process(state.path, "backup", file)
    later = enrolment.redeem(state.store, token).credential
    enrolment.revoke(state.store, "stolen")
    charge(state)
    spare = state.public_keys()[1]
    state.change_signing_key()

    in_process(state.path, "restore", file)
    assert charge(state) == 2
    assert state.public_keys()[0] == spare
    assert enrolment.admit(state.store, later) == "later"
    with pytest.raises(enrolment.NotAdmittedError, match="revoked"):
        enrolment.admit(state.store, stolen)
    with pytest.raises(enrolment.NotAdmittedError):
        enrolment.redeem(state.store, token)


def test_restoring_over_another_server_keeps_that_one_aside(state, file, tmp_path):
    in_process(state.path, "backup", file)
    other = ServerState.create(tmp_path / "other", ServerConfig())
    stranger, before = enrol(other, "stranger"), identity(other)
    in_process(other.path, "restore", file)
    assert identity(ServerState.open(other.path)) == identity(state)
    with pytest.raises(enrolment.NotAdmittedError):
        enrolment.admit(other.store, stranger)
    (aside,) = other.path.glob("replaced-*")
    assert identity(ServerState.open(aside)) == before


def test_a_damaged_folder_is_not_backed_up_over_the_good_backup_and_is_mended_by_it(state, file):
    credential, before = enrol(state, "pi"), identity(state)
    in_process(state.path, "backup", file)
    for name in ("server.sqlite", "ledger.sqlite", "signing-key.pem"):
        (state.path / name).write_bytes(b"\xff" * 4096)
    with pytest.raises(EdgefedError, match="damaged"):
        in_process(state.path, "backup", file)
    in_process(state.path, "restore", file)
    assert identity(state) == before
    assert enrolment.admit(state.store, credential) == "pi"


def test_a_restore_cut_off_at_any_rename_is_finished_by_the_next_start(
    state, file, tmp_path, monkeypatch
):
    credential, rename = enrol(state, "pi"), Path.rename
    in_process(state.path, "backup", file)
    for cut in range(100):
        folder, renames = tmp_path / f"cut-{cut}", iter(range(cut))
        ServerState.create(folder, ServerConfig())
        backup.unpack(file, folder)

        def failing(path, target, renames=renames):
            next(renames)
            return rename(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", failing)
            try:
                backup.finish_restore(folder)
                break
            except StopIteration:
                pass
        backup.finish_restore(folder)
        assert identity(ServerState.open(folder)) == identity(state)
        assert enrolment.admit(ServerState.open(folder).store, credential) == "pi"
    assert 10 < cut < 99


@given(st.data())
@settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
def test_a_backup_that_is_cut_or_altered_is_refused_or_restores_the_same(
    state, file, tmp_path, data
):
    if not file.exists():
        backup.write_backup(state, file)
    content, target = bytearray(file.read_bytes()), tmp_path / "new"
    at = int(data.draw(st.floats(0, 1, exclude_max=True)) * len(content))
    content[at] ^= data.draw(st.integers(1, 255))
    (tmp_path / "damaged.zip").write_bytes(content[:at] if data.draw(st.booleans()) else content)
    shutil.rmtree(target, ignore_errors=True)
    try:
        in_process(target, "restore", tmp_path / "damaged.zip")
    except InputError:
        assert not list(target.glob("*"))
    else:
        assert identity(ServerState.open(target)) == identity(state)


def test_a_backup_writes_nothing_outside_the_state_folder(state, file, tmp_path):
    backup.write_backup(state, file)
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members |= dict.fromkeys(["models/../../../escaped", "../escaped", f"{tmp_path}/escaped"], "x")
    members["backup.json"] = json.dumps(json.loads(members["backup.json"]) | {"files": [*members]})
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    in_process(tmp_path / "new", "restore", file)
    assert not list(tmp_path.rglob("escaped"))


def test_a_backup_from_a_newer_edgefed_is_refused(state, file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("backup.json", '{"format": 2}')
    with pytest.raises(InputError, match="newer edgefed"):
        in_process(state.path, "restore", file)


def test_backup_never_overwrites_some_other_file(state, file):
    file.write_text("the only copy of the data")
    for command in ("backup", "restore"):
        with pytest.raises(InputError, match="not an edgefed backup"):
            in_process(state.path, command, file)
    assert file.read_text() == "the only copy of the data"


def test_the_spare_key_can_be_kept_elsewhere_until_it_is_needed(state, file, tmp_path):
    live, spare = state.public_keys()
    (state.path / "spare-key.pem").rename(tmp_path / "safe")
    in_process(state.path, "backup", file)
    with pytest.raises(InputError, match=r"put spare-key\.pem back"):
        in_process(state.path, "change-key", "--yes")
    (tmp_path / "safe").rename(state.path / "spare-key.pem")
    in_process(state.path, "change-key", "--yes")
    assert state.public_keys()[0] == spare
    assert state.public_keys()[1] not in (live, spare)
