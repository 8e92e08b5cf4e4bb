"""Convolutions and pooling over one or two axes."""

import functools

import numpy as np

from edgefed_models.graph.symbol import Symbol, binary, constant, resized, total
from edgefed_models.layers.activations import activate
from edgefed_models.layers.basic import bias_of, without_bias
from edgefed_models.layers.call import Call, Lowering
from edgefed_models.layers.convolutions import Use, convolved
from edgefed_models.layers.depthwise import convolved_by_channel
from edgefed_models.layers.stencil import Stencil

_BELOW_ALL = -1e30


def _window(call: Call) -> Stencil:
    config = call.config
    size = tuple(config.get("kernel_size") or config["pool_size"])
    dilation = tuple(config.get("dilation_rate", [1] * len(size)))
    return Stencil(size, tuple(config["strides"]), dilation, config["padding"])


def _convolve(call: Call, x: Symbol, window: Stencil, kernel: Symbol) -> Symbol:
    bias = bias_of(call)
    if kernel.is_constant:
        filters = kernel.shape[-1]
        kernel = kernel.reshape(-1, *kernel.shape[-3:]).transpose(3, 0, 1, 2)
        return window.native("CONV_2D", x, [kernel, bias or constant(np.zeros(filters))], filters)
    trains = bool(call.training and call.config.get("trainable", True))
    passes = call.passes_gradient or (trains and x is not call.x)
    y = convolved(x, window, kernel, Use(passes, trains, call.tiles))
    return y + bias if bias else y


def _convolve_channels(x: Symbol, window: Stencil, kernel: Symbol, bias: Symbol | None) -> Symbol:
    channels, multiplier = kernel.shape[-2:]
    filters = channels * multiplier
    if kernel.is_constant:
        constants = [
            kernel.reshape(1, -1, window.size[-1], filters),
            bias or constant(np.zeros(filters)),
        ]
        return window.native("DEPTHWISE_CONV_2D", x, constants, filters)
    y = convolved_by_channel(x, window, kernel)
    return y + bias if bias else y


def _convolution(call: Call) -> Symbol:
    y = _convolve(call, call.x, _window(call), call.weights[0])
    return activate(y, call.config["activation"])


def _depthwise(call: Call) -> Symbol:
    y = _convolve_channels(call.x, _window(call), call.weights[0], bias_of(call))
    return activate(y, call.config["activation"])


def _separable(call: Call) -> Symbol:
    y = _convolve_channels(call.x, _window(call), call.weights[0], None)
    ones = (1,) * (len(y.shape) - 2)
    y = _convolve(call, y, Stencil(ones, ones, ones, "valid"), call.weights[1])
    return activate(y, call.config["activation"])


def _max_pooling(call: Call) -> Symbol:
    x, window = call.x, _window(call)
    if not call.training:
        return window.native("MAX_POOL_2D", x, [], x.shape[-1])
    # A bias and a ReLU keep the order of a channel's values, and cost less after pooling.
    rectified = x.op == "RELU"
    x, bias = without_bias(x.inputs[0] if rectified else x)
    for axis in window.axes:
        taps = window.taps(x, axis, _BELOW_ALL)
        x = functools.reduce(functools.partial(binary, "MAXIMUM"), taps)
    x = x + bias if bias else x
    return x.map("RELU") if rectified else x


def _average_pooling(call: Call) -> Symbol:
    x, window = call.x, _window(call)
    if not call.training:
        return window.native("AVERAGE_POOL_2D", x, [], x.shape[-1])
    for axis in window.axes:
        shares = 1 / np.array(window.counts(x.shape[axis], axis))
        along_axis = shares.reshape(resized((1,) * len(x.shape), axis, -1))
        even = np.all(shares == shares[0])
        x = total(window.taps(x, axis)) * constant(shares[0] if even else along_axis)
    return x


def _global_pooling(op: str, call: Call) -> Symbol:
    rows, *lengths, channels = call.x.shape
    image = call.x.reshape(rows, -1, lengths[-1], channels)
    return image.reduce(op, (1, 2))


def _zero_padding(call: Call) -> Symbol:
    x = call.x
    for axis, margins in enumerate(np.reshape(call.config["padding"], (-1, 2)).tolist(), 1):
        x = x.pad(axis, *margins)
    return x


_CONVOLUTION = "kernel_size strides padding dilation_rate activation use_bias"
_POOLING = "pool_size strides padding"
_KINDS = {
    "Conv": Lowering(_convolution, f"{_CONVOLUTION} filters"),
    "DepthwiseConv": Lowering(_depthwise, f"{_CONVOLUTION} depth_multiplier"),
    "SeparableConv": Lowering(_separable, f"{_CONVOLUTION} depth_multiplier filters"),
    "MaxPooling": Lowering(_max_pooling, _POOLING),
    "AveragePooling": Lowering(_average_pooling, _POOLING),
    "GlobalMaxPooling": Lowering(functools.partial(_global_pooling, "REDUCE_MAX"), "keepdims"),
    "GlobalAveragePooling": Lowering(functools.partial(_global_pooling, "MEAN"), "keepdims"),
    "ZeroPadding": Lowering(_zero_padding, "padding"),
}
LAYERS = {f"{kind}{rank}D": lowering for kind, lowering in _KINDS.items() for rank in (1, 2)}
