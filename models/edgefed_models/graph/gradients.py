"""Reverse-mode differentiation in builtin operators.

LiteRT has no gradient operators, and TensorFlow's converter refuses TensorFlow's. Each rule here
takes an operation's result `y`, the gradient `g` with respect to it, and the operation's inputs.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgefed_models.graph.cost import product_ns, transposition_ns
from edgefed_models.graph.symbol import (
    Symbol,
    ancestors,
    apply,
    concatenate,
    constant,
    is_positive,
    matmul,
    sign,
)
from edgefed_models.graph.tiles import marked

_JOINED_SIZE = 1
"""How many times a kernel's size the factors of one product for its gradient are together."""


@dataclass
class _Parts:
    """What a tensor's uses contribute to its gradient, kept apart so that they combine cheaply."""

    whole: list[Symbol] = field(default_factory=list)
    slices: dict[int, list[tuple[int, Symbol]]] = field(default_factory=lambda: defaultdict(list))
    """By axis: where each slice starts, and its gradient."""
    products: list[tuple[Symbol, Symbol]] = field(default_factory=list)
    """Pairs (g, x) that each stand for gxᵀ. A recurrent kernel has one for each time step."""

    flipped: list[Symbol] = field(default_factory=list)
    """Terms that are transposed."""

    def add_product(self, g: Symbol, x: Symbol) -> None:
        """Short products are joined, until adding one up costs little beside computing it."""
        self.products.append((g, x))
        if len(self.products) * (g.size + x.size) >= g.shape[0] * x.shape[0] * _JOINED_SIZE:
            self._multiply()

    def _multiply(self) -> None:
        if len(self.products) > 2:
            g, x = (concatenate(side, 1) for side in zip(*self.products, strict=True))
            self.products = [(g, x)]
        for g, x in self.products:
            (rows, inner), columns = g.shape, x.shape[0]
            if product_ns(columns, inner, rows) < product_ns(rows, inner, columns):
                self.flipped.append(matmul(x, g, transposed=True))
            else:
                self.whole.append(matmul(g, x, transposed=True))
        self.products = []

    def combined(self, of: Symbol) -> Symbol:
        self._multiply()
        terms = list(self.whole)
        if self.flipped:
            terms.append(_total(self.flipped).transpose(1, 0))
        for axis, pieces in self.slices.items():
            terms += _placed(pieces, axis, of.shape[axis])
        return _total(terms)


def _total(terms: list[Symbol]) -> Symbol:
    return terms[0] if len(terms) == 1 else apply("total", terms, terms[0].shape)


def _placed(pieces: list[tuple[int, Symbol]], axis: int, length: int) -> list[Symbol]:
    """Join the pieces that lie end to end, and pad each such run to the whole length."""
    runs: list[tuple[int, int, list[Symbol]]] = []
    for start, piece in sorted(pieces, key=lambda pair: pair[0]):
        stop = start + piece.shape[axis]
        if runs and runs[-1][1] == start:
            first, _, run = runs.pop()
            runs.append((first, stop, [*run, piece]))
        else:
            runs.append((start, stop, [piece]))
    return [concatenate(run, axis).pad(axis, start, length - stop) for start, stop, run in runs]


def _transposed_product(x: Symbol, g: Symbol) -> Symbol:
    """xᵀg, or the transpose of gᵀx if that is faster."""
    (inner, rows), columns = x.shape, g.shape[1]
    direct = transposition_ns(x.size) + product_ns(rows, inner, columns)
    if direct <= transposition_ns(g.size + rows * columns) + product_ns(columns, inner, rows):
        return matmul(x.transpose(1, 0), g)
    return matmul(g.transpose(1, 0), x).transpose(1, 0)


def _summed_to(g: Symbol, x: Symbol) -> Symbol:
    """Undo the broadcasting of x."""
    shape = (1,) * (len(g.shape) - len(x.shape)) + x.shape
    return g.sum(*(axis for axis, length in enumerate(shape) if length == 1)).reshape(*x.shape)


