import numpy as np
import pandas as pd
import pytest

import edgefed
from tests.training.conftest import blobs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def frame():
    x, y = blobs()
    return pd.DataFrame(x, columns=list("abcdef")).assign(site=np.arange(600) // 200, tree=y)


@pytest.fixture(scope="module")
def run(frame, tmp_path_factory):
    out = tmp_path_factory.mktemp("api")
    return edgefed.simulate(frame, label="tree", partition="column:site", rounds=8, out=out)


def test_a_data_frame_trains_with_a_client_for_each_value_of_a_column(run):
    assert run.summary["data"]["clients"] == 3
    assert (run.features, run.classes) == (list("abcdef"), ["=1+1", "ash", "birch"])
    assert list(pd.DataFrame(run.metrics)["round"]) == list(range(9))


def test_arrays_frames_and_files_are_classified_alike(run, frame, blobs_csv):
    x, y = blobs()
    loaded = edgefed.load_run(str(run.path))
    shuffled = frame[frame.columns[::-1]].rename(columns=str.upper)
    assert loaded.predict(x) == loaded.predict(shuffled) == loaded.predict(blobs_csv)
    assert np.mean(np.array(loaded.predict(x.tolist(), "int8")) == y) > 0.85


def test_a_row_with_nothing_in_it_is_classified_as_the_mean_row(run, frame):
    rows = np.array([[np.nan] * 6, frame[run.features].mean()])
    empty, mean = run.probabilities(pd.DataFrame(rows, columns=run.features))
    np.testing.assert_allclose(empty, mean, atol=0.2)
    assert empty.sum() == pytest.approx(1)


@pytest.mark.xdist_group("tensorflow")
def test_a_keras_model_trains_on_arrays_and_keras_agrees_with_the_result(tmp_path):
    import json

    import keras

    x, y = blobs()
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(3)])
    run = edgefed.simulate(x, y, model=model, rounds=5, clients=2, out=tmp_path, progress=False)
    scaling = json.loads((tmp_path / "model.json").read_text())
    trained = keras.saving.load_model(tmp_path / "model.keras")
    by_keras = trained((x - scaling["mean"]) / scaling["scale"])
    assert run.summary["parameters"] == 21
    assert run.summary["test_accuracy"]["float32"] > 0.85
    np.testing.assert_allclose(run.probabilities(x), by_keras, atol=1e-4)


def test_wrong_input_raises_an_input_error_that_names_the_cause(run, frame, tmp_path):
    with pytest.raises(edgefed.InputError, match="did you mean 'rounds'"):
        edgefed.simulate(frame, out=tmp_path, round=3)
    with pytest.raises(edgefed.InputError, match="needs its labels"):
        edgefed.simulate(blobs()[0], out=tmp_path)
    with pytest.raises(edgefed.InputError, match="lacks the column 'c'"):
        run.predict(frame.drop(columns="c"))
    with pytest.raises(edgefed.InputError, match=r"takes rows of \(6,\)"):
        run.predict(np.zeros(6))
    with pytest.raises(edgefed.InputError, match=r"no summary\.json"):
        edgefed.load_run(tmp_path)
