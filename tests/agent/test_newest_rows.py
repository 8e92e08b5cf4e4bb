"""Which rows are new, and which of their features have drifted."""

import numpy as np
import pytest
from msgspec.structs import replace

from edgefed_agent.newest_rows import TrainedOn, newest_rows
from edgefed_common.data import hold_out, table_from_arrays
from edgefed_server.monitoring.drift import changes
from tests.publishing.models import CLASSES, schema_of

ROWS = np.random.default_rng(0).normal(size=(1000, 3))


def data_of(x):
    return hold_out(table_from_arrays(x, np.resize(CLASSES, len(x)), ("a", "b", "c")))


@pytest.mark.parametrize("seed", range(20))
def test_the_rows_since_training_are_found_however_the_log_grew_and_rotated(seed):
    random = np.random.default_rng(seed)
    trained, added, most = random.integers((40, 30, 30), 500)
    lost = random.choice([0, random.integers(trained - 32), trained])
    then = TrainedOn.of(None, data_of(ROWS[:trained]))
    found = newest_rows(data_of(ROWS[lost : trained + added]), then, most, 10)
    expected = ROWS[: trained + added][-min(added, most) :]
    scored, _ = found.scored.rows(schema_of()).take(np.arange(found.survey.rows))
    assert found.new and scored == pytest.approx(expected, abs=1e-6)


def test_a_stuck_sensors_rows_are_new_though_they_repeat_the_old_ones():
    x = np.concatenate([ROWS[:100], np.ones((150, 3))])
    found = newest_rows(data_of(x), TrainedOn.of(None, data_of(x[:150])), 5000, 10)
    assert (found.new, found.survey.rows) == (True, 100)


@pytest.mark.parametrize(("added", "min_rows"), [(29, 10), (99, 100)])
def test_too_few_new_rows_are_not_reported_on_by_themselves(added, min_rows):
    data = data_of(ROWS[: 500 + added])
    found = newest_rows(data, TrainedOn.of(None, data_of(ROWS[:500])), 5000, min_rows)
    assert (found.new, found.survey.rows) == (False, 500 + added)
    assert len(found.scored) == data.survey().held_out_rows


def drifted(now, then, schema=None):
    found = changes(now, then, schema or schema_of(), judged=True)
    return [change.name for change in found if change.drift]


@pytest.mark.parametrize(
    ("change", "against_itself", "against_the_fleet"),
    [
        (lambda b: b, False, False),
        (lambda b: b + 0.7, False, False),
        (lambda b: b - 1.5, True, False),
        (lambda b: b + 1.5, True, True),
        (lambda b: 4 * b - 6, True, True),
        (lambda b: 0 * b + 2, True, False),
        (lambda b: np.where(np.arange(500) % 3, b, np.nan), True, False),
        (lambda b: np.where(np.arange(500) % 3, np.nan, b), True, True),
    ],
)
def test_a_device_that_always_stood_apart_drifts_only_when_it_changes(
    change, against_itself, against_the_fleet
):
    before, after = np.split(ROWS + np.array([0, 2, 0]), 2)
    after[:, 1] = change(after[:, 1])
    now, then = data_of(after).survey(), data_of(before).survey()
    assert drifted(now, then) == ["b"] * against_itself
    assert drifted(now, None) == ["b"] * against_the_fleet


@pytest.mark.parametrize(
    ("counts", "expected"),
    [({"low": 80, "HIGH": 20}, []), ({"high": 100}, ["c"]), ({"low": 70, "mid": 30}, ["c"])],
)
def test_categories_drift_when_they_are_unknown_or_their_shares_have_moved(counts, expected):
    schema = replace(schema_of(), categories=((), (), ("low", "high")), shares=((), (), (0.5, 0.5)))
    survey = data_of(ROWS).survey()
    then = replace(survey, categories={"c": {"low": 90, "high": 10}})
    assert drifted(replace(survey, categories={"c": counts}), then, schema) == expected
