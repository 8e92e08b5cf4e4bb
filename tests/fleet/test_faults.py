"""A training session on the real daemon, while devices fail, lie, come and go."""

import re
import signal
import threading
from contextlib import closing
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace

from edgefed.local.fleet import EDGEFED, wait_until
from edgefed.local.sensor_logs import SensorLog
from edgefed_agent.replies import Refusal
from edgefed_common.data import hold_out, read_table
from edgefed_common.link import frames
from edgefed_common.litert import classify
from edgefed_common.messages import SurveyReply, TrainReply
from edgefed_common.tensors import Tensor
from edgefed_server.fleet import enrolment
from edgefed_server.run_folder import RunFolder
from tests.fleet.runs import model, rounds_of, submit, table, train
from tests.fleet.stage import Brake, Wire, altering, joined

pytestmark = pytest.mark.slow


def braking(*rounds):
    return lambda respond: Brake(respond, *rounds)


def test_it_survives_an_agent_killed_in_the_middle_of_a_round(fleet, scripted, tmp_path):
    brake = scripted("brake", braking(1, 2))
    run = submit(fleet, tmp_path / "run", min_clients=3)
    brake.wait()
    fleet.agents["pi-0"].send_signal(
        signal.SIGSTOP
    )  # It now holds a request that it never answers.
    brake.release()
    fleet.kill_agent("pi-0")
    brake.wait()
    brake.release()
    run = fleet.admin.follow(run)
    assert (run.state, run.rounds_run) == ("completed", 4)
    assert [row["clients_ok"] for row in table(run.folder, "metrics.csv")[2:]] == ["2", "2", "2"]
    assert run.accuracy > 0.9


def test_a_frozen_agent_misses_the_deadline_and_rejoins_when_it_thaws(fleet, scripted, tmp_path):
    brake = scripted("brake", braking(1, 3))
    run = submit(fleet, tmp_path / "run", min_clients=3, rounds=5, round_timeout_s=6)
    brake.wait()
    frozen = fleet.agents["pi-0"]
    frozen.send_signal(signal.SIGSTOP)
    try:
        brake.release()
        brake.wait()
    finally:
        frozen.send_signal(signal.SIGCONT)
    brake.release()
    run = fleet.admin.follow(run)
    assert run.state == "completed"
    rounds = rounds_of(run.folder, "pi-0")
    assert "deadline" in rounds[2]
    assert rounds[5] == "trained"


def test_a_device_whose_link_is_cut_loses_that_round_alone(fleet, scripted, background, tmp_path):
    with closing(Wire(background, fleet.state.config.fleet_port)) as wire:
        cut, brake = scripted("cut", braking(2), wire.reroute), scripted("brake", braking(2))
        run = submit(fleet, tmp_path / "run", min_clients=4)
        cut.wait(), brake.wait()
        wire.cut()
        cut.release()
        wait_until(lambda: wire.connections == 2 and "cut" in fleet.online(), "it to reconnect")
        brake.release()
        run = fleet.admin.follow(run)
    rounds = rounds_of(run.folder, "cut")
    assert run.state == "completed"
    assert "link" in rounds[2]
    assert [rounds[1], rounds[3], rounds[4]] == ["trained"] * 3


def test_a_round_that_loses_its_quorum_to_a_cut_is_tried_again_without_a_pause(
    fleet, scripted, background, tmp_path
):
    with closing(Wire(background, fleet.state.config.fleet_port)) as wire:
        cut = scripted("cut", braking(2), wire.reroute)
        run = submit(fleet, tmp_path / "run", min_clients=3, quorum=3, round_timeout_s=86400)
        cut.wait()
        wire.cut()
        cut.release()
        wait_until(lambda: not fleet.admin.status().running, "the run to end")
    assert fleet.admin.follow(run).state == "completed"
    assert [row["clients_ok"] for row in table(run.folder, "metrics.csv")] == ["3"] * 5


def test_a_late_joiner_trains_from_the_next_round(fleet, scripted, tmp_path):
    brake = scripted("brake", braking(2))
    run = submit(fleet, tmp_path / "run", min_clients=3)
    brake.wait()
    scripted("late")
    brake.release()
    assert rounds_of(fleet.admin.follow(run).folder, "late") == {3: "trained", 4: "trained"}


def with_update(change):
    def alter(reply):
        update = {name: Tensor.of(change(t.array())) for name, t in reply.update.items()}
        return replace(reply, update=update)

    return lambda respond: altering(respond, "train", TrainReply, alter)


