import csv
import struct

import msgspec
import numpy as np
import pytest

from edgefed_agent.engines import Engines
from edgefed_common import messages
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.secure import fixed_point, masking, summands
from edgefed_common.settings import Settings
from edgefed_server.registry.versions import HeldBack, Version
from edgefed_server.training import check_settings
from tests.secure.wire import STEPS, Killed, Wire, losing
from tests.training.harness import Harness, edited, only, published

pytestmark = pytest.mark.slow

NAMES = [f"client-{n}" for n in range(5)]
ROUNDING = 1e-5
steps = pytest.mark.parametrize("step", STEPS, ids=lambda step: step.message_type)


@pytest.fixture
def wire(large_table, tmp_path):
    return Wire(large_table, tmp_path, clients=5, partition="dirichlet:2")


def step_taken(wire, number):
    return wire.model_before(number + 1) - wire.model_before(number)


def weights(harness):
    return np.frombuffer((harness.path / "model.float32.tflite").read_bytes(), np.uint8)


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"strategy": "fedadam", "class_weights": "balanced", "dropout": 0.2},
        {"prune": 0.5, "clusters": 8, "update_encoding": "float32"},
        {"dp_noise": 0.05, "allow_unprotected_statistics": True},
    ],
    ids=["plain", "dropout", "compressed", "private"],
)
def test_it_gives_the_scaling_and_the_scores_of_an_open_run(wire, tmp_path, values):
    open_run = Harness(wire.table, tmp_path / "open", 5, wire.partition)
    secure, plain = wire.run(**values), open_run.run(model="mlp", **values)
    ours, theirs = wire.folder.schema(), open_run.folder.schema()
    assert ours.classes == theirs.classes
    assert ours.mean + ours.scale == pytest.approx(theirs.mean + theirs.scale, rel=1e-9)
    assert (secure.data, secure.epsilon) == (plain.data, plain.epsilon)
    for precision, result in secure.files.items():
        expected = plain.files[precision].clients
        assert result.clients.rows == expected.rows
        assert result.clients.accuracy == pytest.approx(expected.accuracy, abs=0.011)
    losses = [run.files["float32"].clients.loss for run in (secure, plain)]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)


def test_a_private_update_is_clipped_on_the_device(wire):
    private = {"dp_noise": 1e-4, "dp_clip": 0.01, "allow_unprotected_statistics": True}
    wire.run(rounds=2, **private)
    changes = [change for change, _ in wire.updates(1).values()]
    expected = np.mean([0.01 * change / np.linalg.norm(change) for change in changes], axis=0)
    assert step_taken(wire, 1) == pytest.approx(expected, abs=2e-6)


@steps
def test_with_a_device_lost_the_step_is_the_mean_of_those_who_counted(wire, step):
    wire.fault = losing(["client-1"], step, in_round=1)
    assert wire.run(rounds=2).status == "completed"
    counted = [n for n in NAMES if n != "client-1" or step is messages.UnmaskRequest]
    assert wire.unmasked(1) == {frozenset(counted)}
    assert step_taken(wire, 1) == pytest.approx(wire.mean_of(1, counted), abs=ROUNDING)


@steps
def test_with_too_many_lost_nothing_is_unmasked(wire, step):
    wire.fault = losing(NAMES[:3], step, in_round=2)
    summary = wire.run()
    assert (summary.status, summary.rounds_run) == ("aborted", 1)
    assert "client-0" in summary.reason and not wire.unmasked(2)


def test_a_sum_short_of_the_quorum_is_not_unmasked(wire):
    wire.fault = losing(["client-1"], messages.MaskRequest, in_round=1)
    assert wire.run(quorum=5).status == "aborted"
    assert not wire.unmasked(1)


def kill_after(wire, step):
    def after(name, request, number):
        if number == 2 and name == NAMES[-1] and isinstance(request, step):
            raise Killed

    wire.after = after
    with pytest.raises(Killed):
        wire.run()
    wire.after = lambda *_: None


