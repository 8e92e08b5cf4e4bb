"""Reverse-mode differentiation in builtin operators.

LiteRT has no gradient operators, and TensorFlow's converter refuses TensorFlow's. Each rule here
takes an operation's result `y`, the gradient `g` with respect to it, and the operation's inputs.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgefed_models.graph.tensor import (
    Tensor,
    ancestors,
    apply,
    concatenate,
    constant,
    is_positive,
    matmul,
    sign,
    total,
)


@dataclass
class _Parts:
    """What a tensor's uses contribute to its gradient, kept apart so that they combine cheaply."""

    whole: list[Tensor] = field(default_factory=list)
    slices: dict[int, list[tuple[int, Tensor]]] = field(default_factory=lambda: defaultdict(list))
    """By axis: where each slice starts, and its gradient."""
    products: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """Pairs (x, g) that each stand for xᵀg. A recurrent kernel has one for each time step."""

    def combined(self, of: Tensor) -> Tensor:
        terms = list(self.whole)
        for axis, pieces in self.slices.items():
            terms += _placed(pieces, axis, of.shape[axis])
        if self.products:
            x, g = (concatenate(side, 0) for side in zip(*self.products, strict=True))
            terms.append(_transposed_product(x, g))
        return total(terms)


def _placed(pieces: list[tuple[int, Tensor]], axis: int, length: int) -> list[Tensor]:
    """Join the pieces that lie end to end, and pad each such run to the whole length."""
    runs: list[tuple[int, int, list[Tensor]]] = []
    for start, piece in sorted(pieces, key=lambda pair: pair[0]):
        stop = start + piece.shape[axis]
        if runs and runs[-1][1] == start:
            first, _, run = runs.pop()
            runs.append((first, stop, [*run, piece]))
        else:
            runs.append((start, stop, [piece]))
    return [concatenate(run, axis).pad(axis, start, length - stop) for start, stop, run in runs]


def _transposed_product(x: Tensor, g: Tensor) -> Tensor:
    """xᵀg, in the way that transposes fewer elements."""
    if x.size <= g.size + x.shape[1] * g.shape[1]:
        return matmul(x.transpose(1, 0), g)
    return matmul(g.transpose(1, 0), x).transpose(1, 0)


def _summed_to(g: Tensor, x: Tensor) -> Tensor:
    """Undo the broadcasting of x."""
    shape = (1,) * (len(g.shape) - len(x.shape)) + x.shape
    return g.sum(*(axis for axis, length in enumerate(shape) if length == 1)).reshape(*x.shape)


