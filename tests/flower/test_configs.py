"""The run config and the node config, as people write them."""

import subprocess
import sys
import tomllib

import pytest
from flwr.app import Context, RecordDict

from edgefed.flower.client_app import device_of
from edgefed.flower.server_app import read_run_config
from edgefed_common.data import DataOptions
from edgefed_common.errors import InputError
from edgefed_common.settings import Settings
from tests.conftest import ROOT
from tests.flower.agreement import write_rows

APP = ROOT / "tools" / "flower_app"
DEFAULTS = tomllib.loads((APP / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]


def node(**config):
    return device_of(Context(1, 1, config, RecordDict(), {}))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEFED_CACHE", str(tmp_path / "cache"))


def test_the_app_lists_every_setting_and_ships_no_other_file():
    listed = {key.replace("-", "_") for key in DEFAULTS}
    assert set(Settings.__struct_fields__) - listed == {"dataset"}
    assert [path.name for path in APP.iterdir()] == ["pyproject.toml"]


def test_an_untouched_run_config_gives_the_default_settings(tmp_path):
    settings, options, folder = read_run_config(DEFAULTS | {"out": str(tmp_path)})
    assert (settings, options, folder.path) == (Settings(), DataOptions(), tmp_path)


def test_the_run_config_takes_numbers_text_and_zero(tmp_path):
    given = {"rounds": 7, "prune": "0.5", "early-stop-window": 0, "devices": "a,b", "drop": "x, y"}
    settings, options, _ = read_run_config(DEFAULTS | given | {"out": str(tmp_path)})
    assert settings == Settings(rounds=7, prune=0.5, early_stop_window=0, devices=("a", "b"))
    assert options.drop == ("x", "y")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"out": ""}, "run config is wrong: .* missing required field `out`"),
        ({"out": "runs/a"}, "absolute path"),
        ({"test-data": "test.csv"}, "test-data is 'test.csv'; give an absolute path"),
        ({"rounds": 0}, "rounds cannot be 0"),
        ({"model": "bean-cn"}, "did you mean 'bean-cnn'"),
    ],
)
def test_a_wrong_run_config_names_its_fault(tmp_path, given, message):
    with pytest.raises(InputError, match=message):
        read_run_config(DEFAULTS | {"out": str(tmp_path)} | given)


def test_an_earlier_run_is_replaced_only_when_asked(tmp_path):
    (tmp_path / "summary.json").write_text("{}")
    with pytest.raises(InputError, match="not empty"):
        read_run_config(DEFAULTS | {"out": str(tmp_path)})
    assert read_run_config(DEFAULTS | {"out": str(tmp_path), "overwrite": True})[2].path == tmp_path


def test_a_node_keeps_one_training_sessions_rows_from_message_to_message(tmp_path):
    data = write_rows(tmp_path / "rows.csv")
    config = {"data": str(data), "drop": "a,b", "min-rows": 5, "partition-id": 0}

    def rows(session):
        survey = node(**config).open_data(session, None, "classification").survey()
        assert survey.features == ("c", "d", "e", "f")
        return survey.training_rows + survey.held_out_rows

    assert (rows("first"), node(**config).min_rows) == (600, 5)
    data.write_text(data.read_text() + "1,1,1,1,1,1,ash\n")
    assert (rows("first"), rows("second")) == (600, 601)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({}, "node config is wrong: .* missing required field `data`"),
        ({"data": "rows.csv"}, "absolute path"),
        ({"data": "/rows.csv", "engine": "torch"}, "engine"),
        ({"data": "/rows.csv", "threads": 0}, "threads"),
    ],
)
def test_a_wrong_node_config_names_its_fault(config, message):
    with pytest.raises(InputError, match=message):
        node(**config)


def test_the_client_app_needs_nothing_of_the_server_extra():
    code = "import sys, edgefed.flower.client_app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"edgefed_server", "edgefed_models", "tensorflow", "ray"} & set(loaded)
