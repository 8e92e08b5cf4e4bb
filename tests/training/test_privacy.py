import math
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.layout import Layout, TensorSpec
from edgefed_common.settings import Settings
from edgefed_server.privacy import mechanism
from edgefed_server.privacy.accountant import Accountant
from edgefed_server.privacy.ledger import Ledger
from edgefed_server.training import check_settings
from edgefed_server.training.aggregation.base import _moving as moving_weights


@pytest.mark.parametrize(
    ("sampling", "epsilons"),
    [("poisson", (50.2, 4.9, 3.1)), ("none", (94.6, 16.3, 11.6)), ("fixed", (301, 24.9, 14.3))],
)
def test_epsilon_for_fledges_set_up_matches_figures_computed_elsewhere(sampling, epsilons):
    accountant = Accountant(sampling, delta=1 / 13164, planned=9, population=45, rate=0.2)
    found = [accountant.epsilon(z, releases=10) for z in (0.3, 1.0, 1.3)]
    assert found == pytest.approx(epsilons, abs=0.051, rel=0.002)


def test_epsilon_without_sampling_satisfies_the_gaussian_mechanisms_exact_equation():
    epsilon = Accountant("none", 1e-5, 45, 45, 1.0).epsilon(4.5, releases=50)
    mu = math.sqrt(50) / 4.5

    def normal(x):
        return math.erfc(-x / math.sqrt(2)) / 2

    # Balle and Wang 2018, theorem 8.
    delta = normal(mu / 2 - epsilon / mu) - math.exp(epsilon) * normal(-mu / 2 - epsilon / mu)
    assert delta == pytest.approx(1e-5, rel=1e-4)


def test_the_noise_for_a_budget_spends_nearly_all_of_it_and_no_more():
    accountant = Accountant("none", 1e-5, 45, 45, 1.0)
    assert 7.98 < accountant.epsilon(accountant.noise_for(8, releases=50), releases=50) <= 8


def release(updates, size, clip_norm, *more):
    return mechanism.release(mechanism.clipped_sum(updates, clip_norm), size, clip_norm, *more)


def test_the_noise_has_the_deviation_that_the_accountant_assumes():
    z, clip_norm, planned = 1.5, 0.4, 10
    random = np.random.default_rng(0)
    releases = [release([], 50, clip_norm, z, planned, random) for _ in range(4000)]
    on_sum = np.std([mean * planned for mean, _ in releases]) / clip_norm
    on_count = np.std([share * planned for _, share in releases]) / 0.5
    # Each is now in units of its own sensitivity, and together they must amount to z.
    assert (on_sum**-2 + on_count**-2) ** -0.5 == pytest.approx(z, rel=0.01)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 2**32 - 1), st.floats(1e-3, 1e14), st.floats(0.01, 10))
def test_no_device_moves_the_sum_by_more_than_the_clip_norm(seed, size, clip_norm):
    random = np.random.default_rng(seed)
    others = list(random.normal(size=(4, 30)).astype(np.float32))
    extra = (random.normal(size=30) * size).astype(np.float32)
    (without, votes), (with_it, more_votes) = (
        release(updates, 30, clip_norm, 1.0, 5, np.random.default_rng(1))
        for updates in (others, [*others, extra])
    )
    assert np.linalg.norm(with_it - without) * 5 <= clip_norm * (1 + 1e-5)
    assert abs(more_votes - votes) * 5 == pytest.approx(0.5)


@pytest.mark.parametrize("start", [0.01, 100.0])
def test_the_clip_norm_converges_to_the_median_norm(start):
    random = np.random.default_rng(0)
    norms = np.linspace(1, 3, 45)
    updates = [np.array([norm], np.float32) for norm in norms]
    clip_norm, seen = start, []
    for _ in range(200):
        _, unclipped = release(updates, 1, clip_norm, 1.0, 45, random)
        clip_norm = mechanism.next_clip_norm(clip_norm, unclipped, quantile=0.5, most=1000)
        seen.append(clip_norm)
    assert np.mean(seen[100:]) == pytest.approx(2, rel=0.03)


def test_the_clip_norm_never_passes_its_cap():
    assert mechanism.next_clip_norm(0.49, unclipped_share=0, quantile=0.5, most=0.5) == 0.5


def test_moving_statistics_get_noise_unless_their_layer_is_frozen():
    tensors = {
        "0/frozen/gamma": False,
        "1/frozen/moving_mean": False,
        "2/live/gamma": True,
        "3/live/moving_mean": False,
    }
    layout = Layout(tuple(TensorSpec(name, (1,), on, False) for name, on in tensors.items()))
    assert moving_weights(layout).tolist() == [False, False, True, True]


def test_the_ledger_totals_each_device_over_training_sessions_after_reopening(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    for session, rounds in (("first", 4), ("second", 6)):
        for _ in range(rounds):
            ledger.charge(session, ["pi-1", "'; DROP TABLE charges; --"], 1.0)
    ledger.close()
    reopened = Ledger(tmp_path / "ledger")
    assert reopened.releases("second")["pi-1"] == 6
    assert list(reopened.totals(1 / 13164).values()) == pytest.approx([16.3, 16.3], abs=0.05)


def test_absorbing_another_ledger_keeps_the_higher_charge_of_each(tmp_path):
    old, new = Ledger(tmp_path / "old"), Ledger(tmp_path / "new")
    old.charge("a", ["pi-1", "pi-2"], 1.0)
    for _ in range(3):
        new.charge("a", ["pi-1"], 1.0)
    old.absorb(tmp_path / "new")
    assert old.releases("a") == {"pi-1": 3, "pi-2": 1}


def test_a_ledger_of_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(EdgefedError, match="newer edgefed"):
        Ledger(tmp_path / "ledger")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"dp_noise": 1.0}, "--public-data FILE"),
        ({"dp_noise": 1.0, "strategy": "median"}, "median cannot be private"),
        ({"dp_epsilon": 1.0, "strategy": "qfedavg"}, "qfedavg cannot be private"),
        ({"dp_noise": 1.0, "public_data": "x", "dp_sampling": "poisson"}, "only in a simulation"),
        ({"public_data": "x"}, "add --dp-epsilon"),
    ],
)
def test_settings_that_break_the_guarantee_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        check_settings(Settings(**values))
