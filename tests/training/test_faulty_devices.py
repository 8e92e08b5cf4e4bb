"""One device in five is faulty, and the model is as good as ever, or the device is named."""

import os

import numpy as np
import pytest
from msgspec.structs import replace

from edgefed_common.data import hold_out, read_table, table_from_arrays
from edgefed_common.messages import CalibrateReply, ScoreReply, SurveyReply, TrainReply
from edgefed_common.tensors import Tensor
from edgefed_server.events import RoundDone
from edgefed_server.registry.versions import Version
from tests.training.harness import Harness, changing, edited, only, published

pytestmark = pytest.mark.slow

ODD = "client-1"


def five(table, path, **more):
    return Harness(table, path, clients=5, **more)


def with_a_wild_held_out_cell(table, value):
    """Which rows are held out depends on their values, so look for one that is.

    Its class is the one in which that feature is high.
    """
    for row in np.flatnonzero(table.labels == table.classes.index("=1+1")):
        spoilt = edited(table, lambda x, y, row=row: x.__setitem__((row, 2), value))
        if hold_out(spoilt).survey().variance[2] < 1:
            return spoilt
    raise AssertionError


@pytest.mark.parametrize("clients", [1, 5])
@pytest.mark.parametrize("value", [-987, -3e25])
def test_one_wild_held_out_cell_does_not_pick_the_round(large_table, tmp_path, clients, value):
    spoil = only("client-0", lambda table: with_a_wild_held_out_cell(table, value))
    harness = Harness(large_table, tmp_path, clients=clients, spoil=spoil)
    summary = harness.run(rounds=6, early_stop_window=2, model="mlp")
    assert summary.best_round > 0 and summary.test_accuracy["int8"] > 0.95
    assert not any(record.clients_failed for record in harness.folder.rounds())


@pytest.mark.parametrize("clients", [3, 5])
def test_a_device_with_two_of_seven_classes_swapped_is_left_out(shared_data, tmp_path, clients):
    beans = read_table(shared_data / "dry-bean" / "Dry_Bean_Dataset.csv")
    order = np.arange(7)
    pair = [beans.classes.index(name) for name in ("CALI", "SEKER")]
    order[pair] = pair[::-1]

    def swap(x, y):
        y[:] = order[y]

    spoil = only(ODD, lambda table: edited(table, swap))
    harness = Harness(beans, tmp_path, clients=clients, spoil=spoil)
    summary = harness.run(rounds=15, model="mlp")
    assert list(summary.left_out) == [ODD] and harness.told(ODD, "'CALI'", "'SEKER'")
    assert summary.test_accuracy["int8"] > 0.91


def test_loss_in_the_outputs_is_still_the_plain_mean(large_table, tmp_path):
    tamper = changing(ScoreReply, {ODD}, loss=5000.0)
    harness = five(large_table, tmp_path, tamper=tamper)
    harness.run()
    assert harness.folder.rounds()[-1].client_loss == pytest.approx(1000, rel=0.2)


def test_inflated_losses_neither_stop_training_nor_pick_the_round(large_table, tmp_path):
    rounds = iter(range(10**6))

    def ever_worse(name, request, reply):
        if name != ODD or not isinstance(reply, ScoreReply):
            return reply
        number, rows = next(rounds), sum(count for *_, count in reply.confusion)
        wrong = min(1 + 8 * number, rows - 1)
        figures = {"confusion": [(0, 0, rows - wrong), (0, 1, wrong)], "loss": 10.0**number}
        figures |= {"bounded_loss": 0.4 * number} if hasattr(reply, "bounded_loss") else {}
        return replace(reply, **figures)

    harness = five(large_table, tmp_path, tamper=ever_worse)
    summary = harness.run(strategy="median", rounds=8, early_stop_window=2, learning_rate=0.02)
    assert (summary.status, summary.best_round) == ("completed", 8)


@pytest.mark.parametrize("loss", [-1e-4, 0.0, 1e9])
def test_no_claimed_loss_derails_qfedavg(large_table, tmp_path, loss):
    harness = five(large_table, tmp_path, tamper=changing(TrainReply, {ODD}, loss_before=loss))
    summary = harness.run(strategy="qfedavg", rounds=8)
    assert summary.status == "completed" and summary.test_accuracy["float32"] > 0.95


