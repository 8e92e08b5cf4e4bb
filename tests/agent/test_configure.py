import json
import os
import subprocess
import sys

import pytest

from edgefed_agent import config, home
from edgefed_agent.data_sets import DataSets
from edgefed_agent.doctor import examine
from edgefed_agent.enrolment import join_fleet, parse_address
from edgefed_agent.state import AgentState
from edgefed_agent.trial import Outcome
from edgefed_common.data import DataOptions
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.link.token import Token
from tests.agent.samples import fingerprint, write_readings
from tests.conftest import skip_unless_ci


def rows(data):
    return data.survey().training_rows + data.survey().held_out_rows


def test_showing_the_settings_writes_nothing_and_hides_the_credential(agent, state, readings):
    before = fingerprint(state.folder)
    text, as_json = agent("configure").stdout, agent("configure", "--json").stdout
    assert f"data: {readings} (label mode" in text
    assert json.loads(as_json)["device"] == "pi-1"
    assert "the-credential" not in text + as_json
    assert fingerprint(state.folder) == before


def test_lists_are_shown_as_they_are_typed(agent):
    assert "missing -999" in agent("configure", "--missing", "-999").stdout


def test_requiring_secure_sums_without_their_package_is_told(agent, state, monkeypatch, caplog):
    monkeypatch.setattr(config, "find_spec", lambda name: None)
    said = agent("configure", "--require-secure-aggregation").stderr + caplog.text
    assert "pip install cryptography" in said and state.joined().config.require_secure_aggregation
    failed = (found for found in examine(state, Outcome(True, "")) if found.status == "failed")
    assert "pip install cryptography" in next(failed).text


def test_only_what_is_given_changes(agent, state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_readings(tmp_path / "new.csv")
    agent("configure", "--threads", 3, "--drop", "hum", "--address", "hub.lan")
    agent("configure", "--data", "new.csv", "--max-temperature", 70)
    member, stored = state.joined().membership, state.joined().config
    assert (member.address, member.credential) == ("hub.lan:8443", "the-credential")
    assert (stored.threads, stored.max_temperature_c, stored.min_rows) == (3, 70, 10)
    assert stored.data.path == str(tmp_path / "new.csv")
    assert stored.data.options == DataOptions(label="mode", drop=("hum",))
    agent("configure", "--reset-data-flags")
    assert state.joined().config.data.options == DataOptions()


def test_a_label_from_names_and_a_label_column_replace_each_other(agent, state):
    agent("configure", "--label-from", "file", "--encoding", "cp1251")
    assert state.joined().config.data.options == DataOptions(label_from="file", encoding="cp1251")
    agent("configure", "--label", "mode")
    assert state.joined().config.data.options == DataOptions(label="mode", encoding="cp1251")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data", "nowhere.csv"], "no file"),
        (["--label", "mdoe"], "did you mean 'mode'"),
        (["--address", "https://hub:8443"], "is no address"),
        (["--dataset", "night"], "give its --data"),
        (["--dataset", "../x", "--data", "x.csv"], "cannot be named"),
        (["--remove-dataset", "night"], "no data set 'night'"),
        (["--power", "lots"], "--power cannot be"),
    ],
)
def test_a_wrong_change_is_refused_whole(agent, state, flags, cause):
    before = state.joined_file.read_bytes()
    with pytest.raises(InputError, match=cause):
        agent("configure", "--threads", 2, *flags)
    assert state.joined_file.read_bytes() == before


def test_the_keras_engine_is_refused_without_tensorflow(agent, monkeypatch):
    monkeypatch.setattr(config, "find_spec", lambda name: None)
    for command in ("configure", "run", "bench"):
        with pytest.raises(InputError, match="needs TensorFlow"):
            agent(command, "--engine", "keras")


@pytest.mark.parametrize(
    ("text", "expected"),
    [("hub", ("hub", 1)), ("10.0.0.2:9000", ("10.0.0.2", 9000)), ("[fd00::2]:7", ("fd00::2", 7))],
)
def test_an_address_may_leave_out_its_port(text, expected):
    assert parse_address(text, 1) == expected


@pytest.mark.parametrize("text", ["", ":80", "hub:0", "hub:70000", "a b", "a..b", "fd00::2", "h/x"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(InputError, match="give HOST"):
        parse_address(text, 1)


def test_a_running_agent_sees_named_data_sets_from_the_next_training_session(
    agent, state, tmp_path
):
    data_sets = DataSets(state)
    assert rows(data_sets.open("first", None)) == 300
    agent("configure", "--dataset", "night", "--data", write_readings(tmp_path / "n.csv", 50))
    agent("configure", "--data", write_readings(tmp_path / "d.csv", 80))
    assert rows(data_sets.open("first", None)) == 300
    assert rows(data_sets.open("second", None)) == 80
    assert rows(data_sets.open("third", "night")) == 50
    with pytest.raises(EdgefedError, match="no data set 'nihgt'; did you mean 'night'"):
        data_sets.open("fourth", "nihgt")
    agent("configure", "--remove-dataset", "night")
    with pytest.raises(EdgefedError, match="add it with"):
        data_sets.open("fifth", "night")


@pytest.mark.parametrize("path", ["logs", "logs/day-*.csv"])
def test_a_folder_or_glob_takes_in_new_files_up_to_max_rows(agent, state, tmp_path, path):
    write_readings(tmp_path / "logs/day-1.csv", 60)
    agent("configure", "--data", tmp_path / path, "--max-rows", 100)
    assert rows(DataSets(state).open("first", None)) == 60
    write_readings(tmp_path / "logs/day-2.csv", 70)
    assert rows(DataSets(state).open("second", None)) == 100


def test_a_newer_state_is_neither_read_nor_replaced(agent, state, readings):
    state.joined_file.write_text('{"version": 2, "something": "else"}')
    token = Token("127.0.0.1", 1, bytes(32), bytes(16)).text()
    with pytest.raises(EdgefedError, match=r"format 2.*upgrade"):
        agent("run")
    with pytest.raises(EdgefedError, match=r"format 2.*upgrade"):
        join_fleet(state, token, None, str(readings), DataOptions(), {})


@pytest.mark.parametrize("content", [b"", b"\0" * 99, b'{"version": 1}', b"\xff\xfe{"])
def test_a_damaged_state_names_its_file_and_the_fix(agent, state, content):
    state.joined_file.write_bytes(content)
    with pytest.raises(EdgefedError, match=r"agent.json is damaged.*join anew"):
        agent("run")


def test_commands_say_what_must_come_first(agent, state, readings):
    with pytest.raises(InputError, match="no model yet"):
        agent("predict", readings)
    state.joined_file.unlink()
    for command in (["run"], ["configure"], ["predict", readings]):
        with pytest.raises(InputError, match="has not joined"):
            agent(*command)


def test_the_services_folder_is_the_default_once_it_exists(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(home, "SERVICE_FOLDER", tmp_path / "service")
    assert home.state_folder(None) == tmp_path / "edgefed/agent"
    AgentState(tmp_path / "service").create()
    assert home.state_folder(None) == tmp_path / "service"


def test_root_acts_as_the_owner_of_the_state(state):
    if os.geteuid():
        skip_unless_ci("needs root")
    os.chown(state.folder, 54321, 54322)
    script = (
        "import os, pathlib, sys; from edgefed_agent.home import become_owner;"
        "become_owner(pathlib.Path(sys.argv[1]));"
        "print(os.getresuid(), os.getgid(), os.getgroups())"
    )
    seen = subprocess.check_output([sys.executable, "-c", script, state.folder], text=True)
    assert seen == "(54321, 54321, 54321) 54322 []\n"
