"""Markers and categories, from a file through training to `predict`."""

import csv
import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import edgefed
from edgefed.cli.data import data
from edgefed.cli.predict import predict
from edgefed.cli.simulate import simulate
from edgefed_common.data import DataOptions
from edgefed_common.data.read import table_from_frame
from edgefed_common.errors import InputError
from tests.training.harness import Harness, only

pytestmark = pytest.mark.slow

QUICK = {"clients": 2, "rounds": 6, "model": "mlp", "progress": False}
PRIVATE = {"dp_noise": 0.01, "dp_clip": 1.0}


def plant(rows=900, seed=0, grades=("L", "M", "H"), marker=-9999):
    """Both columns are needed: a high grade fails, and otherwise the temperature decides."""
    random = np.random.default_rng(seed)
    grade, hot = random.choice(grades, rows), random.random(rows) < 0.5
    heat = random.normal(20 + 4 * hot, 0.5, (2, rows)).round(2)
    if marker:
        heat[0, random.random(rows) < 0.05] = marker
    label = np.where(grade == "H", "fail", np.where(hot, "hot", "ok"))
    return pd.DataFrame({"inlet": heat[0], "grade": grade, "outlet": heat[1], "label": label})


def saved(frame, path):
    frame.to_csv(path, index=False)
    return path


def invoke(command, *words):
    result = CliRunner().invoke(command, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def schema_of(run):
    return json.loads((run.path / "model.json").read_text())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plant")
    flags = ("--clients", 2, "--rounds", 6, "--model", "mlp", "--categorical", "grade")
    invoke(simulate, "--data", saved(plant(), folder / "all.csv"), *flags, "--out", folder / "run")
    return edgefed.load_run(folder / "run")


def test_the_run_learns_from_both_and_stores_them(run):
    assert min(run.summary["test_accuracy"].values()) > 0.98
    assert any("-9999" in text and "'inlet'" in text for text in run.summary["notices"])
    schema = schema_of(run)
    assert (schema["format"], run.summary["format"]) == (2, 1)
    assert (schema["markers"], schema["categories"][1]) == ([[-9999], [], []], ["H", "L", "M"])
    assert run.features == ["inlet", "grade", "outlet"]


def test_inspect_names_both_and_split_keeps_them(tmp_path):
    path, flags = saved(plant(marker=-7), tmp_path / "a.csv"), ("--categorical", "grade")
    facts = json.loads(invoke(data, "inspect", path, *flags, "--missing", -7, "--json").stdout)
    assert (facts["markers"]["inlet"], facts["categories"]) == ([-7], {"grade": ["H", "L", "M"]})
    invoke(data, "split", path, *flags, "--missing", -7, "--clients", 1, "--out", tmp_path)
    part = pd.read_csv(tmp_path / "client-0.csv")
    pd.testing.assert_frame_equal(part, plant(marker=-7).replace(-7, np.nan))


def test_predict_has_the_runs_markers_whatever_the_file_looks_like(run, tmp_path, caplog):
    def answer(row, *flags):
        (tmp_path / "row.csv").write_text(f"inlet,grade,outlet\n{row}\n")
        [line] = csv.DictReader(
            invoke(predict, run.path, tmp_path / "row.csv", *flags).stdout.split()
        )
        return line["prediction"], float(line["confidence"])

    gap = answer(",L,24")
    assert gap[0] == "hot" and answer("-9999, l ,24") == gap and "-9999" in caplog.text
    assert answer("-999,L,24") != gap == answer("-999,L,24", "--missing", -999)
    assert answer("-9999,L,24", "--missing", "none") != gap
    assert answer("24,L,-9999") != answer("24,L,"), "it is a marker of the other column only"
    assert answer("24,XL,24") == answer("24,,24") and "'XL'" in caplog.text
    assert run.probabilities([[-9999, "L", 24]]).max() == pytest.approx(gap[1], abs=1e-4)


def test_a_continued_run_keeps_its_categories_and_gains_a_marker(run, tmp_path):
    later = plant(seed=1, grades=("M", "H", "XL"), marker=65535)
    settings = QUICK | {"model": run.path / "model.keras", "rounds": 1}
    again = edgefed.simulate(later, categorical="grade", out=tmp_path / "run", **settings)
    before, after = schema_of(run), schema_of(again)
    for old, new in zip(before.pop("ranges"), after.pop("ranges"), strict=True):
        assert new[0] <= old[0] and old[1] <= new[1] < old[1] + 1, "widened, but not by a marker"
    assert after == before | {"markers": [[-9999, 65535], [], []]}


def test_public_data_alone_gives_them_and_devices_with_others_are_named(tmp_path):
    public = saved(plant(300, 1, ("L", "H"), marker=-999), tmp_path / "public.csv")
    run = edgefed.simulate(
        plant(), categorical=["grade"], public_data=public, out=tmp_path / "run", **QUICK, **PRIVATE
    )
    assert (schema_of(run)["markers"][0], schema_of(run)["categories"][1]) == ([-999], ["H", "L"])
    for words in (("client-0", "-9999", "--missing"), ("client-0", "'grade'")):
        assert any(all(word in text for word in words) for text in run.summary["warnings"])


def test_the_servers_test_file_needs_no_flag_and_adds_its_markers(tmp_path):
    options = DataOptions(categorical=("grade",))
    test = saved(plant(300, 1, marker=-999), tmp_path / "test.csv")
    harness = Harness(table_from_frame(plant(marker=None), options), tmp_path / "run", clients=2)
    summary = harness.run(model="mlp", rounds=6, test_data=str(test))
    assert summary.test_accuracy["int8"] > 0.98
    assert harness.folder.schema().markers == ((-999,), (), ())


def test_a_device_whose_sensor_is_dead_trains_with_the_others(tmp_path):
    options = DataOptions(categorical=("grade",))
    dead = table_from_frame(plant(200).assign(inlet=-127), options)
    harness = Harness(table_from_frame(plant(marker=None), options), tmp_path)
    harness.spoil = only("client-2", lambda table: dead)
    summary = harness.run(model="mlp", rounds=6)
    assert summary.clients["client-2"].accuracy > 0.9 and harness.told("client-2", "'inlet'")


def test_a_users_model_takes_an_input_for_each_category(tmp_path):
    import keras

    keras.utils.set_random_seed(0)
    frame = plant(marker=None)
    hot = pd.get_dummies(frame["grade"]).to_numpy(np.float32)
    raw = np.column_stack([frame["inlet"], hot, frame["outlet"]])
    scaling = keras.layers.Normalization()
    scaling.adapt(raw)
    model = keras.Sequential([keras.Input((5,)), scaling, keras.layers.Dense(3, "softmax")])
    settings = QUICK | {"model": model, "rounds": 1, "learning_rate": 1e-12}
    run = edgefed.simulate(frame, categorical="grade", out=tmp_path / "run", **settings)
    np.testing.assert_allclose(run.probabilities(frame), model(raw), atol=1e-4)
    with pytest.raises(InputError, match=r"\(4,\).*'grade'"):
        edgefed.simulate(frame, categorical="grade", drop="inlet", out=tmp_path / "b", **settings)
