"""Backups and restores of a state folder, with no daemon."""

import json
import shutil
import zipfile

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edgefed.cli.esp32 import esp32
from edgefed_common.errors import EdgefedError, InputError
from edgefed_server import backup
from edgefed_server.config import ServerConfig
from edgefed_server.fleet import enrolment
from edgefed_server.state import ServerState
from tests.fleet.stocked import charge, enrol
from tests.fleet.test_commands import in_process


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
    assert "change-key" in in_process(tmp_path / "new", "restore", file).stderr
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


def test_a_restore_keeps_secrets_that_were_changed_since_even_if_the_certificate_is_lost(
    state, file
):
    stolen = enrol(state, "stolen")
    in_process(state.path, "backup", file)
    enrolment.revoke(state.store, "stolen")
    (state.path / "admin-secret").write_text("a new random line\n")
    (state.path / "server.toml").write_bytes(replace(state.config, read_token="new").to_toml())
    state.tls_path.unlink()

    in_process(state.path, "restore", file)
    restored = ServerState.open(state.path)
    assert (restored.admin_secret(), restored.config.read_token) == ("a new random line", "new")
    with pytest.raises(enrolment.NotAdmittedError):
        enrolment.admit(restored.store, stolen)


def test_the_first_backup_of_a_new_server_does_not_destroy_that_of_the_lost_one(
    state, file, tmp_path
):
    in_process(state.path, "backup", file)
    only_copy = file.read_bytes()
    other = ServerState.create(tmp_path / "other", ServerConfig())
    for _ in range(2):
        in_process(other.path, "backup", file)
    (kept,) = set(tmp_path.glob("*.zip")) - {file}
    assert kept.read_bytes() == only_copy


def test_a_backup_with_a_damaged_ledger_is_restored_only_where_there_is_no_server(
    state, file, tmp_path
):
    in_process(state.path, "backup", file)
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in (members | {"ledger.sqlite": b""}).items():
            archive.writestr(name, content)
    with pytest.raises(InputError, match=r"ledger\.sqlite"):
        in_process(state.path, "restore", file)
    in_process(tmp_path / "new", "restore", file)
    assert identity(ServerState.open(tmp_path / "new")) == identity(state)
    with pytest.raises(EdgefedError, match=r"ledger\.sqlite"):
        in_process(tmp_path / "new", "devices")


def test_a_second_change_of_key_waits_until_boards_have_been_given_the_new_spare(state, tmp_path):
    def change(*flags):
        spare = state.public_keys()[1]
        assert in_process(state.path, "change-key", "--yes", *flags).exit_code == 0
        return state.public_keys()[0] == spare

    assert [change(), change(), change("--again"), change()] == [True, False, True, False]
    flags = f"--name pets --wifi-ssid shed --wifi-password 12345678 --out {tmp_path}/board.bin"
    line = ["provision", *flags.split(), "--state-dir", str(state.path)]
    assert CliRunner().invoke(esp32, line, catch_exceptions=False).exit_code == 0
    assert change()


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
    with pytest.raises(InputError, match="upgrade"):
        in_process(state.path, "restore", file)


def test_backup_never_overwrites_some_other_file(state, file):
    file.write_text("the only copy of the data")
    for command in ("backup", "restore"):
        with pytest.raises(InputError, match=file.name):
            in_process(state.path, command, file)
    assert file.read_text() == "the only copy of the data"


def test_the_spare_key_can_be_kept_elsewhere_until_it_is_needed(state, file, tmp_path):
    live, spare = state.public_keys()
    (state.path / "spare-key.pem").rename(tmp_path / "safe")
    in_process(state.path, "backup", file)
    with pytest.raises(InputError, match=r"spare-key\.pem"):
        in_process(state.path, "change-key", "--yes")
    (tmp_path / "safe").rename(state.path / "spare-key.pem")
    in_process(state.path, "change-key", "--yes")
    assert state.public_keys()[0] == spare
    assert state.public_keys()[1] not in (live, spare)