@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
def test_qfedavg_learns_as_well_with_any_optimizer(shared_data, tmp_path, optimizer):
    beans = read_table(shared_data / "dry-bean" / "Dry_Bean_Dataset.csv")
    summary = five(beans, tmp_path).run(strategy="qfedavg", optimizer=optimizer, rounds=12)
    assert summary.test_accuracy["float32"] > 0.9


def test_wide_ranges_do_not_reach_the_int8_file(large_table, tmp_path):
    def wide(reply):
        return {tensor: (100 * low, 100 * high) for tensor, (low, high) in reply.ranges.items()}

    harness = five(large_table, tmp_path, tamper=changing(CalibrateReply, {ODD}, ranges=wide))
    files = harness.run().files
    assert harness.told(ODD, "int8")
    assert files["int8"].test.loss == pytest.approx(files["float32"].test.loss, abs=0.02)


def test_a_report_that_fails_does_not_block_publishing(
    large_table, tmp_path, registry, monkeypatch
):
    monkeypatch.setattr("edgefed_server.training.session.write_report", lambda folder: 1 / 0)
    harness = five(large_table, tmp_path / "run")
    assert published(harness, registry).version == 1
    assert harness.told("report")


def all_wrong(reply):
    return [
        (true, (true + 1) % 3, count) for true, guess, count in reply.confusion if true == guess
    ]


@pytest.mark.parametrize("with_test_data", [False, True])
@pytest.mark.parametrize("better", [False, True])
def test_one_device_decides_the_gate_neither_way(
    large_table, blobs_csv, tmp_path, registry, better, with_test_data
):
    weak, strong = {"rounds": 1, "learning_rate": 0.05}, {"rounds": 6}
    values = {"model": "mlp", "test_data": str(blobs_csv) if with_test_data else None}
    live = published(
        five(large_table, tmp_path / "a", simulated=False),
        registry,
        **values,
        **(weak if better else strong),
    )
    live_file = registry.read(live, "model.int8.tflite")

    def partisan(name, request, reply):
        file = getattr(request, "model", None)
        scorned = isinstance(reply, ScoreReply) and file and (file == live_file) != better
        return replace(reply, confusion=all_wrong(reply)) if name == ODD and scorned else reply

    harness = five(large_table, tmp_path / "b", tamper=partisan, simulated=False)
    outcome = published(harness, registry, **values, **(strong if better else weak))
    assert isinstance(outcome, Version) == better
    assert with_test_data or harness.told(ODD)


def test_a_device_that_loses_its_snapshot_is_surveyed_again(table, tmp_path):
    harness = Harness(table, tmp_path)

    def lose_it(event):
        if isinstance(event, RoundDone) and event.record.round == 1:
            harness.data[ODD] = hold_out(table.subset(np.arange(70)))

    harness.on_event = lose_it
    assert harness.run(quorum=4).status == "completed"
    rows = [row.rows for row in harness.folder.clients() if row.client == ODD and row.round]
    assert rows[0] > 70 > rows[1] == rows[3]


@pytest.mark.parametrize("distance", [3, 90])
def test_the_only_device_with_a_class_is_no_suspect(tmp_path, distance):
    random = np.random.default_rng(0)

    def rows(name, table):
        x = random.normal(size=(600, 4))
        labels = np.where(x[:, 1] > 0, "idle", "run").astype(object)
        if name == ODD:
            x[:500, 0], labels[:500] = x[:500, 0] + distance, "fault"
        return table_from_arrays(x, labels)

    harness = five(rows(ODD, None), tmp_path, spoil=rows)
    summary = harness.run(model="mlp", rounds=15, early_stop_window=5)
    assert not summary.left_out and summary.clients[ODD].accuracy > 0.7


def test_a_device_that_was_left_out_stays_so_after_resuming(large_table, tmp_path):
    def rotate(x, y):
        y[:] = (y + 1) % 3

    harness = five(large_table, tmp_path, spoil=only(ODD, lambda table: edited(table, rotate)))
    harness.on_event = lambda e: (
        isinstance(e, RoundDone) and e.record.round == 7 and harness.stop.set()
    )
    harness.run(rounds=9)
    summary = harness.resume()
    assert [*summary.left_out] == [ODD] and ODD in summary.warnings[0]
    assert harness.folder.rounds()[-1].clients_ok == 4


