import logging

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn import metrics

import edgefed
from edgefed_common.errors import InputError
from edgefed_common.prediction import Predictor
from edgefed_server.run_folder import RunFolder
from tests.firmware.machines import pumping

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("anomalies")]

PRESSURES = (5.0, 7.0, 9.0)


def simulate(folder, logs, **settings):
    (folder / "logs").mkdir()
    for number, log in enumerate(logs):
        log.to_csv(folder / f"logs/{number}.csv", index=False)
    given = {"task": "anomaly", "partition": "file", "out": folder / "run", "progress": False}
    return edgefed.simulate(folder / "logs", **given | settings)


def pumps(rows=2000):
    return [pumping(rows, seed, pressure) for seed, pressure in enumerate(PRESSURES)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return simulate(tmp_path_factory.mktemp("pumps"), pumps())


def answers(run, rows, baseline=None, **more):
    baseline = pumping(1000, 10) if baseline is None else baseline
    return pd.DataFrame(run.answers(rows, baseline=baseline, **more))


def test_the_scores_follow_the_documented_method(run):
    def standardised(rows, baseline):
        fitted = baseline.rolling(5, min_periods=1).mean()[: len(baseline) * 7 // 10]
        return (rows.rolling(5).mean().dropna() - fitted.mean()) / fitted.std(ddof=0)

    # Of each log, nine tenths are training rows.
    covariance = np.mean(
        [log[: 1800 * 7 // 10].rolling(5).mean().corr() for log in pumps()], axis=0
    )
    inverse = np.linalg.inv(covariance + 0.05 * covariance.trace() / 3 * np.eye(3))

    def distances(rows):
        return cdist(standardised(rows, baseline), [[0, 0, 0]], "mahalanobis", VI=inverse)[:, 0]

    baseline, rows = pumping(1000, 10), pumping(300, 11)
    threshold = 2**0.5 * np.quantile(distances(baseline)[-300:], 0.99, method="lower")
    found = answers(run, rows, baseline).score[4:]
    assert found.tolist() == pytest.approx(distances(rows) / threshold, rel=0.02)


def test_a_broken_relation_alarms_although_each_reading_is_usual(run):
    rows = pumping(400, 11)
    rows.loc[200:, "flow"], rows.loc[200:, "current"] = 42.2, 6.73  # One deviation up, one down
    alarms = answers(run, rows).anomaly
    assert alarms[:200].mean() < 0.02 and alarms[205:].all()


def test_an_alarm_names_its_causes_and_a_normal_row_none(run):
    rows = pumping(300, 11)
    rows.loc[100:199, "pressure"] += 1
    found = answers(run, rows, check=True)
    assert found.causes[105:200].tolist() == [["pressure"]] * 95
    assert not any(found.causes[found.anomaly == 0])


def test_a_new_device_is_judged_by_its_own_levels_and_a_stale_baseline_is_named(run, caplog):
    rows = pumping(300, 11, pressure=30.0)
    with caplog.at_level(logging.WARNING):
        assert answers(run, rows, pumping(1000, 10, pressure=30.0)).anomaly.mean() < 0.02
        assert "stale" not in caplog.text
        assert answers(run, rows).anomaly.all() and "stale" in caplog.text


def test_a_missing_cell_counts_as_normal_and_is_suspect(run):
    rows = pumping(100, 11)
    rows.loc[40:60, "pressure"] = None
    found = answers(run, rows, check=True)
    assert not found.anomaly.any() and found.suspect[40:61].tolist() == [["pressure"]] * 21


def test_rows_that_come_in_any_parts_get_the_same_answers(run):
    folder, rows = RunFolder(run.path), pumping(200, 11)
    predictor = Predictor(folder.model("float32"), folder.schema())
    predictor.learn(pumping(1000, 10))
    cuts = np.sort(np.random.default_rng(0).choice(np.arange(1, 200), 60, replace=False))
    parts = np.split(rows.to_numpy(), cuts)
    scores = [answer["score"] for part in parts for answer in predictor.predict(part)]
    assert scores == pytest.approx(answers(run, rows).score.tolist(), rel=1e-5)


def test_it_needs_a_baseline_of_enough_rows(run):
    with pytest.raises(InputError, match="--baseline"):
        run.predict(pumping(10, 0))
    with pytest.raises(InputError, match="at least 20 rows"):
        answers(run, pumping(10, 0), pumping(19, 1))


def test_labels_only_score_and_each_row_counts_for_itself(tmp_path):
    logs = [log.assign(state="ok") for log in pumps(1000)]
    for log in logs:
        log.loc[[*range(600, 650), *range(800, 820)], "state"] = "leak"
        log.loc[640:649, "pressure"] -= 1  # Only the end of one event shows.
    run = simulate(tmp_path, logs, label="state", baseline_rows=500)
    # The rows before the first scored one fill the moving average.
    alarms = np.concatenate([answers(run, log[495:], log[:500]).anomaly[5:] for log in logs])
    truth = np.concatenate([log.state[500:] == "leak" for log in logs])
    expected = {
        "f1": metrics.f1_score(truth, alarms),
        "always_f1": metrics.f1_score(truth, np.ones_like(truth)),
        "false_alarms": alarms[~truth].mean(),
        "missed_alarms": 1 - metrics.recall_score(truth, alarms),
        "events": 6,
        "events_caught": 0.5,
    }
    score = run.summary["files"]["int8"]["clients"]
    assert {key: score[key] for key in expected} == pytest.approx(expected) and score["f1"] < 0.3

    (tmp_path / "blind").mkdir()
    blind = simulate(tmp_path / "blind", logs, drop=["state"], baseline_rows=500)
    assert RunFolder(blind.path).model("int8") == RunFolder(run.path).model("int8")


@pytest.mark.parametrize(("drifting", "alarming"), [({}, False), ({"drifting": "none"}, True)])
def test_a_drifting_feature_is_judged_by_its_change_unless_told_otherwise(
    tmp_path, drifting, alarming
):
    def warming(log):
        return log.assign(heat=log.index / 100 + np.random.default_rng(0).normal(0, 0.1, len(log)))

    run, log = simulate(tmp_path, map(warming, pumps()), **drifting), warming(pumping(4000, 10))
    assert (answers(run, log[3000:], log[:1000]).anomaly.mean() > 0.5) == alarming
    assert any("'heat'" in notice for notice in run.summary["notices"]) != alarming


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"dp_noise": 1.0}, "differential privacy"),
        ({"prune": 0.5}, "--prune"),
        ({"model": "mlp"}, "--model"),
        ({"drifting": "flwo"}, "flow"),
    ],
)
def test_settings_that_cannot_apply_are_refused(tmp_path, settings, words):
    with pytest.raises(InputError, match=words):
        simulate(tmp_path, pumps(200), **settings)
