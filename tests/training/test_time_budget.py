"""--time-budget, on clocks that the tests set."""

import itertools
import shutil

import pytest

from edgefed_common import messages
from edgefed_common.errors import InputError
from edgefed_common.settings import Settings
from edgefed_server.training import check_settings
from tests.training.harness import Harness, changing

# One row a step, so that the 100 rows or so of each client take many invocations.
SETTINGS = {"batch_size": 1, "learning_rate": 0.01, "rounds": 3, "select": "last"}
SLOW = "client-1"


def ticking(slow_tick_s):
    """Each look at the slow client's clock takes this long. The others' clocks stand still."""
    return lambda name: itertools.count(0, slow_tick_s if name == SLOW else 0).__next__


def shares(harness):
    found = {}
    for record in harness.folder.clients():
        if record.status == "trained":
            found.setdefault(record.client, []).append(record.work_share)
    return found


def test_a_slow_device_sends_what_it_has_and_the_rest_finish(table, tmp_path):
    harness = Harness(table, tmp_path, clock_of=ticking(1))
    harness.run(time_budget_s=3, **SETTINGS)
    found, rows = shares(harness), harness.data[SLOW].survey().training_rows
    assert found.pop(SLOW) == pytest.approx([3 * 2 / rows] * 3)  # Two steps between looks
    assert list(found.values()) == [[1, 1, 1]] * 3


def test_a_budget_that_nobody_spends_changes_nothing(table, tmp_path):
    budgeted, plain = Harness(table, tmp_path / "a"), Harness(table, tmp_path / "b")
    budgeted.run(time_budget_s=1000, **SETTINGS)
    plain.run(**SETTINGS)
    assert budgeted.folder.model("float32") == plain.folder.model("float32")
    assert shares(plain)[SLOW] == [None] * 3


def test_a_resumed_round_takes_the_same_steps_whatever_the_clock_says(table, tmp_path):
    whole = Harness(table, tmp_path / "whole", clock_of=ticking(1))
    resumed = Harness(table, tmp_path / "resumed", clock_of=ticking(0.3))
    trained = []

    def crash_in_the_last_round(name, request, reply):
        trained.extend([name] * isinstance(request, messages.TrainRequest))
        if isinstance(request, messages.EvaluateRequest) and trained.count(SLOW) == 3:
            shutil.copytree(whole.path, resumed.path, dirs_exist_ok=True)
        return reply

    whole.tamper = crash_in_the_last_round
    whole.run(time_budget_s=3, **SETTINGS)
    resumed.settings = whole.settings
    assert len(resumed.folder.rounds()) == 3
    resumed.resume()
    assert resumed.folder.model("float32") == whole.folder.model("float32")
    assert shares(resumed) == shares(whole)


def test_an_agent_that_knows_no_budget_still_trains_and_is_named(table, tmp_path):
    harness = Harness(table, tmp_path, tamper=changing(messages.SurveyReply, [SLOW], abilities=()))
    harness.run(time_budget_s=1000, rounds=1)
    assert harness.told(SLOW, "--time-budget", "upgrade") and shares(harness)[SLOW] == [1]


@pytest.mark.parametrize("steps", [0, -1, 10**6])
def test_an_impossible_number_of_steps_is_refused(table, tmp_path, steps):
    harness = Harness(table, tmp_path, tamper=changing(messages.TrainReply, [SLOW], steps=steps))
    harness.run(time_budget_s=1000, rounds=1)
    assert SLOW not in shares(harness) and len(shares(harness)) == 3


def test_a_budget_must_leave_time_to_answer():
    with pytest.raises(InputError, match="--round-timeout"):
        check_settings(Settings(time_budget_s=300))
