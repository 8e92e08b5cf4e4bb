"""Each loss, with the output layer that goes with it. Logits are what that layer is given."""

from collections.abc import Callable
from typing import NamedTuple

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


LOSSES = {
    "cross_entropy": Loss(
        activation="softmax",
        logits=_before_softmax,
        evaluation=lambda logits: {"log_probabilities": logits.map("LOG_SOFTMAX")},
        total=lambda logits, targets: -(logits.map("LOG_SOFTMAX") * targets).sum(0, 1),
        slope=lambda logits, targets, weights: logits.map("SOFTMAX") * weights - targets,
    ),
}
