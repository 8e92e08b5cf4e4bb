"""Recurrent layers, unrolled over time. A state of None is the zero state before the first step."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from edgefed_models.graph.symbol import Symbol, apply, concatenate, constant
from edgefed_models.layers.activations import activate
from edgefed_models.layers.basic import affine, bias_of
from edgefed_models.layers.call import Call, Lowering, UnsupportedError

_MAX_STEPS = 1000
_WIDE_INPUT = 16


class _ByRows:
    """A step's values as Keras has them, which is how an exported file's operators take them."""

    axis = 1
    """The one along which the units lie."""

    def __init__(self, call: Call) -> None:
        self.call = call
        if call.x.shape[1] > _MAX_STEPS:
            raise UnsupportedError(f"more than {_MAX_STEPS:,} steps")

    def projected_steps(self, bias: Symbol | None) -> Iterable[Symbol]:
        """Each step's input times the kernel."""
        x, kernel = self.call.x, self.call.weights[0]
        projected = affine(x, kernel, bias).reshape(x.shape[0], -1).split(1, x.shape[1])
        return projected[::-1] if self.call.config["go_backwards"] else projected

    def sums(self, outputs: list[Symbol]) -> Iterator[Symbol]:
        """For each step, its input and the last of the outputs so far, each times its kernel."""
        for z in self.projected_steps(bias_of(self.call)):
            yield z + self.affine(outputs[-1], self.call.weights[1]) if outputs else z

    def affine(self, x: Symbol, kernel: Symbol, bias: Symbol | None = None) -> Symbol:
        return affine(x, kernel, bias)

    def bias(self, bias: Symbol) -> Symbol:
        return bias

    def activate(self, x: Symbol, option: str) -> Symbol:
        return activate(x, self.call.config[option])

    def by_rows(self, x: Symbol) -> Symbol:
        return x


class _ByColumns(_ByRows):
    """Transposed, for a plan.

    XNNPACK copies a product's right matrix each time, and this way round that is the state and not
    the kernel. A gate is also one stretch of memory then.
    """

    axis = 0

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self._ones = constant(np.ones((1, call.x.shape[0])))

    def _inputs(self) -> Iterator[Symbol]:
        x = self.call.x
        rows, steps, width = x.shape
        by_step = x.unshaped.op != "TRANSPOSE" and width >= _WIDE_INPUT
        for step in range(steps)[:: -1 if self.call.config["go_backwards"] else 1]:
            if by_step:
                yield x.slice(1, step, step + 1).reshape(rows, width).transpose(1, 0)
            else:
                yield x.reshape(rows, -1).transpose(1, 0).slice(0, step * width, (step + 1) * width)

    def projected_steps(self, bias: Symbol | None) -> Iterable[Symbol]:
        return (self.affine(x, self.call.weights[0], bias) for x in self._inputs())

    def sums(self, outputs: list[Symbol]) -> Iterator[Symbol]:
        """One product gives both, and the bias too, from a row of ones."""
        kernel, recurrent, *bias = self.call.weights
        kernels = concatenate([kernel, recurrent, *(each.reshape(1, -1) for each in bias)], 0)
        rest = constant(np.zeros((recurrent.shape[0], self._ones.size)))
        for x in self._inputs():
            stacked = [x, outputs[-1] if outputs else rest, *[self._ones] * len(bias)]
            yield self.affine(concatenate(stacked, 0), kernels)

    def affine(self, x: Symbol, kernel: Symbol, bias: Symbol | None = None) -> Symbol:
        inputs, shape = [kernel.transpose(1, 0), x], (kernel.shape[1], x.shape[1])
        product = apply("BATCH_MATMUL", inputs, shape, transposed=False, kernel_first=True)
        return product + self.bias(bias) if bias else product

    def bias(self, bias: Symbol) -> Symbol:
        return bias.reshape(-1, 1) * self._ones

    def activate(self, x: Symbol, option: str) -> Symbol:
        if self.call.config[option] in ("softmax", "log_softmax"):
            return super().activate(x.transpose(1, 0), option).transpose(1, 0)
        return super().activate(x, option)

    def by_rows(self, x: Symbol) -> Symbol:
        return x.transpose(1, 0)


def _steps_of(call: Call) -> _ByRows:
    return _ByRows(call) if call.weights[0].is_constant else _ByColumns(call)


_SQUASH, _GATE = "activation", "recurrent_activation"


