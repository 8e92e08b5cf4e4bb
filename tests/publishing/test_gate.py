"""The rules, on counts that can be checked by hand."""

import numpy as np
import pytest

from edgefed_server.publishing.gate import Evidence, Recall, next_baseline, objection


def got(*percent, rows=1000):
    return {
        name: Recall(rows, round(rows * p / 100)) for name, p in zip("abcd", percent, strict=False)
    }


GOOD = got(90, 90, 90)


def verdict(new, live=GOOD, then=GOOD, new_test=None, live_test=None):
    return objection(Evidence(new, live, then, new_test or {}, live_test or {}, {}))


def test_a_small_loss_passes_and_a_clear_one_does_not():
    assert verdict(got(88.5, 88.5, 88.5)) is None
    assert "87.0% against 90.0%" in verdict(got(87, 87, 87))


def test_few_rows_need_a_wider_gap_but_never_more_than_ten_points():
    live = got(90, 90, 90, rows=20)
    assert verdict(got(85, 80, 85, rows=20), live, live) is None
    assert "clearly below" in verdict(got(75, 80, 80, rows=20), live, live)


def test_a_model_that_gives_up_a_rare_class_is_held_back_despite_its_accuracy():
    live = {"usual": Recall(9900, 9400), "fault": Recall(100, 90)}
    new = {"usual": Recall(9900, 9900), "fault": Recall(100, 0)}
    assert "50.0% against 92.5%" in verdict(new, live, live)


def test_a_new_class_may_cost_the_old_ones_a_little():
    assert verdict(got(80, 90, 90, 85)) is None
    assert "new classes cost too much" in verdict(got(45, 90, 90, 50))


def test_a_forgotten_class_counts_as_all_wrong():
    assert "66.7% against 90.0%" in verdict(got(100, 100))


def test_nothing_to_compare_on_holds_the_model_back():
    assert "no held-out rows" in verdict({}, {})


@pytest.mark.parametrize(
    ("new", "live"),
    [
        pytest.param(got(34, 33, 35), got(33, 33, 33), id="all shuffled"),
        pytest.param(got(82, 82, 82), got(82, 82, 82), id="some shuffled"),
        pytest.param(got(90, 90, 90), got(5, 5, 5), id="all shifted, and learnt"),
        pytest.param(got(90, 90, 90), got(90, 5, 5), id="two swapped, and learnt"),
        pytest.param(got(90, 56, 56), got(90, 39, 39), id="two swapped on most devices"),
        pytest.param(got(100), got(33), id="stuck on one label"),
    ],
)
def test_corrupted_labels_are_found_though_the_new_model_is_no_worse_on_them(new, live):
    assert "labels may be wrong" in verdict(new, live)


def test_a_model_that_recovers_from_drift_is_published():
    assert verdict(got(86, 86, 86), live=got(70, 80, 75)) is None


def test_a_clear_gain_ends_the_baseline():
    recovered = Evidence(got(80, 80, 80), got(70, 70, 70), GOOD, {}, {}, baseline=GOOD)
    assert (objection(recovered), next_baseline(recovered)) == (None, {})


def test_a_test_file_tells_heavy_drift_from_swapped_labels():
    live = got(90, 5, 5)
    assert verdict(GOOD, live, new_test=GOOD, live_test=GOOD) is None
    assert "on the test data" in verdict(GOOD, live, new_test=live, live_test=GOOD)


@pytest.mark.parametrize("rows", [30, 400])
def test_chance_alone_rarely_holds_back_an_equally_good_model(rows):
    random = np.random.default_rng(0)

    def day():
        return {name: Recall(rows, random.binomial(rows, 0.92)) for name in "abcdefg"}

    assert sum(verdict(day(), day(), day()) is not None for _ in range(365)) <= 0.05 * 365
