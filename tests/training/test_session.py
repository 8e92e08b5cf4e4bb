"""The round loop, with real plans and the real ClientApp."""

import itertools

import numpy as np
import pytest

from edgefed_common import messages
from edgefed_common.data import read_table
from edgefed_common.errors import EdgefedError
from edgefed_common.messages import CalibrateReply, ScoreReply, TrainReply
from edgefed_common.tensors import Tensor
from edgefed_server.events import Notice, RoundDone
from edgefed_server.training import Checkpoint
from tests.training.harness import Harness, changing

EVERYONE = {f"client-{n}" for n in range(10)}


def updated(change):
    return lambda reply: {"update": Tensor.of(change(reply.update["update"].array()))}


def stop_after(harness, number):
    harness.on_event = lambda event: (
        isinstance(event, RoundDone) and event.record.round == number and harness.stop.set()
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"update": updated(lambda array: array * np.nan)}, "not finite"),
        ({"update": updated(lambda array: array[:1])}, "(1,)"),
        ({"update": updated(lambda array: array.astype(np.float16))}, "float16"),
        ({"update": lambda reply: {"weights": reply.update["update"]}}, "weights"),
        ({"rows": 10**12}, "claims 1000000000000 rows"),
        ({"loss": float("inf")}, "not finite"),
        ({"usage": None}, "malformed"),
    ],
)
def test_a_bad_update_is_left_out_by_name_and_the_round_goes_on(table, tmp_path, changes, reason):
    harness = Harness(table, tmp_path, tamper=changing(TrainReply, {"client-1"}, **changes))
    summary = harness.run()
    failures = [row for row in harness.folder.clients() if row.status == "failed"]
    assert [(row.round, row.client) for row in failures] == [(n, "client-1") for n in (1, 2, 3, 4)]
    assert reason in failures[0].reason
    assert (summary.status, harness.folder.rounds()[-1].clients_ok) == ("completed", 3)
    assert summary.test_accuracy["float32"] > 0.8


@pytest.mark.parametrize(
    "tamper",
    [
        changing(ScoreReply, {"client-1"}, confusion=[(0, 1, 10**9)]),
        changing(ScoreReply, {"client-1"}, confusion=[(-1, 7, 1)]),
        changing(ScoreReply, {"client-1"}, loss=float("nan")),
        changing(CalibrateReply, {"client-1"}, ranges={}),
    ],
)
def test_bad_scores_and_ranges_do_not_reach_the_result(table, tmp_path, tamper):
    summary = Harness(table, tmp_path, tamper=tamper).run()
    assert sorted(summary.clients) == ["client-0", "client-2", "client-3"]
    assert summary.status == "completed"
    assert summary.client_accuracy["int8"] > 0.7


def test_client_figures_are_weighted_by_rows_and_costs_are_means(table, tmp_path):
    harness = Harness(table, tmp_path, partition="dirichlet:2")
    harness.run()
    record = harness.folder.rounds()[2]
    rows = [row for row in harness.folder.clients() if row.round == 2]
    weights = [row.held_out_rows for row in rows]
    assert len(set(weights)) > 1
    assert record.client_loss == pytest.approx(np.average([r.loss for r in rows], weights=weights))
    assert record.cpu_seconds == pytest.approx(np.mean([r.cpu_seconds for r in rows]), rel=1e-5)
    assert record.bytes_up == sum(row.bytes_up for row in rows)
    assert record.energy_joules is None


def test_training_that_turns_worse_stops_with_no_data_on_the_server(table, tmp_path):
    calls = itertools.count()
    # From round 7 on, every update undoes some of what was learnt.
    tamper = changing(
        TrainReply, EVERYONE, update=updated(lambda a: a if next(calls) < 24 else a * -0.7)
    )
    harness = Harness(table, tmp_path / "a", simulated=False, tamper=tamper)
    summary = harness.run(rounds=40, early_stop_window=3, schedule="constant")
    history = harness.folder.rounds()
    assert summary.status == "stopped_early"
    assert summary.rounds_run in (9, 12)
    assert summary.best_round == min(history, key=lambda record: record.client_loss).round < 9
    assert summary.files["float32"].clients.loss == pytest.approx(
        history[summary.best_round].client_loss, rel=1e-3
    )
    assert {record.server_loss for record in history} == {None}
    assert summary.test_accuracy == {"float32": None, "float16": None, "int8": None}


def test_the_test_file_picks_the_best_round_and_the_summary_says_so(table, blobs_csv, tmp_path):
    harness = Harness(table, tmp_path)
    summary = harness.run(test_data=str(blobs_csv), rounds=8)
    assert summary.chosen_by == "test data"
    assert summary.files["int8"].test.rows == 600
    assert summary.best_round == min(harness.folder.rounds(), key=lambda r: r.server_loss).round


@pytest.mark.parametrize(
    "values",
    [
        {"strategy": "fedavgm", "fraction": 0.5},
        {"strategy": "fedadam", "dropout": 0.3},
        {"strategy": "fedyogi", "prune": 0.5, "clusters": 4},
        {"strategy": "fedadagrad"},
        {"dp_noise": 0.1, "allow_unprotected_statistics": True},
    ],
    ids=lambda values: next(iter(map(str, values.values()))),
)
def test_a_stopped_and_resumed_run_ends_as_an_unbroken_one(table, tmp_path, values):
    unbroken, broken = Harness(table, tmp_path / "a"), Harness(table, tmp_path / "b")
    unbroken.run(rounds=6, **values)
    stop_after(broken, 4)
    assert broken.run(rounds=6, **values).status == "aborted"
    assert broken.resume().status == "completed"
    assert broken.folder.model("float32") == unbroken.folder.model("float32")
    assert [record.round for record in broken.folder.rounds()] == list(range(7))
    assert not broken.folder.checkpoint.exists()


