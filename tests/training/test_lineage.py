"""What a model takes over from the run that it continues: scaling, classes and privacy spent."""

import json
import math
import shutil
import zipfile

import numpy as np
import pytest

from edgefed_common.data import table_from_arrays
from edgefed_server.events import RoundDone
from edgefed_server.lineage import lineage_of
from edgefed_server.privacy.ledger import Ledger
from edgefed_server.registry.runs import model_of_run
from edgefed_server.registry.versions import manifest
from tests.training.conftest import blobs
from tests.training.harness import Harness

pytestmark = pytest.mark.slow

OPEN = {"dp_noise": 4.0, "allow_unprotected_statistics": True}


def as_released(run):
    """Take out what release 0.1.0 did not write."""
    with zipfile.ZipFile(run / "model.keras") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members.pop("edgefed.json", None)
    with zipfile.ZipFile(run / "model.keras", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    summary = json.loads((run / "summary.json").read_text())
    if privacy := summary["privacy"]:
        known = ("noise_multiplier", "neighbouring", "releases", "unprotected_statistics")
        summary["privacy"] = {name: privacy[name] for name in known}
    (run / "summary.json").write_text(json.dumps(summary))


def delta_of(epsilon, releases, noise):
    """Balle and Wang 2018, theorem 8."""
    mu = math.sqrt(releases) / noise
    first, second = (math.erfc((epsilon / mu + side * mu / 2) / 2**0.5) / 2 for side in (-1, 1))
    return first - math.exp(epsilon) * second


@pytest.mark.parametrize("how", ["home", "renamed", "moved", "released and renamed"])
def test_a_runs_model_keeps_its_scaling_and_classes_wherever_it_is(
    table, tmp_path, monkeypatch, how
):
    first = Harness(table, tmp_path / "first")
    first.run(rounds=2)
    monkeypatch.setenv("HOME", str(tmp_path))
    if "released" in how:
        as_released(first.path)
    model = {"home": "~/first/model.keras", "moved": "~/best.keras"}.get(how, "~/first/best.keras")
    if how != "home":
        shutil.move(first.path / "model.keras", model.replace("~", str(tmp_path)))
    x, labels = blobs(seed=1)
    labels[:90] = "alder"
    second = Harness(table_from_arrays(x * 1.2, labels), tmp_path / "second")
    second.run(rounds=1, model=model)
    before, after = first.folder.schema(), second.folder.schema()
    assert (after.mean, after.classes) == (before.mean, (*before.classes, "alder"))


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize("simulated", [False, True])
def test_epsilon_covers_every_private_session_of_a_lineage(table, tmp_path, released, simulated):
    ledger, model = Ledger(), "bean-cnn"
    for sessions in (1, 2, 3):
        harness = Harness(table, tmp_path / str(sessions), simulated=simulated, ledger=ledger)
        summary = harness.run(model=model, **OPEN)
        assert delta_of(summary.epsilon, 4 * sessions, 4.0) == pytest.approx(1e-5, rel=1e-3)
        model = str(harness.path / "model.keras")
        if released:
            as_released(harness.path)


@pytest.mark.parametrize(
    ("first", "gaps"), [(OPEN, 1), ({}, 2)], ids=["open scaling", "not private"]
)
def test_public_data_does_not_cover_what_is_inherited(
    table, blobs_csv, tmp_path, registry, first, gaps
):
    Harness(table, tmp_path / "a", simulated=False).run(**first)
    values = {"dp_noise": 4.0, "public_data": str(blobs_csv), "dp_delta": 1e-6}
    second = Harness(table, tmp_path / "b", simulated=False)
    summary = second.run(model=str(tmp_path / "a/model.keras"), **values)
    assert summary.privacy.unprotected_statistics and second.told("scaling", "epsilon")
    told = manifest(registry.publish("pets", model_of_run(second.path)))
    assert (told["epsilon"], told["delta"]) == (summary.epsilon, 1e-6)
    assert told["unprotected"] == ["statistics", "starting weights"][:gaps]


@pytest.mark.parametrize("released", [False, True])
def test_a_simulations_model_is_not_published_as_private(
    table, tmp_path, registry, caplog, released
):
    Harness(table, tmp_path / "run").run(**OPEN)
    if released:
        as_released(tmp_path / "run")
    assert manifest(registry.publish("pets", model_of_run(tmp_path / "run")))["epsilon"] is None
    assert "--seed" in caplog.text
    fleet = Harness(table, tmp_path / "fleet", simulated=False)
    assert fleet.run(model=str(tmp_path / "run/model.keras"), **OPEN).privacy.unprotected_start


@pytest.mark.parametrize("stop_after", [2, 4])
def test_a_ledger_from_before_the_run_does_not_lower_its_epsilon(table, tmp_path, stop_after):
    harness = Harness(table, tmp_path, simulated=False)
    harness.on_event = lambda event: (
        isinstance(event, RoundDone) and event.record.round == stop_after and harness.stop.set()
    )
    harness.run(rounds=5, **OPEN)
    harness.ledger = Ledger()
    summary = harness.resume()
    assert delta_of(summary.epsilon, 5, 4.0) == pytest.approx(1e-5, rel=1e-3)
    assert harness.ledger.totals(1e-5)["client-0"] == pytest.approx(summary.epsilon)


def test_the_noise_is_the_same_whether_or_not_a_device_turns_up(table, tmp_path):
    def deviation(name, absent, **values):
        harness = Harness(table, tmp_path / name, simulated=False, absent=absent)
        harness.run(rounds=1, min_clients=2, **OPEN | {"dp_noise": 500.0}, **values)
        return np.frombuffer(harness.folder.model("float32")[4000:16000], np.float32)

    def size(*arguments, **values):
        return np.median(np.abs(np.nan_to_num(deviation(*arguments, **values))))

    everyone = size("all", ())
    assert size("half", ("client-0", "client-3")) == pytest.approx(everyone, rel=0.15)
    assert size("stated", (), dp_population=8) == pytest.approx(everyone / 2, rel=0.15)


def test_another_model_in_a_runs_folder_does_not_continue_it(table, tmp_path):
    for name in ("bean-cnn", "mlp"):
        Harness(table, tmp_path / name).run(rounds=1, model=name)
        as_released(tmp_path / name)
    other = shutil.copy(tmp_path / "mlp/model.keras", tmp_path / "bean-cnn/mine.keras")
    copy = shutil.copy(tmp_path / "bean-cnn/model.keras", tmp_path / "bean-cnn/copy.keras")
    assert (lineage_of(other), lineage_of(copy).schema.shape) == (None, (6,))
