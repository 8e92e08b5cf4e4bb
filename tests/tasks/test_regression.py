import keras
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import edgefed
from edgefed_common.data import table_from_arrays
from edgefed_common.errors import InputError
from edgefed_server.run_folder import RunFolder
from tests.training.harness import Harness

pytestmark = pytest.mark.slow

NOISE = 50


def houses(rows=1500, seed=0):
    """The price is far from 0 and on a large scale. No model can beat `NOISE`."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 4)) * [20, 1, 3, 1], columns=list("abcd"))
    price = 9000 + 25 * frame.a + 300 * frame.b.clip(0) + random.normal(0, NOISE, rows)
    return frame.assign(price=price).round(2)


def simulate(frame, out, **settings):
    usual = {"task": "regression", "label": "price", "clients": 3, "rounds": 10}
    return edgefed.simulate(frame, out=out, progress=False, **usual | settings)


def error_of(run, precision="int8"):
    new = houses(seed=1)
    return metrics.root_mean_squared_error(new.price, run.predict(new, precision))


def test_the_scores_are_scikit_learns_in_the_labels_units(tmp_path):
    test = houses(9000, seed=1)  # Several chunks, whose tallies must add up
    test.to_csv(tmp_path / "test.csv", index=False)
    run = simulate(houses(), tmp_path / "run", test_data=tmp_path / "test.csv")
    mean = np.full(len(test), RunFolder(run.path).schema().target.mean)
    assert mean[0] == pytest.approx(houses().price.mean(), abs=15)
    for precision, result in run.summary["files"].items():
        answers = run.predict(test, precision)
        expected = {
            "rmse": metrics.root_mean_squared_error(test.price, answers),
            "mae": metrics.mean_absolute_error(test.price, answers),
            "r2": metrics.r2_score(test.price, answers),
            "mean_rmse": metrics.root_mean_squared_error(test.price, mean),
            "mean_mae": metrics.mean_absolute_error(test.price, mean),
        }
        assert {key: result["test"][key] for key in expected} == pytest.approx(expected, rel=1e-4)
        assert expected["rmse"] < 1.3 * NOISE


def test_both_engines_train_alike(tmp_path):
    x = houses(600)
    table = table_from_arrays(x[list("abcd")].to_numpy(), x.price.to_numpy(), task="regression")
    losses = []
    for engine in ("litert", "keras"):
        harness = Harness(table, tmp_path / engine, clients=2, engine=engine)
        harness.run(task="regression", model="mlp", rounds=2, weight_decay=0.1)
        losses.append([record.client_loss for record in harness.folder.rounds()])
    assert losses[0] == pytest.approx(losses[1], rel=1e-3) and losses[0][2] < losses[0][0] / 2


@pytest.mark.parametrize(
    "settings",
    [
        {"prune": 0.5, "clusters": 8},
        {"dp_noise": 0.02, "allow_unprotected_statistics": True},
    ],
    ids=["compressed", "private"],
)
def test_it_learns_with(tmp_path, settings):
    assert error_of(simulate(houses(), tmp_path / "run", rounds=16, **settings)) < 2 * NOISE


def test_int8_reaches_rare_extremes(tmp_path):
    frame = houses(9000)
    frame.loc[1::900, "a"] += 200
    frame.loc[1::900, "price"] += 5000
    run, rare = simulate(frame, tmp_path / "run"), frame[1::900]
    floats = run.predict(rare)
    assert min(floats) > 12_000 and run.predict(rare, "int8") == pytest.approx(floats, abs=150)


def test_a_wild_label_and_missing_ones_do_not_spoil_the_model(tmp_path):
    frame = houses()
    frame.loc[::10, "price"] = None
    frame.loc[5::50, "price"] = -999
    frame.loc[7, "price"] = 90_000
    assert error_of(simulate(frame, tmp_path / "run", rounds=20)) < 3 * NOISE


def test_a_label_of_noise_is_said_to_be_unlearnt(tmp_path):
    frame = houses().assign(price=np.random.default_rng(5).normal(size=1500))
    [warning] = simulate(frame, tmp_path / "run").summary["warnings"]
    assert "did not learn" in warning and "always answering the mean" in warning


def own_model(*last):
    keras.utils.set_random_seed(0)
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(16, "relu"), *last])


def test_a_users_own_model_learns(tmp_path):
    run = simulate(houses(), tmp_path / "run", model=own_model(keras.layers.Dense(1)), rounds=20)
    assert error_of(run) < 2 * NOISE


@pytest.mark.parametrize(("size", "activation"), [(3, None), (1, "sigmoid")])
def test_a_model_that_cannot_give_any_one_number_is_refused(tmp_path, size, activation):
    with pytest.raises(InputError, match=r"one number|sigmoid"):
        simulate(houses(), tmp_path / "run", model=own_model(keras.layers.Dense(size, activation)))


@pytest.mark.parametrize(
    ("price", "task", "words"),
    [
        (houses(300).price, "classification", "--task regression"),
        (houses(300).price.round(), "classification", "--task regression"),
        (7.5, "regression", "7.5 in every row"),
        (["low", "high"] * 150, "regression", "number"),
    ],
    ids=["fractions", "whole numbers", "constant", "words"],
)
def test_a_label_that_does_not_suit_the_task_is_refused(tmp_path, price, task, words):
    houses(300).assign(price=price).to_csv(tmp_path / "houses.csv", index=False)
    with pytest.raises(InputError, match=words):
        simulate(tmp_path / "houses.csv", tmp_path / "run", task=task)


def test_an_unnamed_label_that_is_a_quantity_called_target_offers_regression(tmp_path):
    houses(300).rename(columns={"price": "target"}).to_csv(tmp_path / "houses.csv", index=False)
    with pytest.raises(InputError, match=r"'target'.* --task regression"):
        simulate(tmp_path / "houses.csv", tmp_path / "run", task="classification", label=None)
