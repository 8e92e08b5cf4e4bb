"""How a round's updates become one step of the model. Flower's strategies do the arithmetic.

All of them depend on the updates alone, not on the weights, so they are given a model at zero and
what they return is the step. Their memory goes in and comes out as plain arrays, for checkpoints.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

from edgefed_common.errors import InputError
from edgefed_common.flower import new_message
from edgefed_common.layout import Floats, Mask
from edgefed_common.settings import Settings, Strategy
from edgefed_common.tensors import Tensors, to_tensors

_KEY = "update"

# Flower's FedAdam scales its rate by a bias correction that Reddi et al. (2021) do not have.
# The correction tends to 1 as the rounds go by, and no other strategy reads the round.
_FAR_FUTURE_ROUND = 10**12


class Contribution(NamedTuple):
    change: Floats
    weight: float
    loss_before: float = 0.0


class _Arrays(ArrayRecord):
    def to_numpy_ndarrays(self, *, keep_input: bool = True) -> list[Any]:
        # q-FedAvg asks not to keep them, and Flower then collects all garbage for every update.
        return super().to_numpy_ndarrays()


@dataclass(frozen=True)
class Rule:
    make: Callable[[Settings, int, int], flower.FedAvg]
    """Flower's strategy for a round's number, and so many updates."""
    settings: tuple[str, ...] = ()
    """Those that it reads, of the ones that not every strategy does."""
    needs_each_update: bool = False
    """Their sum will not do."""
    weighs_losses: bool = False
    """Devices must report their loss from before they train."""
    robust: bool = False
    """It is a kind of average, and so suits the weights that are not trained too."""


def _momentum(settings: Settings, default: float) -> float:
    if settings.server_momentum is not None:
        return settings.server_momentum
    return 0.0 if settings.private else default  # It piles up noise until training diverges.


def _average(settings: Settings, default_momentum: float = 0.0) -> flower.FedAvg:
    rate, momentum = settings.server_learning_rate, _momentum(settings, default_momentum)
    if not (rate or momentum):
        return flower.FedAvg()
    return flower.FedAvgM(server_learning_rate=rate or 1.0, server_momentum=momentum)


def _adaptive(kind: Callable[..., flower.FedAvg], s: Settings) -> flower.FedAvg:
    rate = s.server_learning_rate or 0.01
    return kind(eta=rate, beta_1=_momentum(s, 0.9), beta_2=s.server_beta2, tau=s.server_tau)


def _trimmed(settings: Settings, _: int, updates: int) -> flower.FedAvg:
    """Flower rounds the share down, which in a small fleet trims nothing."""
    least = 1.001 / updates if settings.trim and updates > 2 else 0
    return flower.FedTrimmedAvg(beta=max(settings.trim, least))


_AVERAGE = ("server_learning_rate", "server_momentum")
_ADAPTIVE = (*_AVERAGE, "server_beta2", "server_tau")

STRATEGIES: dict[Strategy, Rule] = {
    "fedavg": Rule(lambda s, *_: _average(s), _AVERAGE),
    "fedavgm": Rule(lambda s, *_: _average(s, 0.7), _AVERAGE),
    "fedprox": Rule(lambda s, *_: _average(s), (*_AVERAGE, "proximal_mu")),
    "fedadam": Rule(lambda s, *_: _adaptive(flower.FedAdam, s), _ADAPTIVE),
    "fedyogi": Rule(lambda s, *_: _adaptive(flower.FedYogi, s), _ADAPTIVE),
    "fedadagrad": Rule(
        lambda s, *_: flower.FedAdagrad(eta=s.server_learning_rate or 0.05, tau=s.server_tau),
        ("server_learning_rate", "server_tau"),
    ),
    "qfedavg": Rule(
        # The paper takes 1 / rate for the Lipschitz constant, and means the rate of plain SGD.
        lambda s, n, _: flower.QFedAvg(s.learning_rate_in(n) * s.sgd_rate_factor, q=s.q),
        ("q",),
        needs_each_update=True,
        weighs_losses=True,
    ),
    "median": Rule(lambda s, *_: flower.FedMedian(), needs_each_update=True, robust=True),
    "trimmed-mean": Rule(
        _trimmed,
        ("trim",),
        needs_each_update=True,
        robust=True,
    ),
}


def check_strategy(settings: Settings) -> None:
    for name in _AVERAGE:
        if getattr(settings, name) and name not in STRATEGIES[settings.strategy].settings:
            raise InputError(f"{settings.strategy} has no {name}; remove it, or use fedavgm")


def unread_settings(settings: Settings) -> list[str]:
    """Those that were given, and that only other strategies read."""
    of_any = dict.fromkeys(name for rule in STRATEGIES.values() for name in rule.settings)
    return settings.changed(n for n in of_any if n not in STRATEGIES[settings.strategy].settings)


def aggregate(
    settings: Settings,
    contributions: Sequence[Contribution],
    trainable: Mask,
    memory: Tensors,
    round_number: int,
) -> tuple[Floats, Tensors]:
    """The step to add to the weights, and the strategy's memory for the next round.

    What is not trainable is only averaged: momentum could drive a moving variance below zero.
    """
    step = np.zeros(len(trainable), np.float32)
    rule = STRATEGIES[settings.strategy]
    strategy = rule.make(settings, round_number, len(contributions))
    if not trainable.all():
        averager = strategy if rule.robust else flower.FedAvg()
        step[~trainable] = _run(averager, contributions, ~trainable)
    _recall(strategy, memory, np.zeros(int(trainable.sum()), np.float32))
    step[trainable] = _run(strategy, contributions, trainable)
    return step, _memory_of(strategy)


def _recall(strategy: Any, memory: Tensors, zeros: Floats) -> None:
    if isinstance(strategy, flower.FedAvgM | flower.QFedAvg):
        strategy.current_arrays = _Arrays({_KEY: Array(zeros)})
    else:
        strategy.current_arrays = {_KEY: zeros}
    if "momentum" in memory:
        strategy.momentum_vector = [memory["momentum"].array()]
    if "m" in memory:
        strategy.m_t, strategy.v_t = {_KEY: memory["m"].array()}, {_KEY: memory["v"].array()}


def _memory_of(strategy: Any) -> Tensors:
    if getattr(strategy, "momentum_vector", None):
        return to_tensors({"momentum": strategy.momentum_vector[0]})
    if getattr(strategy, "m_t", None):
        return to_tensors({"m": strategy.m_t[_KEY], "v": strategy.v_t[_KEY]})
    return {}


def _run(strategy: flower.FedAvg, contributions: Sequence[Contribution], part: Mask) -> Floats:
    replies = [_reply(contribution, part) for contribution in contributions]
    arrays, _ = strategy.aggregate_train(_FAR_FUTURE_ROUND, replies)
    assert arrays is not None
    return arrays[_KEY].numpy().astype(np.float32)


def _reply(contribution: Contribution, part: Mask) -> Message:
    change = contribution.change if part.all() else contribution.change[part]
    metrics = {"num-examples": contribution.weight, "train_loss": contribution.loss_before}
    content = RecordDict(
        {"arrays": _Arrays({_KEY: Array(change)}), "metrics": MetricRecord({**metrics})}
    )
    return new_message(content, 1, "train")