@steps
def test_a_killed_server_resumes_to_the_model_of_an_unbroken_run(wire, tmp_path, step):
    unbroken = Wire(wire.table, tmp_path / "unbroken", 5, wire.partition)
    unbroken.run()
    kill_after(wire, step)
    assert wire.resume().status == "completed"
    assert (weights(wire) == weights(unbroken)).all()
    assert wire.unmasked(2) == {frozenset(NAMES)}


@steps
def test_a_resume_without_one_device_never_gives_a_second_sum(wire, step):
    kill_after(wire, step)
    wire.absent = ("client-1",)
    assert wire.resume().status == "completed"
    (counted,) = wire.unmasked(2)
    if step is messages.UnmaskRequest:
        assert counted == set(NAMES) and wire.told("round 2", "given up")
        assert not step_taken(wire, 2).any()
    else:
        assert counted == set(NAMES) - {"client-1"}
        assert step_taken(wire, 2) == pytest.approx(wire.mean_of(2, counted), abs=ROUNDING)


def test_a_resume_with_one_more_device_gives_the_same_sum_again(wire):
    wire.fault = losing(["client-1"], messages.SumRequest, in_round=2)
    kill_after(wire, messages.UnmaskRequest)
    wire.fault = lambda *_: None
    assert wire.resume().status == "completed"
    (counted,) = wire.unmasked(2)
    assert step_taken(wire, 2) == pytest.approx(wire.mean_of(2, counted), abs=ROUNDING)


def test_the_devices_refuse_a_second_sum_even_if_the_server_asks_for_it(wire):
    kill_after(wire, messages.UnmaskRequest)
    wire.absent = ("client-1",)
    wire.tamper = lambda name, request, reply: (
        msgspec.structs.replace(reply, earlier=()) if hasattr(reply, "earlier") else reply
    )
    assert wire.resume().status == "aborted"
    assert wire.unmasked(2) == {frozenset(NAMES)}


def test_a_spoiled_sum_moves_no_weight_and_is_told(wire):
    def flip(name, request, reply):
        if name == "client-2" and isinstance(request, messages.MaskRequest) and wire.seeds:
            return msgspec.structs.replace(reply, content=reply.content[::-1])
        return reply

    wire.tamper = flip
    summary = wire.run()
    assert (summary.status, summary.rounds_run) == ("aborted", 0)
    assert "spoiled" in summary.reason and any("spoiled" in text for text in summary.warnings)


def test_a_device_in_other_units_leaves_itself_out_and_no_figure_is_quoted(wire):
    def in_millimetres(x, y):
        x[:, 3] *= 1000

    wire.spoil = only("client-2", lambda table: edited(table, in_millimetres))
    summary = wire.run()
    assert [*summary.left_out] == ["client-2"] and "'d'" in summary.left_out["client-2"]
    assert not any(map(str.isdigit, summary.left_out["client-2"]))
    assert summary.test_accuracy["int8"] > 0.95


def test_the_gate_passes_a_sound_model_and_holds_back_a_worse_one(wire, registry):
    assert isinstance(published(wire, registry), Version)
    assert isinstance(published(wire, registry, seed=0, rounds=5), Version)
    worse = published(wire, registry, rounds=1, learning_rate=0.002)
    assert isinstance(worse, HeldBack) and registry.live("pets").version == 2


def traces(wire):
    """Each device's own figures, in every form in which the server might be sent or store them."""
    found = {}
    for name, request, _ in wire.received:
        if isinstance(request, messages.SumRequest):
            summand = msgspec.msgpack.decode(request.summand, type=summands.Summand)
            survey = wire.data[name].survey()
            for own, asked, reply in wire.own:
                if (own, asked.message_type) == (
                    name,
                    request.asked_type,
                ) and msgspec.msgpack.encode(bare(asked)) == request.asked:
                    vector = fixed_point.encode(summand.fields(), summand.figures(reply, survey))
                    found[vector] = found[vector[:48]] = f"{name}'s {type(summand).__name__}"
    for name, request, reply in wire.own:
        figures = []
        if isinstance(request, messages.SurveyRequest):
            figures = [*reply.survey.mean, *reply.survey.variance, *reply.survey.magnitude]
            found[msgspec.msgpack.encode(reply.survey.class_counts)] = f"{name}'s class counts"
        elif isinstance(reply, messages.TrainReply):
            figures = [reply.loss]
            found[reply.update["update"].array()[:8].tobytes()] = f"{name}'s update"
        elif isinstance(reply, messages.ScoreReply):
            figures = [reply.loss]
        elif isinstance(reply, messages.CalibrateReply):
            figures = [high for _, high in reply.ranges.values() if high % 1]
        for figure in figures:
            for form in (struct.pack(">d", figure), f"{figure:.12g}"[:12].encode()):
                found[form] = f"{name}'s {figure} in {request.message_type}"
    return {trace: what for trace, what in found.items() if len(trace) >= 8}


