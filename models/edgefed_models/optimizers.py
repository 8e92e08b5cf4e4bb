"""One step of each optimiser, as Keras takes it with its default constants.

Each returns how far the weights fall, per unit of learning rate, and keeps its memory in `slots`.
Every slot starts at zero.
"""

from collections.abc import Callable

from edgefed_common.plan import MOMENTUM
from edgefed_common.settings import Optimizer
from edgefed_models.graph.symbol import Symbol, placeholder

Slots = dict[str, Symbol]

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-7


def _slot(slots: Slots, name: str, size: int) -> Symbol:
    return slots.get(name) or placeholder(name, size)


def _momentum(gradient: Symbol, slots: Slots) -> Symbol:
    slots["velocity"] = _slot(slots, "velocity", gradient.size) * MOMENTUM + gradient
    return slots["velocity"]


def _adam(gradient: Symbol, slots: Slots) -> Symbol:
    """Kingma and Ba, 2015. The bias correction 1 - βᵗ is the moving average of the constant 1."""

    def average(name: str, value: Symbol | float, size: int, beta: float) -> Symbol:
        slots[name] = _slot(slots, name, size) * beta + value * (1 - beta)
        return slots[name]

    mean = average("mean", gradient, gradient.size, _BETA_1)
    square = average("square", gradient * gradient, gradient.size, _BETA_2)
    correction = average("square_bias", 1.0, 1, _BETA_2).map("SQRT") / average(
        "mean_bias", 1.0, 1, _BETA_1
    )
    return mean * correction / (square.map("SQRT") + _EPSILON)


OPTIMIZERS: dict[Optimizer, Callable[[Symbol, Slots], Symbol]] = {
    "sgd": lambda gradient, slots: gradient,
    "momentum": _momentum,
    "adam": _adam,
}
