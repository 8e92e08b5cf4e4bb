"""`server evaluate`, on real agents whose logs grow after a model has been published."""

import json

import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import edgefed
from edgefed.local.fleet import LocalFleet, wait_until
from edgefed.local.sensor_logs import SensorLog
from edgefed_server.fleet import enrolment
from tests.fleet.runs import train
from tests.fleet.stocked import registry_of
from tests.publishing.models import get, model

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("evaluate")]

NAMES = ("steady", "drifting")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with LocalFleet(tmp_path_factory.mktemp("evaluate")) as fleet:
        logs = {name: SensorLog(fleet.folder / f"{name}.csv", len(name), 600) for name in NAMES}
        fleet.add_agents({name: log.path for name, log in logs.items()})
        fleet.join("away", logs["steady"].path)
        assert train(fleet, fleet.folder / "run", "pump").published == 1
        fleet.before = json.loads(fleet.run("evaluate", "pump", "--json").stdout)

        logs["steady"].grow(200)
        logs["drifting"].grow(100, mislabelled=True)
        rows = pd.read_csv(logs["drifting"].path)
        rows.loc[600:, "sensor_3"] += 5
        rows.loc[600:, "sensor_9"] = None
        rows[300:].to_csv(logs["drifting"].path, index=False)  # As if it had been rotated
        yield fleet


def test_with_no_new_rows_it_scores_the_held_out_ones_and_finds_no_drift(fleet):
    summary = edgefed.load_run(fleet.folder / "run").summary
    for name, found in fleet.before["devices"].items():
        assert (found["new"], found["drifted"]) == (False, [])
        assert found["score"]["rows"] == summary["clients"][name]["held_out_rows"]
    assert fleet.before["score"]["accuracy"] == summary["client_accuracy"]["float32"]
    assert fleet.before["left_out"] == {"away": "it is offline"}


def test_it_scores_the_new_rows_alone_and_names_the_device_and_the_features(fleet):
    found = json.loads(fleet.run("evaluate", "pump", "--json").stdout)["devices"]
    run = edgefed.load_run(fleet.folder / "run")
    for name, count in zip(NAMES, (200, 100), strict=True):
        rows = pd.read_csv(fleet.folder / f"{name}.csv")[-count:]
        right = (run.predict(rows) == rows["label"]).mean()
        assert (found[name]["new"], found[name]["score"]["rows"]) == (True, count)
        assert found[name]["score"]["accuracy"] == pytest.approx(right)
        assert found[name]["features"][3]["mean"] == pytest.approx(rows["sensor_3"].mean(), 1e-4)
    assert [found[name]["drifted"] for name in NAMES] == [[], ["sensor_3", "sensor_9"]]


def test_a_schedule_shows_in_the_status_the_metrics_and_the_dashboard(fleet):
    assert fleet.run("evaluate", "pump", "--every", "1h").returncode == 0
    assert wait_until(lambda: fleet.admin.status().schedules[0].last, "it").state == "completed"
    status = fleet.admin.status()
    assert [run.kind for run in status.past] == ["train"] and status.events
    assert status.devices[-1].models == {"pump": 1}
    text = fleet.run("status")
    assert text.returncode == 0 and "Drift on drifting: 'sensor_3', 'sensor_9'" in text.stdout

    url = fleet.state.config.admin_url
    families = text_string_to_metric_families(get(f"{url}/metrics")[1])
    samples = {f.name.removeprefix("edgefed_evaluation_"): f.samples for f in families}
    counts = {sample.labels["device"]: sample.value for sample in samples["drifted_features"]}
    assert counts == {"steady": 0, "drifting": 2}
    scores = {sample.labels["measure"]: sample.value for sample in samples["score"]}
    assert scores["accuracy"] == status.evaluations["pump"].score.accuracy
    page = get(url)[1]
    assert all(words in page for words in ("drift on 1 device", "sensor_3", "is evaluated every"))

    assert fleet.run("unschedule", "pump").returncode == 0
    assert not fleet.admin.status().schedules


def test_the_table_for_people_has_each_device_and_what_was_seen(fleet):
    printed = fleet.run("evaluate", "pump", "--rows", 50).stdout
    assert printed.count("50 new") == 2 and "'sensor_9' is missing in 100%" in printed


def test_it_refuses_an_unknown_model_a_private_one_and_one_that_fits_no_device(fleet):
    enrolment.revoke(fleet.state.store, "away")
    registry_of(fleet.state).publish("secret", model(epsilon=1.0))
    for arguments, status, words in [
        (["pmup"], 2, "did you mean 'pump'"),
        (["secret"], 2, "--allow-unprotected-statistics"),
        (["secret", "--allow-unprotected-statistics"], 1, "no device could evaluate"),
    ]:
        done = fleet.run("evaluate", *arguments)
        assert done.returncode == status and words in done.stderr, done.stderr
