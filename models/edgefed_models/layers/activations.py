"""Activation functions, with Keras's default constants."""

from collections.abc import Callable
from typing import Any

from edgefed_models.graph.symbol import Symbol
from edgefed_models.layers.call import Call, Lowering, UnsupportedError


def _softplus(x: Symbol) -> Symbol:
    # max(x, 0) + log(1 + exp(-|x|)), written so that the gradient at 0 is 1/2.
    size = x.map("ABS")
    return (x + size) * 0.5 + ((-size).map("EXP") + 1.0).map("LOG")


def _elu(x: Symbol, alpha: float) -> Symbol:
    return x.map("ELU") if alpha == 1 else x.map("ELU") * alpha + x.map("RELU") * (1 - alpha)


def _hard_sigmoid(x: Symbol) -> Symbol:
    return (x + 3.0).map("RELU6") * (1 / 6)


_FUNCTIONS: dict[str, Callable[[Symbol], Symbol]] = {
    "linear": lambda x: x,
    "relu": lambda x: x.map("RELU"),
    "relu6": lambda x: x.map("RELU6"),
    "leaky_relu": lambda x: x.map("LEAKY_RELU", slope=0.2),
    "elu": lambda x: _elu(x, 1),
    "selu": lambda x: _elu(x, 1.6732632423543772) * 1.0507009873554805,
    "gelu": lambda x: x.map("GELU"),
    "silu": lambda x: x * x.map("LOGISTIC"),
    "mish": lambda x: x * _softplus(x).map("TANH"),
    "sigmoid": lambda x: x.map("LOGISTIC"),
    "hard_sigmoid": _hard_sigmoid,
    "hard_silu": lambda x: x * _hard_sigmoid(x),
    "tanh": lambda x: x.map("TANH"),
    "softplus": _softplus,
    "softsign": lambda x: x / (x.map("ABS") + 1.0),
    "exponential": lambda x: x.map("EXP"),
    "softmax": lambda x: x.map("SOFTMAX"),
    "log_softmax": lambda x: x.map("LOG_SOFTMAX"),
}


def activate(x: Symbol, name: Any) -> Symbol:
    if not isinstance(name, str):
        raise UnsupportedError("a layer as its activation")
    if name not in _FUNCTIONS:
        raise UnsupportedError(f"activation={name}")
    return _FUNCTIONS[name](x)


def _relu(call: Call) -> Symbol:
    limit, leaks = call.config["max_value"], call.config["negative_slope"]
    if limit == 6 and not leaks:
        return call.x.map("RELU6")
    y = _leaky_relu(call) if leaks else call.x.map("RELU")
    return y if limit is None else y - (call.x - float(limit)).map("RELU")


def _leaky_relu(call: Call) -> Symbol:
    return call.x.map("LEAKY_RELU", slope=call.config["negative_slope"])


def _softmax(call: Call) -> Symbol:
    call.require_last_axis()
    return call.x.map("SOFTMAX")


def _prelu(call: Call) -> Symbol:
    return call.x.map("RELU") - call.weights[0] * (-call.x).map("RELU")


LAYERS = {
    "Activation": Lowering(lambda call: activate(call.x, call.config["activation"]), "activation"),
    "ReLU": Lowering(_relu, "max_value negative_slope"),
    "LeakyReLU": Lowering(_leaky_relu, "negative_slope"),
    "PReLU": Lowering(_prelu, "shared_axes"),
    "ELU": Lowering(lambda call: _elu(call.x, call.config["alpha"]), "alpha"),
    "Softmax": Lowering(_softmax, "axis"),
    "keras.ops Softmax": Lowering(_softmax, "axis"),
    "keras.ops Relu": Lowering(lambda call: call.x.map("RELU")),
    "keras.ops Relu6": Lowering(lambda call: call.x.map("RELU6")),
    "keras.ops Sigmoid": Lowering(lambda call: call.x.map("LOGISTIC")),
    "keras.ops Tanh": Lowering(lambda call: call.x.map("TANH")),
    "keras.ops Abs": Lowering(lambda call: call.x.map("ABS")),
    "keras.ops Absolute": Lowering(lambda call: call.x.map("ABS")),
    "keras.ops Square": Lowering(lambda call: call.x * call.x),
}
