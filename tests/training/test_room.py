"""A device with too little memory for the plan is left out before the plan is sent."""

import pytest

from edgefed_common import messages
from edgefed_common.errors import InputError
from tests.training.harness import Harness, changing

SMALL = "client-1"


def test_a_device_without_room_is_left_out_with_advice_and_gets_no_plan(table, tmp_path):
    asked, limited = [], changing(messages.SurveyReply, [SMALL], room_mb=60)

    def tamper(name, request, reply):
        asked.append((name, type(request)))
        roomy = changing(messages.SurveyReply, [name], room_mb=285)
        return limited(name, request, roomy(name, request, reply))

    summary = Harness(table, tmp_path, tamper=tamper).run(rounds=1, min_clients=3)
    assert list(summary.left_out) == [SMALL]
    assert "60 MB" in summary.left_out[SMALL] and "--batch-size" in summary.left_out[SMALL]
    assert {kind for name, kind in asked if name == SMALL} == {messages.SurveyRequest}


def test_a_smaller_batch_makes_a_plan_fit(table, tmp_path):
    everyone = [f"client-{n}" for n in range(4)]
    harness = Harness(table, tmp_path, tamper=changing(messages.SurveyReply, everyone, room_mb=90))
    with pytest.raises(InputError, match="--batch-size"):
        harness.run(rounds=1, batch_size=8192)
    assert not harness.run(rounds=1, batch_size=32).left_out