def spoil_cells(random, x, y):
    cells = random.random(x.shape) < random.choice([0.0005, 0.01, 0.2])
    cells[:, random.random(x.shape[1]) < 0.7] = False
    x[cells] = random.choice([-999, 0, 65535, 1e9, np.nan])


def spoil_labels(random, x, y):
    classes, rows = y.max() + 1, random.random(len(y)) < random.choice([0.3, 0.6, 1])
    wrong = [random.permutation(y), random.permutation(classes)[y], np.full_like(y, y[0])]
    y[rows] = wrong[random.integers(3)][rows]


def spoil_units(random, x, y):
    columns = random.permutation(x.shape[1])[: random.choice([1, 4, x.shape[1]])]
    factor = random.choice([0.001, 0.1, 1.8, 2.54, 9.81, 90, 1000])
    x[:, columns] = x[:, columns] * factor + random.choice([0, 0, 32])


FIELDS = [
    (reply_type, *path.split("."))
    for reply_type, paths in {
        SurveyReply: "survey.mean survey.variance survey.magnitude survey.present "
        "survey.training_rows survey.held_out_rows survey.class_counts",
        TrainReply: "update update update rows loss usage.seconds usage.cpu_seconds usage.ram_mb",
        ScoreReply: "loss bounded_loss confusion usage.energy_joules usage.temperature_c",
        CalibrateReply: "ranges",
    }.items()
    for path in paths.split()
]


def times(value, factor):
    match value:
        case Tensor():
            with np.errstate(all="ignore"):
                return Tensor.of(value.array() * np.float32(factor))
        case dict():
            return {key: times(item, factor) for key, item in value.items()}
        case list():  # A confusion matrix: every row of a class gets some other answer.
            return [(true, int(abs(np.nan_to_num(factor))) % 7, n) for true, _, n in value]
        case tuple():
            return tuple(times(item, factor) for item in value)
        case int():
            return int(np.clip(np.nan_to_num(value * factor), -1e15, 1e15))
    return float((value or 1.0) * factor)


def multiplied(record, path, factor):
    field, *rest = path
    value = getattr(record, field)
    return replace(
        record, **{field: multiplied(value, rest, factor) if rest else times(value, factor)}
    )


def fault(seed):
    """A description, and the harness's arguments."""
    random = np.random.default_rng(seed)
    if seed % 5 < 3:
        spoil = (spoil_cells, spoil_labels, spoil_units)[seed % 5]
        change = only(ODD, lambda table: edited(table, lambda x, y: spoil(random, x, y)))
        return spoil.__name__, {"spoil": change}
    reply_type, *path = FIELDS[random.integers(len(FIELDS))]
    factor = random.choice([0, -1, -3, -1e-4, 5e-324, 0.01, 3, 90, 8100, 1e9, np.nan, np.inf])

    def tamper(name, request, reply):
        spoilt = name == ODD and isinstance(reply, reply_type)
        return multiplied(reply, path, float(factor)) if spoilt else reply

    return f"{reply_type.__name__} {'.'.join(path)} times {factor}", {"tamper": tamper}


def test_nine_runs_in_ten_publish_as_good_a_model_and_the_rest_name_the_device(
    shared_data, tmp_path, registry_in
):
    beans = read_table(shared_data / "dry-bean" / "Dry_Bean_Dataset.csv")
    values, runs = {"rounds": 15, "early_stop_window": 5}, int(os.environ.get("FAULTS", 30))
    clean = five(beans, tmp_path / "clean").run(**values).test_accuracy["int8"]
    costs = []
    for seed in range(runs):
        what, arguments = fault(seed)
        harness = five(beans, tmp_path / "run", **arguments)
        outcome = published(harness, registry_in(tmp_path / str(seed)), **values)
        if isinstance(outcome, Version):
            costs.append(clean - outcome.results["int8"].test.accuracy)
            print(f"{seed} {what}: {100 * costs[-1]:.2f} points")
            assert costs[-1] <= 0.02, (seed, what)
        else:
            assert outcome and ODD in outcome.reason, (seed, what, harness.summary.reason)
    print(f"{len(costs)} of {runs} published, at a cost of at most {100 * max(costs):.2f} points")
    assert len(costs) >= 0.9 * runs
