"""Convolutions and pooling over one or two axes."""

import functools

import numpy as np

from edgefed_models.graph.symbol import Symbol, binary, concatenate, constant, resized, total
from edgefed_models.layers.activations import activate
from edgefed_models.layers.basic import affine, bias_of
from edgefed_models.layers.call import Call, Lowering
from edgefed_models.layers.stencil import Stencil

_BELOW_ALL = -1e30
_FEW_FILTERS = 12
_GROUP_FILTERS = 48


def _window(call: Call) -> Stencil:
    config = call.config
    size = tuple(config.get("kernel_size") or config["pool_size"])
    dilation = tuple(config.get("dilation_rate", [1] * len(size)))
    return Stencil(size, tuple(config["strides"]), dilation, config["padding"])


def _convolve(x: Symbol, window: Stencil, kernel: Symbol, bias: Symbol | None) -> Symbol:
    if kernel.is_constant:
        filters = kernel.shape[-1]
        kernel = kernel.reshape(-1, *kernel.shape[-3:]).transpose(3, 0, 1, 2)
        return window.native("CONV_2D", x, [kernel, bias or constant(np.zeros(filters))], filters)
    channels, filters = kernel.shape[-2:]
    if len(window.size) == 1 and window.strides == (1,) and 2 * filters <= channels:
        return _convolve_then_shift(x, window, kernel, bias)
    places = window.places(x.shape[-2], len(window.size))
    groups = [n for n in range(2, _GROUP_FILTERS // filters + 1) if places % n == 0]
    if groups and filters <= _FEW_FILTERS and window.dilation[-1] == 1:
        return _convolve_in_groups(x, window, kernel, bias, groups[-1])
    return affine(window.patches(x), kernel, bias)


def _convolve_then_shift(x: Symbol, window: Stencil, kernel: Symbol, bias: Symbol | None) -> Symbol:
    """With fewer filters than channels, the products take less copying than the patches would."""
    products = affine(x, kernel.transpose(1, 0, 2), None).split(1, window.size[0])
    by_offset = (product.reshape(*x.shape[:-1], -1) for product in products)
    y = total(window.taps(product, 1)[offset] for offset, product in enumerate(by_offset))
    return y + bias if bias else y


def _convolve_in_groups(
    x: Symbol, window: Stencil, kernel: Symbol, bias: Symbol | None, group: int
) -> Symbol:
    """Compute neighbouring places at once, with shifted copies of the kernel as further filters.

    A few filters cannot fill a vector register. This does more arithmetic, in less time.
    """
    for axis in window.axes:
        x = x.pad(axis, *window.margins(x.shape[axis], axis))
    stride, axis = window.strides[-1], len(window.size) - 1
    shifted = [kernel.pad(axis, at * stride, (group - 1 - at) * stride) for at in range(group)]
    size, strides = shifted[0].shape[:-2], (*window.strides[:-1], group * stride)
    patches = Stencil(size, strides, window.dilation, "valid").patches(x)
    return affine(patches, concatenate(shifted, -1), bias and concatenate([bias] * group, 0))


def _convolve_channels(x: Symbol, window: Stencil, kernel: Symbol, bias: Symbol | None) -> Symbol:
    channels, multiplier = kernel.shape[-2:]
    filters = channels * multiplier
    if kernel.is_constant:
        constants = [
            kernel.reshape(1, -1, window.size[-1], filters),
            bias or constant(np.zeros(filters)),
        ]
        return window.native("DEPTHWISE_CONV_2D", x, constants, filters)
    taps = [x]
    for axis in reversed(window.axes):
        taps = [tap for outer in taps for tap in window.taps(outer, axis)]
    factors = kernel.reshape(-1, channels, multiplier).split(0, len(taps))
    products = (t.reshape(-1, channels, 1) * f for t, f in zip(taps, factors, strict=True))
    y = total(products).reshape(*taps[0].shape[:-1], filters)
    return y + bias if bias else y


def _convolution(call: Call) -> Symbol:
    y = _convolve(call.x, _window(call), call.weights[0], bias_of(call))
    return activate(y, call.config["activation"])


def _depthwise(call: Call) -> Symbol:
    y = _convolve_channels(call.x, _window(call), call.weights[0], bias_of(call))
    return activate(y, call.config["activation"])


def _separable(call: Call) -> Symbol:
    y = _convolve_channels(call.x, _window(call), call.weights[0], None)
    ones = (1,) * (len(y.shape) - 2)
    y = _convolve(y, Stencil(ones, ones, ones, "valid"), call.weights[1], bias_of(call))
    return activate(y, call.config["activation"])


def _max_pooling(call: Call) -> Symbol:
    x, window = call.x, _window(call)
    if not call.training:
        return window.native("MAX_POOL_2D", x, [], x.shape[-1])
    for axis in window.axes:
        taps = window.taps(x, axis, _BELOW_ALL)
        x = functools.reduce(functools.partial(binary, "MAXIMUM"), taps)
    return x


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
