"""The functions of edgefed.h, on the rig. test_answers.py says what its sensor gives."""

import pytest
from msgspec.structs import replace

from tests.firmware.bundles import SCHEMA, bundle, sigmoid

PENDING, LABEL = 0, 1


def test_a_sample_gets_a_decision_once_there_is_a_model(run_rig, state):
    content = bundle(state.signing_key(), 2, schema=replace(SCHEMA, features=("a", "broken")))
    before, _, after, status = run_rig("scripted", "give", content, "poll", "give", "status")
    assert (before["status"], before["kind"]) == ("no model yet", PENDING)
    assert after == {
        "status": "ok",
        "kind": LABEL,
        "label": "dog",
        "index": 1,
        "confidence": pytest.approx(sigmoid(1), abs=1 / 256),
        "suspect": "broken",
        "suspect_count": 1,
        "version": 2,
    }
    assert (status["answers"], status["suspect_answers"], status["reset"]) == (1, 1, "brownout")


@pytest.mark.parametrize(
    ("label", "copy"),
    [
        ("x" * 127, "x" * 127),
        ("x" * 128, "x" * 124 + "..."),
        ("x" + "北" * 50, "x" + "北" * 41 + "..."),
    ],
    ids=["fits", "one over", "no half character"],
)
def test_a_label_that_does_not_fit_says_so(run_rig, state, label, copy):
    content = bundle(state.signing_key(), 1, schema=replace(SCHEMA, classes=(label, "dog")))
    assert run_rig("scripted", content, "poll", "give")[1]["label"] == copy


@pytest.mark.parametrize(
    ("room", "refusal"),
    [("slot=12288", "larger than the flash slot"), ("arena=200", "larger arena")],
)
def test_an_application_with_less_room_refuses_what_does_not_fit(run_rig, state, room, refusal):
    poll, status = run_rig("scripted", room, bundle(state.signing_key(), 1), "poll", "status")
    assert (poll["flash_operations"], status["version"]) == (0, 0)
    assert refusal in status["refusal"]


def test_the_room_that_a_bundle_asks_for_is_enough(run_rig, state):
    content = bundle(state.signing_key(), 1, padding_bytes=0)
    arena = f"arena={int.from_bytes(content[56:60], 'little')}"
    *_, decision = run_rig("scripted", "slot=8192", arena, content, "poll", "boot", "give")
    assert decision["label"] == "cat"


def test_a_line_that_lost_bytes_gets_an_error_and_not_an_answer(run_rig, state):
    lines = "feed=1,2", "lose", "feed=1\n1,21\n"
    _, error, answer = run_rig("scripted", bundle(state.signing_key(), 1), "poll", *lines)
    assert "lost" in error["error"]
    assert answer["label"] == "cat"