def _spread(g: Symbol, x: Symbol, factor: float) -> Symbol:
    """Undo a reduction of x."""
    shape = [full // kept for full, kept in zip(x.shape, g.shape, strict=True)]
    return g * constant(np.full(shape, factor))


def _maximum(y: Symbol, g: Symbol, first: Symbol, second: Symbol) -> list[Symbol]:
    # A tie goes to the first, as in TensorFlow's max pooling.
    to_second = g * sign(y - first)
    return [g - to_second, to_second]


def _reduce_max(y: Symbol, g: Symbol, x: Symbol) -> list[Symbol]:
    # Ties share equally, as in TensorFlow's reduce_max.
    chosen = 1.0 - sign(y - x)
    return [chosen * (g / chosen.sum(*y.options["axes"]))]


def _concatenation(y: Symbol, g: Symbol, *parts: Symbol) -> list[Symbol]:
    axis = y.options["axis"]
    stops = np.cumsum([part.shape[axis] for part in parts]).tolist()
    return [g.slice(axis, *span) for span in zip([0, *stops], stops, strict=False)]


def _pad(y: Symbol, g: Symbol, x: Symbol) -> list[Symbol]:
    axis, before = y.options["axis"], y.options["before"]
    return [g.slice(axis, before, before + x.shape[axis])]


def _gather(y: Symbol, g: Symbol, table: Symbol, tokens: Symbol) -> list[Symbol]:
    rows = [tokens.reshape(-1, 1), g.reshape(tokens.size, -1)]
    return [apply("SCATTER_ND", rows, table.shape)]


def _gelu(y: Symbol, g: Symbol, x: Symbol) -> list[Symbol]:
    # Φ(x) + x φ(x). LiteRT has no erf, so Φ is Abramowitz and Stegun's 26.2.17 (error < 7.5e-8).
    density = (x * x * -0.5).map("EXP") * (1 / math.sqrt(2 * math.pi))
    t = 1.0 / (x.map("ABS") * 0.2316419 + 1.0)
    series = t * 1.330274429
    for coefficient in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        series = (series + coefficient) * t
    return [g * (sign(x) * (0.5 - density * series) + 0.5 + x * density)]


def _leaky_relu(y: Symbol, g: Symbol, x: Symbol) -> list[Symbol]:
    slope = y.options["slope"]
    return [g * (is_positive(x) * (1 - slope) + slope)]


_RULES: dict[str, Callable[..., list[Symbol]]] = {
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
    "kept": lambda y, g, x: [g],
    "tile": lambda y, g, x: [marked(g, y.options["after"], y.options["before"])],
}


def gradients(seeds: Sequence[tuple[Symbol, Symbol]], sources: Sequence[Symbol]) -> list[Symbol]:
    """The loss's gradient for each source, given pairs of an output and the gradient for it."""
    wanted = set(sources)
    affected = dict.fromkeys(sources)
    for tensor in ancestors((output for output, _ in seeds), sources):
        if any(source in affected for source in tensor.inputs):
            affected[tensor] = None
    parts: dict[Symbol, _Parts] = defaultdict(_Parts)
    for output, seed in seeds:
        parts[output].whole.append(seed)
    for y in reversed(affected):
        if y in wanted or y not in parts:
            continue
        g = parts[y].combined(y)
        if y.op == "SLICE":
            parts[y.inputs[0]].slices[y.options["axis"]].append((y.options["start"], g))
        elif y.op == "BATCH_MATMUL":
            left, right = y.inputs
            if not y.options.get("kernel_first"):
                parts[left].whole.append(matmul(g, right, transposed=True))
                parts[right].whole.append(_transposed_product(left, g))
                continue
            # A recurrent kernel. Of what is stacked on its right, only some needs a gradient.
            stacked = right.op == "CONCATENATION" and right.options["axis"] == 0
            start = 0
            for piece in right.inputs if stacked else [right]:
                rows = left.transpose(1, 0).slice(0, start, start := start + piece.shape[0])
                parts[piece].whole.append(matmul(rows, g))
            parts[left].add_product(g, right)
        elif y.op == "ruled":
            for x, part in zip(y.inputs[1:], y.options["rule"](g), strict=True):
                parts[x].whole.append(part)
        else:
            for x, part in zip(y.inputs, _RULES[y.op](y, g, *y.inputs), strict=False):
                parts[x].whole.append(part)
    return [parts[x].combined(x) if x in parts else x * 0.0 for x in sources]
