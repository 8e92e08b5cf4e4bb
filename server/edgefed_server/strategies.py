"""How a round's updates become one step of the model. Flower's strategies do the arithmetic.

All of them depend on the updates alone, not on the weights, so they are given a model at zero and
what they return is the step. Their memory goes in and comes out as plain arrays, for checkpoints.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

from edgefed_common.arrays import Tensors, to_tensors
from edgefed_common.errors import InputError
from edgefed_common.flower import new_message
from edgefed_common.layout import Floats, Mask
from edgefed_common.settings import Settings

_KEY = "update"

_ADAPTIVE = {"fedadam": (flower.FedAdam, 0.01), "fedyogi": (flower.FedYogi, 0.01)}
_ADAGRAD_RATE = 0.05
_MOMENTUM = {"fedavgm": 0.7, "fedadam": 0.9, "fedyogi": 0.9}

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


def check_strategy(settings: Settings) -> None:
    """Refuse a setting that the chosen strategy would silently ignore."""
    name = settings.strategy
    takes_rate = name not in ("qfedavg", "median", "trimmed-mean")
    if settings.server_learning_rate is not None and not takes_rate:
        raise InputError(f"{name} has no server_learning_rate; remove it, or use fedavgm")
    if settings.server_momentum and (not takes_rate or name == "fedadagrad"):
        raise InputError(f"{name} has no server_momentum; remove it, or use fedavgm")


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
    if not trainable.all():
        step[~trainable] = _run(_averager(settings), contributions, ~trainable)
    strategy = _strategy(settings, round_number)
    _recall(strategy, memory, np.zeros(int(trainable.sum()), np.float32))
    step[trainable] = _run(strategy, contributions, trainable)
    return step, _memory_of(strategy)


def _averager(settings: Settings) -> flower.FedAvg:
    if settings.strategy == "median":
        return flower.FedMedian()
    if settings.strategy == "trimmed-mean":
        return flower.FedTrimmedAvg(beta=settings.trim)
    return flower.FedAvg()


def _strategy(settings: Settings, round_number: int) -> flower.FedAvg:
    name, rate, tau = settings.strategy, settings.server_learning_rate, settings.server_tau
    momentum = settings.server_momentum
    if momentum is None:
        # Momentum piles up the noise of privacy until training diverges.
        momentum = 0.0 if settings.private else _MOMENTUM.get(name, 0.0)
    if name in _ADAPTIVE:
        adaptive, default_rate = _ADAPTIVE[name]
        beta_2 = settings.server_beta2
        return adaptive(eta=rate or default_rate, beta_1=momentum, beta_2=beta_2, tau=tau)
    if name == "fedadagrad":
        return flower.FedAdagrad(eta=rate or _ADAGRAD_RATE, tau=tau)
    if name == "qfedavg":
        return flower.QFedAvg(settings.learning_rate_in(round_number), q=settings.q)
    if momentum or rate:
        return flower.FedAvgM(server_learning_rate=rate or 1.0, server_momentum=momentum)
    return _averager(settings)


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