def bare(request):
    return msgspec.structs.replace(request, attachments=())


def leaks(wire, **values):
    stored = []

    def store(event):
        stored.extend(path.read_bytes() for path in wire.path.rglob("*") if path.is_file())
        stored.append(repr(event).encode())

    wire.on_event = store
    wire.run(rounds=2, **values)
    seen = b"".join([*(body for _, _, body in wire.received), *dict.fromkeys(stored)])
    sought = traces(wire)
    assert len(sought) > 200
    return {what for trace, what in sought.items() if trace in seen}


def test_nothing_that_the_server_receives_or_stores_has_a_devices_own_figures(wire):
    assert not leaks(wire)
    with (wire.path / "clients.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {row["client"] for row in rows} == set(NAMES) and all(r["cpu_seconds"] for r in rows)
    own = ("rows", "train_loss", "held_out_rows", "loss", "accuracy", "samples_per_second")
    assert not any(row[column] for row in rows for column in own)


def test_that_search_finds_every_kind_if_masking_is_switched_off(wire, monkeypatch):
    monkeypatch.setattr(masking.Total, "add_mask", lambda *_: None)
    kinds = ("Sizes", "Statistics", "Updates", "Reaches", "Scores")
    found = {what.split()[1] for what in leaks(wire)}
    assert found >= set(kinds)


def test_that_search_finds_them_in_an_open_run(wire):
    found = " ".join(leaks(wire, secure_aggregation=False))
    assert all(kind in found for kind in ("update", "class counts", "evaluate", "calibrate"))


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"strategy": "median"}, "median"),
        ({"strategy": "trimmed-mean"}, "trimmed-mean"),
        ({"strategy": "qfedavg"}, "qfedavg"),
        ({"dp_noise": 1, "dp_sampling": "fixed", "public_data": "."}, "dp_sampling"),
    ],
)
def test_what_needs_a_devices_own_figures_is_refused(values, named):
    with pytest.raises(InputError, match=f"{named}.*--secure-aggregation"):
        check_settings(Settings(secure_aggregation=True, **values), seeded=True)


def test_two_devices_are_too_few(table, tmp_path):
    with pytest.raises(EdgefedError, match="--secure-aggregation needs 3"):
        Wire(table, tmp_path, clients=2).run()


def test_batch_normalisation_is_measured_as_in_an_open_run(wire, tmp_path):
    open_run = Harness(wire.table, tmp_path / "open", 5, wire.partition)
    runs = (own.run(model="blond-cnn", rounds=2, learning_rate=0.05) for own in (wire, open_run))
    secure, plain = (summary.files["float32"].clients for summary in runs)
    assert any(isinstance(request, messages.MeasureRequest) for _, request, _ in wire.own)
    assert secure.loss == pytest.approx(plain.loss, rel=0.05)


def test_an_agent_that_requires_it_answers_nothing_in_the_open(wire):
    wire.run(rounds=1)
    device = wire.device("client-0", Engines())
    device.only_sums = lambda: True
    asked = {type(request): request for _, request, _ in wire.own}
    assert asked.keys() >= {messages.SurveyRequest, messages.TrainRequest, messages.ScoreRequest}
    for kind, request in asked.items():
        if kind is messages.OutlineRequest:
            assert not any(device.answer(request).survey.mean)
        else:
            with pytest.raises(EdgefedError, match="--secure-aggregation"):
                device.answer(request)
