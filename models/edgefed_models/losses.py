"""Each loss, with the output layer that goes with it. Logits are what that layer is given."""

from collections.abc import Callable
from typing import NamedTuple

from edgefed_common.plan import HUBER_DELTA
from edgefed_models.graph.symbol import Symbol, binary

_LEAST_PROBABILITY = 1e-7
"""Keras's floor, in its own cross-entropy."""


class Loss(NamedTuple):
    activation: str
    """The output layer's, as Keras names it."""
    logits: Callable[[Symbol], Symbol]
    """From a model's output back to its logits."""
    evaluation: Callable[[Symbol], dict[str, Symbol]]
    """From logits to the output of a plan's evaluation graph."""
    extra_targets: int
    """How many more columns the targets have than the logits."""
    row_weights: Callable[[Symbol], Symbol]
    """From targets to their rows' weights."""
    total: Callable[[Symbol, Symbol], Symbol]
    """From logits and targets to the loss of all their rows."""
    slope: Callable[[Symbol, Symbol, Symbol], Symbol]
    """From logits, targets and the rows' weights to that loss's gradient for the logits."""


def _before_softmax(probabilities: Symbol) -> Symbol:
    """Probabilities that come from no single softmax, such as a mean of two, give their logs."""
    source = probabilities.unshaped
    if source.op == "SOFTMAX" and source.shape[-1] == probabilities.shape[-1]:
        return source.inputs[0].reshape(*probabilities.shape)
    return binary("MAXIMUM", probabilities, _LEAST_PROBABILITY).map("LOG")


def _pull(values: Symbol, targets: Symbol) -> Symbol:
    """The error, held within Huber's delta. XNNPACK can clamp a product as it multiplies."""
    error = values - targets.slice(1, 0, values.shape[1])
    return binary("MUL", error, 1 / HUBER_DELTA, activation="RELU_N1_TO_1") * HUBER_DELTA


def _last_column(targets: Symbol) -> Symbol:
    return targets.slice(1, targets.shape[1] - 1, targets.shape[1])


def _huber_total(values: Symbol, targets: Symbol) -> Symbol:
    error, pull = values - targets.slice(1, 0, values.shape[1]), _pull(values, targets)
    return (pull * (error - pull * 0.5) * _last_column(targets)).sum(0, 1)


LOSSES = {
    "cross_entropy": Loss(
        activation="softmax",
        logits=_before_softmax,
        evaluation=lambda logits: {"log_probabilities": logits.map("LOG_SOFTMAX")},
        extra_targets=0,
        row_weights=lambda targets: targets.sum(1),
        total=lambda logits, targets: -(logits.map("LOG_SOFTMAX") * targets).sum(0, 1),
        slope=lambda logits, targets, weights: logits.map("SOFTMAX") * weights - targets,
    ),
    "huber": Loss(
        activation="linear",
        logits=lambda values: values,
        evaluation=lambda values: {"values": values},
        extra_targets=1,
        row_weights=_last_column,
        total=_huber_total,
        slope=lambda values, targets, weights: _pull(values, targets) * weights,
    ),
}
