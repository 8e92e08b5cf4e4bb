"""Softmax, and the functions of one element. Each gives output levels, not yet clipped to int8.

Where the reference computes a scale in single precision, so do these: it decides the last bit.
"""

from collections.abc import Callable

import numpy as np

from edgefed_server.bundling import fixed_point as fixed
from edgefed_server.bundling import limits
from edgefed_server.bundling.fixed_point import INT32_MAX, factor_of, round_twice
from edgefed_server.bundling.graph import FileTensor, Integers, Operator
from edgefed_server.bundling.limits import require


def level_of(tensor: FileTensor, value: float) -> int:
    steps = float(np.float32(value) / tensor.scale)
    rounded = np.copysign(np.floor(abs(steps) + 0.5), steps)
    return int(np.clip(rounded + tensor.zero_point, -128, 127))


def require_same_quantization(operator: Operator, tensor: FileTensor) -> None:
    output = operator.output
    same = (tensor.scale, tensor.zero_point) == (output.scale, output.zero_point)
    require(same, "has another scale or zero point for its output than for its input")


def _require_output(operator: Operator, levels: int, zero_point: int) -> None:
    fits = (float(operator.output.scale), operator.output.zero_point) == (1 / levels, zero_point)
    require(fits, f"must have an output of scale 1/{levels} and zero point {zero_point}")


def softmax(operator: Operator, x: Integers) -> Integers:
    most = limits.MAX_SOFTMAX_LENGTH
    require(x.shape[-1] <= most, f"has {x.shape[-1]} classes, and the limit is {most}")
    _require_output(operator, 256, -128)
    real = float(operator.options.beta) * float(operator.inputs[0].scale) * 2**26
    require(real > 1, "has an input that hardly varies")
    factor = factor_of(min(real, INT32_MAX))
    difference = x - x.max(axis=-1, keepdims=True)
    counts = difference >= -((31 << 26) >> factor.exponent)
    powers = fixed.exp(round_twice(difference * counts, factor), 5) * counts
    total = fixed.shift_right(powers, 12).sum(axis=-1, keepdims=True)
    zeros = 32 - np.frexp(total)[1].astype(np.int64)
    inverse = fixed.shift_left(fixed.two_over_one_plus((total << zeros) & INT32_MAX), 1)
    return fixed.shift_right(fixed.multiply(inverse, powers), 35 - zeros) - 128


def _linear(operator: Operator, x: Integers, above: float, below: float) -> Integers:
    scaled = np.where(x >= 0, round_twice(x, factor_of(above)), round_twice(x, factor_of(below)))
    return fixed.wrapped(scaled + operator.output.zero_point)


def _quantize(operator: Operator, x: Integers) -> Integers:
    ratio = float(operator.inputs[0].scale) / float(operator.output.scale)
    return _linear(operator, x, ratio, ratio)


def _relu(operator: Operator, x: Integers) -> Integers:
    return _linear(operator, x, float(operator.inputs[0].scale / operator.output.scale), 0)


def _relu6(operator: Operator, x: Integers) -> Integers:
    require_same_quantization(operator, operator.inputs[0])
    return np.minimum(_relu(operator, x), level_of(operator.output, 6))


def _leaky_relu(operator: Operator, x: Integers) -> Integers:
    given, wanted = operator.inputs[0].scale, operator.output.scale
    slope = given * np.float32(operator.options.alpha) / wanted
    return _linear(operator, x, float(given / wanted), float(slope))


def _sigmoid(operator: Operator, x: Integers) -> Integers:
    is_tanh = operator.kind == "TANH"
    _require_output(operator, *((128, 0) if is_tanh else (256, -128)))
    factor = factor_of(float(operator.inputs[0].scale) * 2**27)
    require(factor.exponent > 0, "has an input that hardly varies")
    inside = np.abs(x) < (15 << 27) >> factor.exponent
    q4 = round_twice(x * inside, factor)
    ratio = fixed.two_over_one_plus(fixed.exp(-np.abs(q4), 5 if is_tanh else 4))
    if is_tanh:
        level = fixed.shift_right(np.sign(q4) * fixed.shift_left(ratio - 2**29, 2), 24)
    else:
        upper = fixed.shift_left(ratio, 1)
        level = fixed.shift_right(np.where(q4 > 0, upper, INT32_MAX - upper), 23) - 128
    return np.where(inside, level * (q4 != 0), np.where(x > 0, 127, -128))


def _hard_swish(operator: Operator, x: Integers) -> Integers:
    def multiply(value: Integers, factor: fixed.Factor) -> Integers:
        mantissa = np.minimum((factor.mantissa + 2**15) >> 16, 2**15 - 1)
        return np.asarray((value * mantissa + 2**14) >> 15)

    def shift_left(value: Integers, bits: int) -> Integers:
        return np.asarray(np.clip(value << bits, -(2**15), 2**15 - 1))

    fine, fine_scale = x * 128, operator.inputs[0].scale / np.float32(128)
    to_output = factor_of(fine_scale / operator.output.scale)
    to_ramp = factor_of(fine_scale / np.float32(3 / 2**15))
    require(to_output.exponent <= 0, "has an output that hardly varies")
    if to_ramp.exponent > 0:
        ramp = shift_left(multiply(shift_left(fine, int(to_ramp.exponent) - 1), to_ramp), 1)
    else:
        ramp = fixed.shift_right(multiply(fine, to_ramp), -to_ramp.exponent)
    product = ((ramp + 2**15) >> 1) * multiply(fine, to_output)
    truncated = np.sign(product) * (np.abs(product) >> 15)
    return fixed.shift_right(truncated, -to_output.exponent) + operator.output.zero_point


CURVES: dict[str, Callable[[Operator, Integers], Integers]] = {
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_relu,
    "LOGISTIC": _sigmoid,
    "QUANTIZE": _quantize,
    "RELU": _relu,
    "RELU6": _relu6,
    "TANH": _sigmoid,
}
"""Each takes its input less the zero point."""