def test_a_full_disk_keeps_the_checkpoint_and_a_replayed_round_is_charged_again(
    table, tmp_path, monkeypatch
):
    harness, save = Harness(table, tmp_path), Checkpoint.save

    def save_until_full(folder, part):
        if getattr(part, "round", 0) == 3:
            raise OSError(28, "No space left on device")
        save(folder, part)

    with monkeypatch.context() as patch, pytest.raises(EdgefedError, match="No space left"):
        patch.setattr(Checkpoint, "save", save_until_full)
        harness.run(dp_epsilon=100, allow_unprotected_statistics=True)
    summary = harness.resume()
    assert (summary.status, summary.rounds_run, summary.privacy.releases) == ("budget_spent", 3, 4)
    assert summary.epsilon <= 100
    assert [record.round for record in harness.folder.rounds()] == [0, 1, 2, 3]


def test_a_round_without_its_quorum_does_not_count(table, tmp_path):
    tamper = changing(TrainReply, {"client-0", "client-3"}, rows=1)
    summary = Harness(table, tmp_path, tamper=tamper).run(quorum=3)
    assert (summary.status, summary.rounds_run) == ("aborted", 0)
    assert "2 of the 3 updates" in summary.reason


@pytest.mark.parametrize("changes", [{"rows": 1}, {"loss": float("nan")}], ids=["count", "nan"])
def test_another_device_stands_in_for_a_bad_one_that_was_sampled_alone(table, tmp_path, changes):
    harness = Harness(table, tmp_path, tamper=changing(TrainReply, {"client-1"}, **changes))
    summary = harness.run(fraction=0.25, rounds=12)
    assert (summary.status, summary.rounds_run) == ("completed", 12)
    assert [record.clients_ok for record in harness.folder.rounds()[1:]] == [1] * 12
    assert any(isinstance(event, Notice) and "client-1" in event.text for event in harness.events)


def test_training_has_diverged_if_the_stand_ins_updates_are_not_finite_either(table, tmp_path):
    tamper = changing(TrainReply, EVERYONE, loss=float("nan"))
    summary = Harness(table, tmp_path, tamper=tamper).run(fraction=0.25)
    assert "diverged in round 1" in summary.reason


def test_dropouts_are_seeded_and_dropped_clients_return(table, tmp_path):
    def statuses(name, seed):
        harness = Harness(table, tmp_path / name)
        harness.run(rounds=12, dropout=0.5, seed=seed)
        return [(row.client, row.status) for row in harness.folder.clients() if row.round]

    first = statuses("a", 1)
    assert first == statuses("b", 1) != statuses("c", 2)
    assert 14 <= [status for _, status in first].count("failed") <= 34
    assert ("failed", "trained") in itertools.pairwise(s for c, s in first if c == "client-0")


@pytest.mark.parametrize(
    "changes", [{"update": updated(lambda array: array * np.nan)}, {"loss": 1e9}]
)
def test_a_bad_device_that_dropouts_leave_alone_does_not_end_training(table, tmp_path, changes):
    harness = Harness(
        table, tmp_path, clients=2, tamper=changing(TrainReply, {"client-1"}, **changes)
    )
    assert harness.run(rounds=12, dropout=0.5).status == "completed"
    dropped = {
        (r.round, r.client) for r in harness.folder.clients() if "dropped" in (r.reason or "")
    }
    assert any((n, "client-0") in dropped and (n, "client-1") not in dropped for n in range(13))


def test_a_plan_is_sent_once(table, tmp_path):
    sent = []

    def watch(name, request, reply):
        sent.extend(name for blob in request.attachments if len(blob) > 1000)
        return reply

    Harness(table, tmp_path, tamper=watch).run()
    assert sorted(sent) == [f"client-{n}" for n in range(4)]


def test_with_public_data_nothing_but_noised_sums_comes_from_the_devices(
    table, blobs_csv, tmp_path
):
    asked = set()

    def watch(name, request, reply):
        asked.add(type(request))
        return reply

    harness = Harness(table, tmp_path, simulated=False, tamper=watch)
    summary = harness.run(dp_noise=0.05, public_data=str(blobs_csv))
    assert not asked & {messages.EvaluateRequest, messages.CalibrateRequest}
    np.testing.assert_allclose(harness.folder.schema().mean, table.x.mean(axis=0), rtol=1e-4)
    assert (summary.best_round, summary.clients, summary.data.rows) == (4, {}, None)
    assert set(summary.client_accuracy.values()) == {None}
    assert {(row.rows, row.train_loss, row.loss) for row in harness.folder.clients()} == {
        (None,) * 3
    }
    assert not summary.privacy.unprotected_statistics


@pytest.mark.parametrize("simulated", [True, False])
def test_only_a_simulation_takes_its_noise_from_the_seed(table, tmp_path, simulated):
    models = set()
    for name in "ab":
        harness = Harness(table, tmp_path / name, simulated=simulated)
        summary = harness.run(rounds=1, dp_noise=1.0, allow_unprotected_statistics=True)
        models.add(harness.folder.model("float32"))
    assert len(models) == (1 if simulated else 2)
    assert any("drown" in notice for notice in summary.notices)
    assert summary.privacy.unprotected_statistics


@pytest.mark.slow
def test_a_few_blocks_of_a_log_do_not_pick_an_early_round_by_chance(shared_data, tmp_path):
    log = read_table(shared_data / "room-occupancy" / "Occupancy_Estimation.csv")
    summary = Harness(log, tmp_path, clients=1).run(model="mlp", rounds=50, early_stop_window=5)
    assert summary.best_round > 15 and summary.test_accuracy["float32"] > 0.96
