"""The state folder, its settings and its store, with no daemon running."""

import json
import sqlite3

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed.cli.server.times import Duration, span
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.link.token import parse_token
from edgefed_server.config import ServerConfig
from edgefed_server.daemon.client import NotRunningError
from edgefed_server.state import ServerState
from edgefed_server.store import Store
from tests.fleet.test_commands import in_process


def test_init_explains_the_lan_and_never_replaces_a_server(tmp_path):
    assert 'host = "0.0.0.0"' in in_process(tmp_path, "init").stderr
    fingerprint = ServerState.open(tmp_path).fingerprint()
    with pytest.raises(InputError, match="--state-dir"):
        in_process(tmp_path, "init")
    assert ServerState.open(tmp_path).fingerprint() == fingerprint


def test_a_token_holds_the_advertised_address_and_not_the_bound_one(tmp_path):
    in_process(
        tmp_path, "init", "--host", "0.0.0.0", "--advertise", "hub.example", "--fleet-port", 9443
    )
    token = parse_token(in_process(tmp_path, "invite", "pi").stdout)
    assert (token.host, token.port) == ("hub.example", 9443)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--advertise", "https://hub.example:8443"], "advertise"),
        (["--advertise", "0.0.0.0"], "0.0.0.0"),
        (["--model-port", "8443"], "ports"),
        (["--mqtt", "http://broker.example"], "mqtt://"),
        (["--read-token", "two words"], "read_token"),
    ],
)
def test_init_refuses_settings_that_could_not_work_and_makes_nothing(tmp_path, flags, message):
    with pytest.raises(InputError, match=message):
        in_process(tmp_path / "server", "init", *flags)
    assert not (tmp_path / "server").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("advertize = 'x'", "'advertise'"),
        ("fleet_port = 70000", "fleet_port"),
        ("format = 2", "upgrade"),
        ("host = 0.0.0.0", "TOML"),
    ],
)
def test_a_mistake_in_server_toml_is_named(tmp_path, line, message):
    (tmp_path / "server.toml").write_text(line)
    with pytest.raises(InputError, match=message):
        ServerState.open(tmp_path)


def test_server_toml_reads_back_after_an_edit_on_windows(tmp_path):
    config = ServerConfig(advertise="fd00::1", mqtt='mqtt://user:pa"ss@broker.example', keep_runs=3)
    ServerState.create(tmp_path, config)
    text = (tmp_path / "server.toml").read_text()
    (tmp_path / "server.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert ServerState.open(tmp_path).config == config


def test_without_a_daemon_listings_work_and_status_fails(tmp_path):
    with pytest.raises(InputError, match="server init"):
        in_process(tmp_path, "status")
    in_process(tmp_path, "init")
    assert json.loads(in_process(tmp_path, "devices", "--json").stdout)["devices"] == []
    assert "--every" in in_process(tmp_path, "schedules").stdout
    with pytest.raises(NotRunningError, match="edgefed server run"):
        in_process(tmp_path, "status")


FIRST = ["CREATE TABLE t (a)", "INSERT INTO t VALUES (1)"]


def test_a_store_is_migrated_with_its_rows_and_an_older_edgefed_refuses_it(tmp_path):
    Store.create(tmp_path / "db", [FIRST])
    store = Store(tmp_path / "db", [FIRST, ["ALTER TABLE t ADD COLUMN b DEFAULT 2"]])
    with store.reading() as database:
        assert [tuple(row) for row in database.execute("SELECT * FROM t")] == [(1, 2)]
    with pytest.raises(InputError, match="upgrade"):
        Store(tmp_path / "db", [FIRST])


def test_a_migration_that_fails_changes_nothing(tmp_path):
    Store.create(tmp_path / "db", [FIRST])
    with pytest.raises((EdgefedError, sqlite3.Error)):
        Store(tmp_path / "db", [FIRST, ["DELETE FROM t", "NOT SQL"]])
    with Store(tmp_path / "db", [FIRST]).reading() as database:
        assert len(database.execute("SELECT * FROM t").fetchall()) == 1


def test_a_damaged_store_is_named(tmp_path):
    (tmp_path / "db").write_bytes(b"\xff" * 4096)
    with pytest.raises(EdgefedError, match="restore a backup"):
        Store(tmp_path / "db")


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("24h", 86400), ("90m", 5400), ("1d12h", 129600), ("1.5 Hours", 5400), ("30 min", 1800)],
)
def test_a_duration_is_read_as_people_write_it(text, seconds):
    assert Duration().convert(text, None, None) == seconds


@pytest.mark.parametrize("text", ["24", "0s", "-1h", "1 month", "daily", "400d", "1ms"])
def test_a_duration_that_is_unclear_or_out_of_range_is_a_usage_error(tmp_path, text):
    assert in_process(tmp_path, "train", "--every", text, "--name", "m").exit_code == 2


@given(st.integers(1, 366 * 86400))
@settings(derandomize=True)
def test_a_duration_that_is_shown_can_be_typed_back(seconds):
    assert Duration().convert(span(seconds), None, None) == pytest.approx(seconds, rel=1 / 24)
