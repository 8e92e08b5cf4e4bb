"""The scores of docs/results.md. `SEEDS=5 pytest -s` prints them, and CI takes one seed.

The test rows choose nothing: the devices' held-out rows pick the round.
"""

import dataclasses
import os

import numpy as np
import pytest
from msgspec.structs import replace

import edgefed
from edgefed import datasets
from edgefed.simulation.in_process import simulate_in_process
from edgefed.simulation.scenario import Scenario, settings_for, use_for
from edgefed_common.data.options import take_options
from edgefed_server.run_folder import RunFolder
from tests.streams import public_sets

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("SEEDS", "1")))


def int8_scores(name, measure, shared_data, folder):
    values = getattr(public_sets, name)(shared_data, folder)
    data, how, options = values.pop("data"), values.pop("partition"), take_options(values)
    table = datasets.load(str(data), options, *use_for(values, how))
    settings = settings_for(table, values)
    test = datasets.load(settings.test_data, options, task=settings.task)
    scenario = Scenario.divide(table, how, None, settings, options)
    scores = []
    for seed in SEEDS:
        summary = simulate_in_process(
            dataclasses.replace(scenario, set_aside=test),
            replace(settings, test_data=None, seed=seed),
            RunFolder(folder / f"run-{seed}"),
        )
        assert summary.chosen_by == "held-out rows" and not summary.left_out
        scores.append(getattr(summary.files["int8"].test, measure))
    deviation = np.std(scores, ddof=min(1, len(SEEDS) - 1))
    print(f"\n{name}: {measure} {np.mean(scores):.4f} ± {deviation:.4f}", np.round(scores, 3))
    return np.mean(scores)


@pytest.mark.parametrize(("name", "least"), [("wisdm_raw", 0.82), ("spoken_digits", 0.93)])
def test_raw_streams_are_classified(shared_data, tmp_path, name, least):
    assert int8_scores(name, "accuracy", shared_data, tmp_path) >= least


@pytest.mark.parametrize(("name", "most"), [("cmapss", 14.3), ("air_quality", 0.57)])
def test_quantities_are_predicted(shared_data, tmp_path, name, most):
    assert int8_scores(name, "rmse", shared_data, tmp_path) <= most


@pytest.mark.parametrize(("name", "f1", "false"), [("skab", 0.77, 0.1), ("smd", 0.65, 0.01)])
def test_anomalies_are_found_without_labels(shared_data, tmp_path, name, f1, false):
    given = getattr(public_sets, name)(shared_data, tmp_path)
    run = edgefed.simulate(**given, out=tmp_path / "run", progress=False)
    truths, alarms, events = [], [], []
    for path in sorted((tmp_path / "test").iterdir()):
        truths.append(truth := np.load(tmp_path / "truth" / f"{path.stem}.npy"))
        alarms.append(own := np.bool_(run.predict(path, baseline=tmp_path / "train" / path.name)))
        edges = np.flatnonzero(np.diff(truth, prepend=False, append=False)).reshape(-1, 2)
        events += [own[start:stop].any() for start, stop in edges]
    truth, alarm = np.concatenate(truths), np.concatenate(alarms)
    found = 2 * (truth & alarm).sum() / (truth.sum() + alarm.sum())
    print(
        f"\n{name}: F1 {found:.3f}, false alarms {alarm[~truth].mean():.2%}, missed "
        f"{1 - alarm[truth].mean():.1%}, events caught {sum(events)} of {len(events)}, always "
        f"alarming {2 * truth.sum() / (truth.sum() + len(truth)):.3f}"
    )
    assert found >= f1 and alarm[~truth].mean() <= false
