"""Each loss, with the output layer that goes with it. Logits are what that layer is given."""

from collections.abc import Callable
from typing import NamedTuple

from edgefed_models.graph.symbol import Symbol


class Loss(NamedTuple):
    activation: str
    """The output layer's, as Keras names it. FloatFiles files end in it."""
    evaluation: Callable[[Symbol], dict[str, Symbol]]
    """From logits to the output of a plan's evaluation graph."""
    total: Callable[[Symbol, Symbol], Symbol]
    """From logits and targets to the loss of all their rows."""
    slope: Callable[[Symbol, Symbol, Symbol], Symbol]
    """From logits, targets and the rows' weights to that loss's gradient for the logits."""


LOSSES = {
    "cross_entropy": Loss(
        activation="softmax",
        evaluation=lambda logits: {"log_probabilities": logits.map("LOG_SOFTMAX")},
        total=lambda logits, targets: -(logits.map("LOG_SOFTMAX") * targets).sum(0, 1),
        slope=lambda logits, targets, weights: logits.map("SOFTMAX") * weights - targets,
    ),
}
