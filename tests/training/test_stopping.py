from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from edgefed_common.messages import ScoreReply, Usage
from edgefed_common.tasks.classification import Classification
from edgefed_server.scores import capped, pool
from edgefed_server.training.state import Verdict
from edgefed_server.training.stopping import check_window, is_better
from tests.views.runs import score

check_window = partial(check_window, guess_loss=1.0)
is_better = partial(is_better, guess_loss=1.0)


def rounds(*pairs):
    return [{"pi": Verdict(1.0, loss, accuracy)} for loss, accuracy in pairs]


@pytest.mark.parametrize(
    ("later", "worse"),
    [
        ([(0.6, 0.7), (0.6, 0.8)], True),
        ([(0.6, 0.9), (0.6, 0.8)], False),
        ([(0.4, 0.7), (0.5, 0.8)], False),
        ([(0.4, 0.7), (0.6, 0.9)], False),
    ],
    ids=["both worse", "only the loss", "only the accuracy", "the same"],
)
def test_a_window_is_worse_only_when_loss_and_accuracy_both_are(later, worse):
    window = check_window(rounds((0.4, 0.7), (0.6, 0.9), *later), round_number=4, size=2)
    assert (window.previous_loss, window.previous_accuracy) == pytest.approx((0.5, 0.8))
    assert window.worse == worse


def test_windows_are_checked_only_every_nth_round_and_once_there_are_two():
    history = rounds(*[(1.0, 0.5)] * 12)
    assert [n for n in range(1, 13) if check_window(history[:n], n, size=3)] == [6, 9, 12]


def test_a_device_with_hard_data_that_joins_late_does_not_stop_training():
    history = rounds((0.5, 0.8), (0.4, 0.9))
    history[1]["hard"] = Verdict(5.0, 3.0, 0.1)
    assert not check_window(history, round_number=2, size=1).worse


def test_a_round_is_not_best_merely_because_a_device_with_hard_data_was_away():
    best = {"easy": Verdict(1.0, 0.2, 0.9), "hard": Verdict(1.0, 2.0, 0.5)}
    assert not is_better({"easy": Verdict(1.0, 0.3, 0.9)}, best)
    assert is_better({"easy": Verdict(1.0, 0.1, 0.9)}, best)
    assert not is_better({}, best)


def test_one_faithful_device_does_not_judge_for_a_fleet_that_comes_and_goes():
    good, bad = Verdict(1.0, 0.1, 0.9), Verdict(1.0, 0.9, 0.1)
    assert is_better({"a": bad, "b": good, "c": good}, {"a": good, "d": bad, "e": bad})


def test_one_device_of_five_can_neither_stop_training_nor_keep_an_old_round():
    before = dict.fromkeys("abcde", Verdict(1.0, 0.5, 0.8))
    after = dict.fromkeys("abcd", Verdict(1.0, 0.49, 0.81)) | {"e": Verdict(10.0, 5.0, 0.0)}
    assert is_better(after, before)
    assert not check_window([before, after], 2, size=1).worse


def test_one_device_of_five_cannot_hide_that_the_others_got_worse():
    before = dict.fromkeys("abcd", Verdict(1.0, 0.5, 0.8)) | {"e": Verdict(10.0, 5.0, 0.0)}
    after = dict.fromkeys("abcd", Verdict(1.0, 0.9, 0.6)) | {"e": Verdict(10.0, 0.0, 1.0)}
    assert not is_better(after, before)
    assert check_window([before, after], 2, size=1).worse


def test_the_only_device_with_a_class_may_gain_at_a_small_cost_to_the_rest():
    before = dict.fromkeys("ab", Verdict(1.0, 0.01, 1.0)) | {"faults": Verdict(1.0, 1.0, 0.7)}
    after = dict.fromkeys("ab", Verdict(1.0, 0.03, 0.99)) | {"faults": Verdict(1.0, 0.1, 0.97)}
    assert is_better(after, before)


def test_no_claimed_row_count_weighs_more_than_the_ratio_times_the_median():
    assert capped({"a": 100, "liar": 10**12}, 10) == {"a": 100, "liar": 1000}


def test_pooled_scores_weigh_devices_by_their_rows():
    usage = Usage(0, 0, 0)
    replies = {
        "a": ScoreReply(1.0, [(0, 0, 3), (1, 0, 1)], usage),
        "b": ScoreReply(4.0, [(1, 1, 2)], usage),
        "none held out": ScoreReply(0.0, [], usage),
    }
    pooled = pool({name: r.tally() for name, r in replies.items()}, Classification(("x", "y")), 10)
    assert (pooled.rows, pooled.loss, pooled.confusion) == (6, 2.0, [[3, 0], [1, 2]])


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("seed", range(5))
def test_scores_agree_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    true, guessed = random.integers(4, size=30), random.integers(1, 5, size=30)
    found = score(0.0, metrics.confusion_matrix(true, guessed, labels=range(6)))
    assert found.accuracy == pytest.approx(metrics.accuracy_score(true, guessed))
    assert found.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(true, guessed))
    assert found.macro_f1 == pytest.approx(metrics.f1_score(true, guessed, average="macro"))
