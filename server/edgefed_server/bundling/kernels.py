"""Each operator of the firmware's engine in NumPy, with what the engine demands of it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite
from numpy.lib.stride_tricks import sliding_window_view

from edgefed_server.bundling import activations, limits
from edgefed_server.bundling.arena import RESHAPES
from edgefed_server.bundling.fixed_point import Factor, Rounding, factor_of, wrapped
from edgefed_server.bundling.graph import Integers, Operator
from edgefed_server.bundling.limits import require

Kernel = Callable[[Operator, Sequence[Integers], Rounding], Integers]
"""From the int8 inputs' levels to the output's, not yet clipped to int8."""

_FUSED_RANGES = {
    tflite.ActivationFunctionType.NONE: (-np.inf, np.inf),
    tflite.ActivationFunctionType.RELU: (0, np.inf),
    tflite.ActivationFunctionType.RELU_N1_TO_1: (-1, 1),
    tflite.ActivationFunctionType.RELU6: (0, 6),
}


def _activated(operator: Operator, levels: Any) -> Integers:
    fused = operator.options.fusedActivationFunction if operator.options else 0
    require(fused in _FUSED_RANGES, "has a fused activation that the firmware lacks")
    least, greatest = (activations.level_of(operator.output, x) for x in _FUSED_RANGES[fused])
    return np.asarray(np.clip(wrapped(levels), least, greatest))


def _windows(x: Integers, options: Any, size: Sequence[int], fill: int) -> Integers:
    """Batch x rows x columns x channels x the filter's rows x its columns."""
    strides = options.strideH, options.strideW
    gaps = getattr(options, "dilationHFactor", 1), getattr(options, "dilationWFactor", 1)
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(size, gaps, strict=True)]
    require(all(1 <= n < 2**15 for n in (*strides, *gaps, *spans)), "has too large a window")
    if options.padding == tflite.Padding.SAME:
        overhangs = [
            max((length - 1) // stride * stride + span - length, 0)
            for length, stride, span in zip(x.shape[1:3], strides, spans, strict=True)
        ]
        margins = [(0, 0), *((n // 2, n - n // 2) for n in overhangs), (0, 0)]
        x = np.pad(x, margins, constant_values=fill)
    windows = sliding_window_view(x, spans, axis=(1, 2))
    return np.asarray(windows[:, :: strides[0], :: strides[1], :, :: gaps[0], :: gaps[1]])


def _weighted(operator: Operator, values: Sequence[Integers], rounding: Rounding) -> Integers:
    source, kernel, *bias = operator.inputs
    kernel.check_int8()
    x, weights = values[0] - source.zero_point, kernel.constant("int8")
    axis = 3 if operator.kind == "DEPTHWISE_CONV_2D" else 0
    per_channel = (kernel.scales.size, kernel.scales_axis) == (weights.shape[axis], axis)
    require(kernel.zero_point == 0, "has weights that are not quantised symmetrically")
    require(kernel.scales.size == 1 or per_channel, "has scales along another axis than its units")
    products = float(source.scale) * kernel.scales.astype(np.float64)

    # Doubles hold these sums exactly, and multiply far faster than integers.
    if operator.kind == "FULLY_CONNECTED":
        require(not getattr(operator.options, "weightsFormat", 0), "has shuffled weights")
        sums = x.reshape(-1, weights.shape[1]) @ weights.T.astype(np.float64)
        sums = sums.reshape(operator.output.shape)
        if kernel.scales.size == 1:
            products = (source.scale * kernel.scales).astype(np.float64)
    elif operator.kind == "CONV_2D":
        require(weights.shape[3] == x.shape[3], "has groups, which the firmware lacks")
        windows = _windows(x, operator.options, weights.shape[1:3], 0)
        sums = np.tensordot(windows, weights.astype(np.float64), ((4, 5, 3), (1, 2, 3)))
    else:
        x = x.repeat(weights.shape[3] // x.shape[3], axis=3)
        windows = _windows(x, operator.options, weights.shape[1:3], 0)
        sums = np.einsum("bhwcij,ijc->bhwc", windows, weights[0])

    total = wrapped(sums.astype(np.int64) + (bias[0].constant("int32") if bias else 0))
    scaled = rounding(total, factor_of(products / float(operator.output.scale)))
    return _activated(operator, scaled + operator.output.zero_point)


def _pool(operator: Operator, values: Sequence[Integers], _: Rounding) -> Integers:
    source, output, options = operator.inputs[0], operator.output, operator.options
    if source.zero_point != output.zero_point or float(abs(source.scale - output.scale)) > 1e-6:
        activations.require_same_quantization(operator, source)
    x, size = values[0], (options.filterHeight, options.filterWidth)
    if operator.kind == "MAX_POOL_2D":
        return _activated(operator, _windows(x, options, size, -128).max(axis=(4, 5)))
    total = _windows(x, options, size, 0).sum(axis=(4, 5))
    count = _windows(np.ones_like(x), options, size, 0).sum(axis=(4, 5))
    return _activated(operator, np.sign(total) * ((np.abs(total) + count // 2) // count))


def _arithmetic(operator: Operator, values: Sequence[Integers], rounding: Rounding) -> Integers:
    a, b = (x - tensor.zero_point for x, tensor in zip(values, operator.inputs, strict=True))
    scales = np.array([tensor.scale for tensor in operator.inputs], np.float64)
    output = operator.output
    if operator.kind == "MUL":
        scaled = rounding(a * b, factor_of(scales.prod() / float(output.scale)))
    else:
        common = 2 * scales.max()
        reals = np.append(scales / common, common / (2**20 * float(output.scale)))
        require(reals[2] < 1, "has an output that hardly varies")
        is_sub = operator.kind == "SUB"
        first, second, last = map(factor_of, reals.astype(np.float32) if is_sub else reals)
        a, b = rounding(a << 20, first), rounding(b << 20, second)
        scaled = rounding(a - b if is_sub else a + b, last)
    return _activated(operator, scaled + output.zero_point)


def _concatenation(operator: Operator, values: Sequence[Integers], _: Rounding) -> Integers:
    most = limits.MAX_OPERATOR_INPUTS
    require(len(values) <= most, f"joins {len(values)} inputs, and the limit is {most}")
    options = operator.options or tflite.ConcatenationOptionsT()
    require(not options.fusedActivationFunction, "has a fused activation")
    for tensor in operator.inputs:
        activations.require_same_quantization(operator, tensor)
    return np.concatenate(values, axis=options.axis)


def _reduce(operator: Operator, values: Sequence[Integers], rounding: Rounding) -> Integers:
    x, (source, given_axes), output = values[0], operator.inputs, operator.output
    axes = tuple({range(x.ndim)[int(axis)] for axis in given_axes.constant("int32").flat})
    pattern = "".join("r" if i in axes else " " for i, size in enumerate(x.shape) if size > 1)
    require(len(pattern.split()) <= 1, "reduces axes that are not next to each other")
    if operator.kind == "REDUCE_MAX":
        activations.require_same_quantization(operator, source)
        return np.reshape(x.max(axis=axes), output.shape)
    length = source.count // output.count
    mantissa, exponent = factor_of(float(source.scale) / float(output.scale))
    bits = min(length.bit_length() - 1, 31 + int(exponent))
    total = np.reshape((x - source.zero_point).sum(axis=axes), output.shape)
    scaled = rounding(total, Factor((mantissa << bits) // length, exponent - bits))
    return wrapped(scaled + output.zero_point)


def _pad(operator: Operator, values: Sequence[Integers], _: Rounding) -> Integers:
    margins = operator.inputs[1].constant("int32")
    fits = np.array_equal(values[0].shape + margins.sum(axis=1), operator.output.shape)
    require(fits, "does not give the shape it declares")
    return np.pad(values[0], margins, constant_values=operator.output.zero_point)


def _slice(operator: Operator, values: Sequence[Integers], _: Rounding) -> Integers:
    starts, sizes = (tensor.constant("int32") for tensor in operator.inputs[1:])
    spans = (slice(at, None if n == -1 else at + n) for at, n in zip(starts, sizes, strict=True))
    return values[0][tuple(spans)]


def _transpose(operator: Operator, values: Sequence[Integers], _: Rounding) -> Integers:
    order = operator.inputs[1].constant("int32")
    require((order >= 0).all(), "counts its axes from the end")
    return values[0].transpose(order.tolist())


def _reshape(operator: Operator, values: Sequence[Integers], _: Rounding) -> Integers:
    require(not operator.inputs[0].content, "reshapes a constant")
    return values[0].reshape(operator.output.shape)


def _softmax(operator: Operator, values: Sequence[Integers], _: Rounding) -> Integers:
    return activations.softmax(operator, values[0])


def _curve(operator: Operator, values: Sequence[Integers], _: Rounding) -> Integers:
    table = activations.CURVES[operator.kind](
        operator, np.arange(-128, 128) - operator.inputs[0].zero_point
    )
    return table[values[0] + 128]


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), _weighted),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), _pool),
    **dict.fromkeys(("ADD", "MUL", "SUB"), _arithmetic),
    **dict.fromkeys(("MEAN", "REDUCE_MAX"), _reduce),
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(activations.CURVES, _curve),
    "CONCATENATION": _concatenation,
    "PAD": _pad,
    "SLICE": _slice,
    "SOFTMAX": _softmax,
    "TRANSPOSE": _transpose,
}