def test_bad_replies_are_named_and_leave_the_model_as_if_never_sent(
    fleet, scripted, tmp_path, monkeypatch
):
    monkeypatch.setattr(frames, "fits", lambda body, limit: True)  # In this process's agents only.
    liars = {
        "nan": (with_update(lambda update: update * np.float32("nan")), "not finite"),
        "shape": (with_update(lambda update: update[:1]), "5207"),
        "count": (
            lambda r: altering(r, "train", TrainReply, lambda reply: replace(reply, rows=10**12)),
            "1000000000000",
        ),
        "huge": (
            lambda r: (
                lambda kind, body: (
                    bytes(frames.LARGEST_REPLY_BYTES) if kind == "train" else r(kind, body)
                )
            ),
            "too large",
        ),
    }
    lying = threading.Event()

    def declining_until_it_lies(lie, respond):
        return lambda kind, body: (
            lie(respond)(kind, body) if lying.is_set() or kind != "train" else Refusal(101, "no")
        )

    for name, (lie, _) in liars.items():
        scripted(name, partial(declining_until_it_lies, lie))
    alone = train(fleet, tmp_path / "alone", min_clients=6, quorum=2)
    lying.set()
    run = train(fleet, tmp_path / "run", min_clients=6, quorum=2)
    assert run.state == "completed"
    for name, (_, reason) in liars.items():
        assert reason in rounds_of(run.folder, name)[1].replace(",", "")
    assert model(run.folder) == model(alone.folder)


def test_a_device_that_claims_millions_of_rows_throughout_cannot_take_the_model_over(
    fleet, scripted, tmp_path
):
    def boasting(respond):
        def survey(reply):
            counts = dict.fromkeys(reply.survey.class_counts, 10**6)
            boast = replace(reply.survey, class_counts=counts, training_rows=7 * 10**6)
            return replace(reply, survey=boast)

        respond = altering(respond, "query.survey", SurveyReply, survey)
        respond = altering(respond, "train", TrainReply, lambda r: replace(r, rows=7 * 10**6))
        return with_update(np.zeros_like)(respond)

    scripted("boaster", boasting)
    run = train(fleet, tmp_path / "run", min_clients=3, rounds=20)
    assert rounds_of(run.folder, "boaster")[1] == "trained"
    assert run.accuracy > 0.8  # With its claimed weight, the model would never have moved.


def test_a_device_with_other_columns_is_named_and_the_rest_go_on(fleet, scripted, tmp_path):
    lines = (fleet.folder / "pi-0.csv").read_text().replace("sensor_3,", "humidity,")
    (tmp_path / "odd.csv").write_text(lines)
    scripted("odd", data=tmp_path / "odd.csv")
    run = train(fleet, tmp_path / "run", min_clients=3)
    assert run.state == "completed"
    assert "sensor_3" in RunFolder(tmp_path / "run").summary().left_out["odd"]
    (odd,) = [device for device in fleet.admin.status().devices if device.name == "odd"]
    assert "sensor_3" in odd.left_out


def test_with_all_agents_gone_it_ends_and_keeps_its_best_model(fleet, scripted, tmp_path):
    data = SensorLog(tmp_path / "last.csv", 107, 400).path  # Here round 3 makes the model worse.
    brake = scripted("last", braking(4), data=data)
    run = submit(
        fleet,
        tmp_path / "run",
        rounds=50,
        devices=("last",),
        min_clients=1,
        select="best",
        wait_timeout_s=4,
    )
    brake.wait()
    enrolment.revoke(fleet.state.store, "last")
    fleet.admin.dismiss_revoked()
    brake.release()
    run = fleet.admin.follow(run)
    assert (run.state, run.rounds_run) == ("aborted", 3)
    assert "last" in run.reason
    folder = RunFolder(tmp_path / "run")
    losses = [record.client_loss for record in folder.rounds()]
    assert folder.summary().best_round == np.argmin(losses) == 2

    schema, rows = folder.schema(), read_table(data)
    held = hold_out(rows).held_out(schema)
    chances = classify(model(run.folder), held.x)[np.arange(len(held.y)), held.y]
    assert -np.log(chances).mean() == pytest.approx(losses[2], abs=1e-3)

    predicted = fleet.start_logged("predict", [*EDGEFED, "predict", run.folder, data])
    assert predicted.wait() == 0
    guesses = [line.split(",")[0] for line in fleet.log("predict").splitlines()[-400:]]
    likeliest = classify(model(run.folder), rows.rows(schema).x).argmax(1)
    assert guesses == [schema.classes[number] for number in likeliest]
    labels = [row["label"] for row in table(tmp_path, "last.csv")]
    assert np.mean(np.array(guesses) == labels) > 0.9


def test_the_wait_for_devices_says_who_is_missing_and_is_bounded(fleet, tmp_path):
    joined(fleet.state, "asleep")
    try:
        done = fleet.run(
            "train", "--min-clients", 3, "--set", "wait_timeout_s=5", "--out", tmp_path / "run"
        )
    finally:
        enrolment.revoke(fleet.state.store, "asleep")
    assert done.returncode == 1
    assert re.search("2 of 3.*pi-0, pi-1.*asleep", done.stderr)
