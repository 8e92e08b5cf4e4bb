"""Recurrent layers, unrolled over time. A state of None is the zero state before the first step."""

import itertools
from collections.abc import Callable
from dataclasses import replace

from edgefed_models.graph.symbol import Symbol, concatenate
from edgefed_models.layers.activations import activate
from edgefed_models.layers.basic import affine, bias_of
from edgefed_models.layers.call import Call, Lowering, UnsupportedError

_MAX_STEPS = 1000


def _projected_steps(call: Call, bias: Symbol | None) -> list[Symbol]:
    """Each step's input times the kernel, all from one product."""
    rows, steps, _ = call.x.shape
    if steps > _MAX_STEPS:
        raise UnsupportedError(f"more than {_MAX_STEPS:,} steps")
    projected = affine(call.x, call.weights[0], bias).reshape(rows, -1).split(1, steps)
    return projected[::-1] if call.config["go_backwards"] else projected


def _lstm(call: Call) -> list[Symbol]:
    squash, gate = call.config["activation"], call.config["recurrent_activation"]
    outputs: list[Symbol] = []
    cell = None
    for z in _projected_steps(call, bias_of(call)):
        if outputs:
            z += affine(outputs[-1], call.weights[1], None)
        admit, forget, candidate, emit = z.split(1, 4)
        new = activate(admit, gate) * activate(candidate, squash)
        cell = activate(forget, gate) * cell + new if cell else new
        outputs.append(activate(emit, gate) * activate(cell, squash))
    return outputs


def _gru(call: Call) -> list[Symbol]:
    squash, gate = call.config["activation"], call.config["recurrent_activation"]
    kernel, units = call.weights[1], call.config["units"]
    bias, recurrent_bias = bias_of(call), None
    if bias and call.config["reset_after"]:
        bias, recurrent_bias = bias.reshape(-1).split(0, 2)
    outputs: list[Symbol] = []
    for z in _projected_steps(call, bias):
        update, reset, candidate = z.split(1, 3)
        if call.config["reset_after"]:
            fed_back = affine(outputs[-1], kernel, recurrent_bias) if outputs else recurrent_bias
            if fed_back:
                to_update, to_reset, to_candidate = fed_back.split(-1, 3)
                update += to_update
                candidate += activate(reset + to_reset, gate) * to_candidate
        elif outputs:
            to_update, to_reset = affine(outputs[-1], kernel.slice(1, 0, 2 * units), None).split(
                1, 2
            )
            update += to_update
            recalled = activate(reset + to_reset, gate) * outputs[-1]
            candidate += affine(recalled, kernel.slice(1, 2 * units, 3 * units), None)
        new = activate(candidate, squash)
        change = outputs[-1] - new if outputs else -new
        outputs.append(new + activate(update, gate) * change)
    return outputs


def _simple(call: Call) -> list[Symbol]:
    outputs: list[Symbol] = []
    for z in _projected_steps(call, bias_of(call)):
        if outputs:
            z += affine(outputs[-1], call.weights[1], None)
        outputs.append(activate(z, call.config["activation"]))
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
    outputs = _CELLS[kind](call)
    return outputs if call.config["return_sequences"] else outputs[-1:]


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
            inner.penalize_activity(output)
    forward, backward = directions
    merge = _MERGES[call.config["merge_mode"]]
    pairs = zip(forward, reversed(backward), strict=True)
    return concatenate([part for pair in pairs for part in merge(*pair)], 1)


_RECURRENT = Lowering(lambda call: concatenate(_outputs(call.node.kind, call), 1), _OPTIONS)
LAYERS = dict.fromkeys(_CELLS, _RECURRENT) | {
    "Bidirectional": Lowering(_bidirectional, "layer backward_layer merge_mode")
}