def _spread(g: Tensor, x: Tensor, factor: float) -> Tensor:
    """Undo a reduction of x."""
    shape = [full // kept for full, kept in zip(x.shape, g.shape, strict=True)]
    return g * constant(np.full(shape, factor))


def _maximum(y: Tensor, g: Tensor, first: Tensor, second: Tensor) -> list[Tensor]:
    # A tie goes to the first, as in TensorFlow's max pooling.
    to_second = g * sign(y - first)
    return [g - to_second, to_second]


def _reduce_max(y: Tensor, g: Tensor, x: Tensor) -> list[Tensor]:
    # Ties share equally, as in TensorFlow's reduce_max.
    chosen = 1.0 - sign(y - x)
    return [chosen * (g / chosen.sum(*y.options["axes"]))]


def _concatenation(y: Tensor, g: Tensor, *parts: Tensor) -> list[Tensor]:
    axis = y.options["axis"]
    stops = np.cumsum([part.shape[axis] for part in parts]).tolist()
    return [g.slice(axis, *span) for span in zip([0, *stops], stops, strict=False)]


def _pad(y: Tensor, g: Tensor, x: Tensor) -> list[Tensor]:
    axis, before = y.options["axis"], y.options["before"]
    return [g.slice(axis, before, before + x.shape[axis])]


def _gather(y: Tensor, g: Tensor, table: Tensor, tokens: Tensor) -> list[Tensor]:
    rows = [tokens.reshape(-1, 1), g.reshape(tokens.size, -1)]
    return [apply("SCATTER_ND", rows, table.shape)]


def _gelu(y: Tensor, g: Tensor, x: Tensor) -> list[Tensor]:
    # Φ(x) + x φ(x). LiteRT has no erf, so Φ is Abramowitz and Stegun's 26.2.17 (error < 7.5e-8).
    density = (x * x * -0.5).map("EXP") * (1 / math.sqrt(2 * math.pi))
    t = 1.0 / (x.map("ABS") * 0.2316419 + 1.0)
    series = t * 1.330274429
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        series = (series + coefficient) * t
    return [g * (sign(x) * (0.5 - density * series) + 0.5 + x * density)]


def _leaky_relu(y: Tensor, g: Tensor, x: Tensor) -> list[Tensor]:
    slope = y.options["slope"]
    return [g * (is_positive(x) * (1 - slope) + slope)]


_RULES: dict[str, Callable[..., list[Tensor]]] = {
    "ADD": lambda y, g, a, b: [_summed_to(g, a), _summed_to(g, b)],
    "SUB": lambda y, g, a, b: [_summed_to(g, a), -_summed_to(g, b)],
    "MUL": lambda y, g, a, b: [_summed_to(g * b, a), _summed_to(g * a, b)],
    "DIV": lambda y, g, a, b: [_summed_to(g / b, a), -_summed_to(g / b * y, b)],
    "MAXIMUM": _maximum,
    "ABS": lambda y, g, x: [g * sign(x)],
    "EXP": lambda y, g, x: [g * y],
    "LOG": lambda y, g, x: [g / x],
    "RSQRT": lambda y, g, x: [g * (y * y * y * -0.5)],
    "RELU": lambda y, g, x: [g * is_positive(y)],
    "RELU6": lambda y, g, x: [g * sign(y) * sign(6.0 - y)],
    "LEAKY_RELU": _leaky_relu,
    "ELU": lambda y, g, x: [g * (y - y.map("RELU") + 1.0)],
    "GELU": _gelu,
    "LOGISTIC": lambda y, g, x: [g * (y - y * y)],
    "TANH": lambda y, g, x: [g - g * (y * y)],
    "SOFTMAX": lambda y, g, x: [y * (g - (g * y).sum(-1))],
    "LOG_SOFTMAX": lambda y, g, x: [g - x.map("SOFTMAX") * g.sum(-1)],
    "SUM": lambda y, g, x: [_spread(g, x, 1.0)],
    "MEAN": lambda y, g, x: [_spread(g, x, y.size / x.size)],
    "REDUCE_MAX": _reduce_max,
    "RESHAPE": lambda y, g, x: [g.reshape(*x.shape)],
    "TRANSPOSE": lambda y, g, x: [g.transpose(*np.argsort(y.options["order"]).tolist())],
    "PAD": _pad,
    "CONCATENATION": _concatenation,
    "GATHER": _gather,
}


def gradients(output: Tensor, seed: Tensor, sources: Sequence[Tensor]) -> list[Tensor]:
    """The loss's gradient for each source, given `seed`, its gradient for `output`."""
    wanted = set(sources)
    oldest = min(source.serial for source in sources)
    affected = dict.fromkeys(sources)
    for tensor in ancestors([output]):
        if tensor.serial > oldest and any(source in affected for source in tensor.inputs):
            affected[tensor] = None
    parts: dict[Tensor, _Parts] = defaultdict(_Parts)
    parts[output].whole.append(seed)
    for y in reversed(affected):
        if y in wanted or y not in parts:
            continue
        g = parts[y].combined(y)
        if y.op == "SLICE":
            parts[y.inputs[0]].slices[y.options["axis"]].append((y.options["start"], g))
        elif y.op == "BATCH_MATMUL":
            x, kernel = y.inputs
            parts[x].whole.append(matmul(g, kernel, transposed=True))
            parts[kernel].products.append((x, g))
        else:
            for x, part in zip(y.inputs, _RULES[y.op](y, g, *y.inputs), strict=False):
                parts[x].whole.append(part)
    return [parts[x].combined(x) if x in parts else x * 0.0 for x in sources]
