"""One suite over every strategy. Expected values are the papers' formulas, written out here."""

from typing import get_args

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from edgefed_common.errors import InputError
from edgefed_common.settings import Settings, Strategy
from edgefed_common.tensors import Tensors
from edgefed_server.training.aggregation.strategies import Contribution, aggregate, check_strategy

STRATEGIES = get_args(Strategy)
every_strategy = pytest.mark.parametrize("name", STRATEGIES)

# Five devices' updates to a single weight, in three rounds.
UPDATES = [[0.1, 0.2, 0.3, 0.4, 1.0], [-0.2, 0.0, 0.1, 0.1, 0.5], [0.3, -0.1, 0.0, 0.2, -0.9]]
ROWS = [10, 20, 30, 20, 20]
LOSSES = [1.0, 4.0, 1.0, 0.25, 1.0]
MEANS = [0.42, 0.13, -0.13]  # Weighted by ROWS, by hand.


def adaptive(second_moment, beta_1):
    """Reddi et al. 2021, algorithm 2, from m = v = 0, with eta = 0.1 and tau = 0.001."""
    m = v = 0.0
    for mean in MEANS:
        m = beta_1 * m + (1 - beta_1) * mean
        v = second_moment(v, mean**2)
        yield 0.1 * m / (v**0.5 + 0.001)


def q_fair():
    """Li et al. 2020, algorithm 2, with q = 0.5 and L = 1 / 0.5."""
    for updates in UPDATES:
        pairs = list(zip(LOSSES, updates, strict=True))
        h = sum(0.5 * loss**-0.5 * (2 * update) ** 2 + 2 * loss**0.5 for loss, update in pairs)
        yield sum(loss**0.5 * 2 * update for loss, update in pairs) / h


EXPECTED = {
    "fedavg": ({}, MEANS),
    "fedprox": ({}, MEANS),
    "fedavgm": ({"server_momentum": 0.5}, [0.42, 0.34, 0.04]),
    "fedadam": ({"server_learning_rate": 0.1}, adaptive(lambda v, d: 0.99 * v + 0.01 * d, 0.9)),
    "fedyogi": (
        {"server_learning_rate": 0.1},
        adaptive(lambda v, d: v - 0.01 * d * np.sign(v - d), 0.9),
    ),
    "fedadagrad": ({"server_learning_rate": 0.1}, adaptive(lambda v, d: v + d, 0.0)),
    "qfedavg": ({"q": 0.5, "learning_rate": 0.5, "schedule": "constant"}, q_fair()),
    "median": ({}, [0.3, 0.1, 0.0]),
    "trimmed-mean": ({"trim": 0.2}, [0.3, 0.2 / 3, 0.1 / 3]),
}


def contributions(updates):
    return [
        Contribution(np.atleast_1d(np.float32(update)), rows, loss)
        for update, rows, loss in zip(updates, ROWS, LOSSES, strict=True)
    ]


@every_strategy
def test_three_rounds_match_the_formula_with_memory_stored_between_them(name):
    values, expected = EXPECTED[name]
    settings = Settings(strategy=name, **values)
    memory, steps = {}, []
    for number, updates in enumerate(UPDATES, 1):
        step, memory = aggregate(settings, contributions(updates), np.ones(1, bool), memory, number)
        assert step.dtype == np.float32
        assert all(tensor.dtype == "float32" for tensor in memory.values())
        memory = msgspec.msgpack.decode(msgspec.msgpack.encode(memory), type=Tensors)
        steps.append(step[0])
    np.testing.assert_allclose(steps, list(expected), rtol=1e-5, atol=1e-7)


@every_strategy
@hypothesis_settings(derandomize=True, max_examples=15, deadline=None)
@given(seed=st.integers(0, 2**32 - 1))
def test_a_moving_variance_stays_among_those_that_devices_report(name, seed):
    random = np.random.default_rng(seed)
    trainable = np.array([True, False])
    variance, memory = 1.0, {}
    for number in range(1, 6):
        reported = variance * random.uniform(0.01, 0.5, 5)
        updates = [[random.normal(), new - variance] for new in reported]
        step, memory = aggregate(
            Settings(strategy=name), contributions(updates), trainable, memory, number
        )
        variance += float(step[1])
        assert 0 < reported.min() * 0.999 <= variance <= reported.max() * 1.001


def test_privacy_turns_momentum_off_unless_it_is_asked_for():
    def second_step(**values):
        settings = Settings(strategy="fedavgm", dp_noise=1.0, **values)
        update = [Contribution(np.ones(1, np.float32), 1.0)]
        _, memory = aggregate(settings, update, np.ones(1, bool), {}, 1)
        return aggregate(settings, update, np.ones(1, bool), memory, 2)[0][0]

    assert second_step() == 1.0
    assert second_step(server_momentum=0.5) == 1.5


def test_a_setting_that_the_strategy_would_ignore_is_refused():
    with pytest.raises(InputError, match="median has no server_momentum"):
        check_strategy(Settings(strategy="median", server_momentum=0.9))


@pytest.mark.parametrize(
    ("updates", "expected"), [([1, 2, 99], 2), ([-50, 1, 2, 99], 1.5), ([1, 2], 1.5)]
)
def test_a_trimmed_mean_of_three_or_four_drops_one_at_each_end(updates, expected):
    parts = [Contribution(np.float32([update]), 1.0) for update in updates]
    step, _ = aggregate(Settings(strategy="trimmed-mean"), parts, np.ones(1, bool), {}, 1)
    assert step == pytest.approx([expected])