def _lstm(call: Call, steps: _ByRows) -> list[Symbol]:
    outputs: list[Symbol] = []
    cell = None
    for z in steps.sums(outputs):
        admit, forget, candidate, emit = z.split(steps.axis, 4)
        new = steps.activate(admit, _GATE) * steps.activate(candidate, _SQUASH)
        cell = steps.activate(forget, _GATE) * cell + new if cell else new
        outputs.append(steps.activate(emit, _GATE) * steps.activate(cell, _SQUASH))
    return outputs


def _gru(call: Call, steps: _ByRows) -> list[Symbol]:
    kernel, units = call.weights[1], call.config["units"]
    bias, recurrent_bias = bias_of(call), None
    if bias and call.config["reset_after"]:
        bias, recurrent_bias = bias.reshape(-1).split(0, 2)
    outputs: list[Symbol] = []
    for z in steps.projected_steps(bias):
        update, reset, candidate = z.split(steps.axis, 3)
        if call.config["reset_after"]:
            fed_back = recurrent_bias and steps.bias(recurrent_bias)
            if outputs:
                fed_back = steps.affine(outputs[-1], kernel, recurrent_bias)
            if fed_back:
                to_update, to_reset, to_candidate = fed_back.split(steps.axis - 2, 3)
                update += to_update
                candidate += steps.activate(reset + to_reset, _GATE) * to_candidate
        elif outputs:
            to_gates = steps.affine(outputs[-1], kernel.slice(1, 0, 2 * units))
            to_update, to_reset = to_gates.split(steps.axis, 2)
            update += to_update
            recalled = steps.activate(reset + to_reset, _GATE) * outputs[-1]
            candidate += steps.affine(recalled, kernel.slice(1, 2 * units, 3 * units))
        new = steps.activate(candidate, _SQUASH)
        change = outputs[-1] - new if outputs else -new
        outputs.append(new + steps.activate(update, _GATE) * change)
    return outputs


def _simple(call: Call, steps: _ByRows) -> list[Symbol]:
    outputs: list[Symbol] = []
    for z in steps.sums(outputs):
        outputs.append(steps.activate(z, _SQUASH))
    return outputs


_CELLS = {"LSTM": _lstm, "GRU": _gru, "SimpleRNN": _simple}
_OPTIONS = (
    "units activation recurrent_activation use_bias reset_after return_sequences go_backwards"
)
_MERGES: dict[str, Callable[[Symbol, Symbol], list[Symbol]]] = {
    "concat": lambda forward, backward: [forward, backward],
    "sum": lambda forward, backward: [forward + backward],
    "ave": lambda forward, backward: [(forward + backward) * 0.5],
    "mul": lambda forward, backward: [forward * backward],
}


def _outputs(kind: str, call: Call) -> list[Symbol]:
    """Those that the layer returns, in the order in which it computes them."""
    if len(call.inputs) > 1:
        raise UnsupportedError("an initial state")
    outputs = _CELLS[kind](call, _steps_of(call))
    return outputs if call.config["return_sequences"] else outputs[-1:]


def _joined(call: Call, outputs: list[Symbol]) -> Symbol:
    steps = _steps_of(call)
    return steps.by_rows(concatenate(outputs, steps.axis))


def _bidirectional(call: Call) -> Symbol:
    if call.config["merge_mode"] not in _MERGES:
        raise UnsupportedError(f"merge_mode={call.config['merge_mode']}")
    weights, directions = iter(call.weights), []
    for key in ("layer", "backward_layer"):
        kind, config = call.config[key]["class_name"], call.config[key]["config"]
        if kind not in _CELLS:
            raise UnsupportedError(kind)
        own = list(itertools.islice(weights, 3 if config["use_bias"] else 2))
        inner = replace(call, config=config, weights=own)
        inner.check_options(_OPTIONS)
        directions.append(_outputs(kind, inner))
        for output in directions[-1]:
            inner.penalize_activity(_steps_of(call).by_rows(output))
    forward, backward = directions
    merge = _MERGES[call.config["merge_mode"]]
    pairs = zip(forward, reversed(backward), strict=True)
    return _joined(call, [part for pair in pairs for part in merge(*pair)])


_RECURRENT = Lowering(lambda call: _joined(call, _outputs(call.node.kind, call)), _OPTIONS)
LAYERS = dict.fromkeys(_CELLS, _RECURRENT) | {
    "Bidirectional": Lowering(_bidirectional, "layer backward_layer merge_mode")
}
