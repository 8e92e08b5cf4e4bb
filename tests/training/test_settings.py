import json

import click
import msgspec
import pytest
from click.testing import CliRunner

from edgefed.cli.training_flags import fleet_flags, training_flags
from edgefed_common.errors import InputError
from edgefed_common.settings import Settings, parse_settings
from tests.conftest import ROOT


@click.command()
@fleet_flags
@training_flags
def show(values):
    click.echo(msgspec.json.encode(parse_settings(values)))


def settings_from(*arguments):
    return json.loads(CliRunner().invoke(show, arguments, catch_exceptions=False).stdout)


def test_flags_win_over_set_and_both_over_the_file(tmp_path):
    config = tmp_path / "run.toml"
    config.write_text('\ufeffrounds = 1\nepochs = 1\nbatch-size = 1\ntest_data = "test.csv"\r\n')
    found = settings_from(
        *("--config", config, "--set", "epochs=2", "--set", "rounds=2", "--rounds", "3"),
        *("--round-timeout", ".5", "--devices", "a, b"),
    )
    assert (found["batch_size"], found["epochs"], found["rounds"]) == (1, 2, 3)
    assert found["test_data"] == str(tmp_path / "test.csv")
    assert (found["round_timeout_s"], found["devices"]) == (0.5, ["a", "b"])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"round": 3}, "no setting 'round'; did you mean 'rounds'"),
        ({"rounds": "0"}, "rounds cannot be '0': expected int >= 1"),
        ({"learning_rate": "nan"}, "learning_rate cannot be 'nan'"),
        ({"max_weight_ratio": "inf"}, "max_weight_ratio cannot be 'inf'"),
        ({"prune": "75"}, "prune cannot be '75': expected float < 1"),
        ({"optimizer": "adamw"}, "choose from adam, momentum, sgd"),
    ],
)
def test_a_wrong_setting_is_named_with_the_fix(values, message):
    with pytest.raises(InputError, match=message):
        parse_settings(values)


def test_the_cosine_rate_starts_whole_halves_midway_and_never_reaches_zero():
    settings = Settings(rounds=10, learning_rate=0.4)
    rates = [settings.learning_rate_in(number) for number in (1, 6, 10)]
    assert rates == pytest.approx([0.4, 0.2, 0.009789], abs=1e-6)


def test_every_setting_is_documented():
    page = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in Settings.__struct_fields__ if f"`{name}`" not in page] == []


def test_a_device_that_is_named_twice_is_waited_for_once():
    assert parse_settings({"devices": "a,b,a"}).devices_needed == 2
