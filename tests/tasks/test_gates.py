"""The rules of docs/tasks.md, on scores that can be checked by hand."""

import pytest

from edgefed_common.tasks import Score
from edgefed_server.publishing import alarm_gate, quantity_gate
from edgefed_server.publishing.evidence import Scores


def errors(mae, rows=10_000):
    """Always answering the mean is off by 100, so a difference of 1 is negligible."""
    return Score(rows, 0, rmse=1.25 * mae, mae=mae, mean_mae=100)


def alarms(false, caught, rows=10_000):
    return Score(rows, 0, false_alarms=false, probes_caught=caught)


def quantity_verdict(new, live, then=None, tests=(None, None), earlier=None):
    scores = Scores(new, live, then or live, *tests, devices=3)
    return quantity_gate.objection(scores, scores, earlier)


def alarm_verdict(new, live, tests=(None, None)):
    scores = Scores(new, live, live, *tests, devices=3)
    return alarm_gate.objection(scores, scores)


@pytest.mark.parametrize(("rows", "passes", "fails"), [(10_000, 22.9, 23.1), (4, 30.9, 31.1)])
def test_an_error_may_rise_by_a_tenth_and_on_few_rows_by_half(rows, passes, fails):
    assert quantity_verdict(errors(passes, rows), errors(20, rows)) is None
    assert f"{fails} against 20.0" in quantity_verdict(errors(fails, rows), errors(20, rows))


def test_after_a_drift_only_a_clearly_better_model_passes():
    assert quantity_verdict(errors(25), errors(40), errors(20)) is None
    assert "risen from 20.0 to 40.0" in quantity_verdict(errors(39), errors(40), errors(20))


def test_a_slow_decline_is_measured_from_where_it_began():
    scores = Scores(errors(28), errors(28), errors(20), None, None, devices=3)
    assert quantity_gate.objection(scores, scores, None) is None
    earlier = quantity_gate.next_earlier_mae(scores, None)
    assert quantity_verdict(errors(39), errors(39), errors(28)) is None
    assert "from 20.0" in quantity_verdict(errors(39), errors(39), errors(28), earlier=earlier)


def test_a_failed_reference_sensor_is_not_learnt_unless_test_data_vouches():
    collapsed = errors(1), errors(90), errors(20)
    assert "labels may be wrong" in quantity_verdict(*collapsed)
    assert quantity_verdict(*collapsed, tests=(errors(20), errors(20))) is None
    assert "test data" in quantity_verdict(*collapsed, tests=(errors(90), errors(20)))


@pytest.mark.parametrize(("rows", "passes", "fails"), [(10_000, 0.059, 0.061), (5, 0.2, 0.22)])
def test_false_alarms_may_rise_by_five_points_and_on_few_rows_by_twenty(rows, passes, fails):
    live = alarms(0.01, 0.8, rows)
    assert alarm_verdict(alarms(passes, 0.8, rows), live) is None
    assert "more alarms" in alarm_verdict(alarms(fails, 0.9, rows), live)


def test_a_blinder_model_passes_only_if_it_saves_as_many_false_alarms():
    assert "60.0% against 80.0%" in alarm_verdict(alarms(0, 0.6), alarms(0.01, 0.8))
    assert alarm_verdict(alarms(0, 0.6), alarms(0.2, 0.8)) is None


def test_the_test_rows_can_hold_an_anomaly_model_back():
    same = alarms(0.01, 0.8)
    assert "test rows" in alarm_verdict(same, same, (alarms(0.3, 0.8), same))


def test_nothing_to_compare_on_holds_a_model_back():
    assert "no held-out rows" in quantity_verdict(None, None)
    assert "no held-out rows" in alarm_verdict(None, None)
