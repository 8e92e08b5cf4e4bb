"""The agent of release 0.1.0, as a process, with today's server."""

import json
import subprocess

import pandas as pd
import pytest

from edgefed.local.fleet import LocalFleet
from edgefed.local.sensor_logs import SensorLog

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("released-agent")]

BOTH = ("--min-clients", 2)
FILES = ("summary.json", "model.json")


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
    live = mixed.agent_line("new", "predict", "--name", name, mixed.folder / "old.csv")
    assert subprocess.check_output(live) == subprocess.check_output(ours)
    assert upgrade_advice(mixed.log("server").splitlines(), "live version", name)


def test_it_trains_a_model_whose_statistics_the_new_agent_measures_and_is_named(mixed):
    import keras

    layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dense(7)]
    features = len((mixed.folder / "old.csv").read_text().partition("\n")[0].split(",")) - 1
    keras.Sequential([keras.Input((features,)), *layers]).save(mixed.folder / "normalised.keras")
    flags = ("--min-clients", 2, "--quorum", 2, "--model", mixed.folder / "normalised.keras")
    summary = train(mixed, "normalised", *flags)
    assert summary["clients"]["old"]["accuracy"] > 0.9
    assert [text.partition(":")[0] for text in summary["notices"] if "upgrade" in text] == ["old"]


def variant(fleet, name, data_set, change, *flags):
    """Gives an agent a data set that is its own rows, changed."""
    path = fleet.folder / f"{name}-{data_set}.csv"
    change(pd.read_csv(fleet.folder / f"{name}.csv")).to_csv(path, index=False)
    line = fleet.agent_line(name, "configure", "--dataset", data_set, "--data", path, *flags)
    subprocess.run(line, check=True, capture_output=True)


def marked(rows):
    return rows.assign(sensor_3=rows["sensor_3"].where(rows.index % 20 > 0, -999))


def graded(rows):
    return rows.assign(grade=["L", "H"] * 300)[["grade", *rows]]


def upgrade_advice(texts, *words):
    return [text for text in texts if all(word in text for word in ("old", "upgrade", *words))]


@pytest.mark.parametrize(
    ("change", "flags", "named"),
    [(marked, (), "'sensor_3'"), (graded, ("--categorical", "grade"), "'grade'")],
)
def test_it_is_left_out_by_name_if_it_would_misread_its_rows(mixed, change, flags, named):
    name = change.__name__
    variant(mixed, "old", name, change)
    variant(mixed, "new", name, change, *flags)
    summary = train(mixed, name, "--dataset", name, "--name", name, *BOTH)
    assert [*summary["clients"]] == ["new"] and summary["clients"]["new"]["accuracy"] > 0.9
    assert upgrade_advice([summary["left_out"]["old"]], named)


def test_with_clean_rows_it_trains_but_keeps_no_model_with_markers(mixed):
    variant(mixed, "old", "half", lambda rows: rows)
    variant(mixed, "new", "half", marked)
    kept = {name: mixed.folder / "agents" / name / "model.json" for name in ("old", "new")}
    kept["old"].unlink(missing_ok=True)
    summary = train(mixed, "half", "--dataset", "half", *BOTH)
    assert summary["clients"]["old"]["accuracy"] > 0.9
    assert upgrade_advice(summary["warnings"], "predict") and not kept["old"].exists()

    # Were it put back to the release, the other would not pass over its model's markers.
    line = [*mixed.old, *mixed.agent_line("new", "predict", mixed.folder / "new.csv")]
    refused = subprocess.run(line, capture_output=True, text=True)
    assert (refused.stdout, "upgrade" in refused.stderr) == ("", True)


def test_alone_it_trains_as_before_but_does_not_score_a_live_model_with_markers(mixed):
    for name in ("old", "new"):
        variant(mixed, name, "alone", marked)
    flags = ("--dataset", "alone", "--name", "alone")
    train(mixed, "live", *flags, "--devices", "new")
    test_data = ("--test-data", mixed.folder / "new-alone.csv")
    done = mixed.run(
        "train", *flags, *test_data, "--devices", "old", "--out", mixed.folder / "alone"
    )
    summary, schema = (json.loads((mixed.folder / "alone" / f).read_text()) for f in FILES)
    assert ([*summary["clients"]], schema["format"], schema["markers"]) == (["old"], 1, [])
    assert upgrade_advice((done.stdout + done.stderr).splitlines(), "live model", "-999")
