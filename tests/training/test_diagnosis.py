"""A run that did not learn says so first, advises only what it saw, and is not published."""

import numpy as np
import pytest
from click.testing import CliRunner

from edgefed.cli.simulate import simulate
from edgefed_common.data import table_from_arrays
from edgefed_common.tasks import Tally
from edgefed_common.tasks.classification import Classification
from edgefed_server.registry.versions import HeldBack
from tests.training.conftest import blobs
from tests.training.harness import Harness, published

pytestmark = pytest.mark.slow


def noise(rows=1500, width=6):
    random = np.random.default_rng(0)
    return table_from_arrays(random.normal(size=(rows, width)), random.choice(list("aaabc"), rows))


@pytest.mark.parametrize(
    ("rows", "values", "advice"),
    [
        (noise(), {}, None),
        (noise(400, 60), {"epochs": 5, "rounds": 10}, None),
        (table_from_arrays(*blobs()), {"learning_rate": 1e-7}, "--learning-rate above"),
        (table_from_arrays(*blobs()), {"learning_rate": 8.0, "select": "last"}, "below"),
    ],
    ids=["labels that are noise", "learnt by heart", "a rate too low", "a rate too high"],
)
def test_a_first_model_that_learnt_nothing_is_held_back(tmp_path, registry, rows, values, advice):
    harness = Harness(rows, tmp_path / "run", clients=2)
    outcome = published(harness, registry, model="mlp", **values)
    assert registry.live("pets") is None
    said = harness.summary.reason or outcome.reason
    assert harness.summary.status == "aborted" or "did not learn" in harness.summary.notices[0]
    assert advice in said if advice else "--learning-rate" not in said


def test_the_closing_lines_start_with_it(tmp_path):
    x = np.random.default_rng(0).normal(size=(600, 3))
    lines = [f"{a},{b},{c},{'xy'[n % 2]}" for n, (a, b, c) in enumerate(x)]
    (tmp_path / "noise.csv").write_text("\n".join(["a,b,c,label", *lines]))
    flags = ["--data", tmp_path / "noise.csv", "--model", "mlp", "--rounds", 3, "--clients", 2]
    result = CliRunner().invoke(simulate, [*map(str, flags), "--out", str(tmp_path / "run")])
    assert result.exit_code == 0
    assert "did not learn" in result.stdout.strip().splitlines()[0]


def test_a_server_rate_that_blows_the_model_up_is_the_one_advised_on(table, tmp_path):
    reason = Harness(table, tmp_path).run(server_learning_rate=3000.0).reason
    assert "server_learning_rate" in reason and "--learning-rate" not in reason


def test_a_model_without_a_bundle_does_not_replace_one_with(table, tmp_path, registry, monkeypatch):
    assert "bundle" in published(Harness(table, tmp_path / "a"), registry).files
    monkeypatch.setattr("edgefed_server.bundling.limits.MAX_ARENA_BYTES", 16)
    outcome = published(Harness(table, tmp_path / "b"), registry)
    assert isinstance(outcome, HeldBack) and "bundle" in outcome.reason


def test_a_class_with_next_to_no_held_out_rows_is_named(tmp_path):
    x, labels = blobs(1500)
    labels[:12] = "yew"
    summary = Harness(table_from_arrays(x, labels), tmp_path).run()
    assert any("'yew'" in text for text in summary.notices)


def test_a_sound_run_has_no_warning(large_table, tmp_path):
    assert Harness(large_table, tmp_path).run().warnings == []


@pytest.mark.parametrize(
    "values",
    [{"q": 1.0}, {"trim": 0.3}, {"proximal_mu": 1.0}, {"server_tau": 0.1}, {"prune_end": 0.9}],
    ids=lambda values: next(iter(values)),
)
def test_a_setting_that_nothing_reads_is_accepted_with_a_warning(table, tmp_path, values):
    harness = Harness(table, tmp_path)
    assert harness.run(rounds=1, **values).status == "completed"
    assert harness.told(f" {next(iter(values))},", "ignored")


@pytest.mark.parametrize(
    ("confusion", "learnt"),
    [
        ([[950, 0], [50, 0]], False),
        ([[800, 150], [5, 45]], True),  # Less accurate than the commonest class, and useful.
        ([[2, 0], [0, 2]], False),
        ([[12, 0], [0, 12]], True),
        ([[530, 470], [490, 510]], False),
        ([[500, 0, 0], [0, 500, 0], [1, 0, 0]], True),
        ([[100, 0], [0, 0]], False),
    ],
)
def test_what_clearly_beats_always_giving_one_answer(confusion, learnt):
    cells = {pair: count for pair, count in np.ndenumerate(confusion) if count}
    task = Classification(tuple("abc"[: len(confusion)]))
    assert (task.no_better_than_guessing(Tally(np.sum(confusion), cells=cells)) is None) == learnt
