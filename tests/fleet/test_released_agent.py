"""The agent of release 0.1.0, as a process, with today's server."""

import json
import subprocess

import pytest

from edgefed.local.fleet import LocalFleet
from edgefed.local.sensor_logs import SensorLog

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("released-agent")]


class MixedFleet(LocalFleet):
    """Agents whose names start with `old` run the released source."""

    def __init__(self, folder, source):
        super().__init__(folder)
        self.old = ["env", f"PYTHONPATH={source}/agent:{source}/common"]

    def agent_line(self, name, *arguments):
        return [*self.old * name.startswith("old"), *super().agent_line(name, *arguments)]


@pytest.fixture(scope="module")
def mixed(released_source, tmp_path_factory):
    with MixedFleet(tmp_path_factory.mktemp("mixed"), released_source) as fleet:
        names = enumerate(("old", "new"))
        fleet.add_agents({n: SensorLog(fleet.folder / f"{n}.csv", i, 600).path for i, n in names})
        yield fleet


def train(fleet, run, *flags):
    done = fleet.run("train", "--rounds", 5, "--out", fleet.folder / run, *flags)
    assert done.returncode == 0, done.stderr
    return json.loads((fleet.folder / run / "summary.json").read_text())


@pytest.mark.parametrize(
    "flags",
    [("--devices", "old"), ("--min-clients", 2, "--quorum", 2, "--prune", 0.5, "--clusters", 8)],
    ids=["alone", "beside a new one"],
)
def test_it_trains_passes_the_gate_and_predicts_with_the_result(mixed, flags):
    name = f"model-{len(flags)}"
    summary = train(mixed, name, "--name", name, *flags)
    assert summary["clients"]["old"]["accuracy"] > 0.9 and not summary["left_out"]
    assert name in {model["name"] for model in json.loads(mixed.run("models", "--json").stdout)}
    line = mixed.agent_line("old", "predict", mixed.folder / "old.csv")
    ours = [*mixed.command_line()[:4], "predict", mixed.folder / name, mixed.folder / "old.csv"]
    assert subprocess.check_output(line) == subprocess.check_output(ours)


def test_it_trains_a_model_whose_statistics_the_new_agent_measures_and_is_named(mixed):
    import keras

    layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dense(7)]
    features = len((mixed.folder / "old.csv").read_text().partition("\n")[0].split(",")) - 1
    keras.Sequential([keras.Input((features,)), *layers]).save(mixed.folder / "normalised.keras")
    flags = ("--min-clients", 2, "--quorum", 2, "--model", mixed.folder / "normalised.keras")
    summary = train(mixed, "normalised", *flags)
    assert summary["clients"]["old"]["accuracy"] > 0.9
    assert [text.partition(":")[0] for text in summary["notices"] if "upgrade" in text] == ["old"]
