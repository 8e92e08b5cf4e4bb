"""The firmware's integer arithmetic (core/int8/fixed_point.h) on arrays.

Qn is a 32-bit integer with n integer bits and 31 - n fraction bits, held here in 64 bits.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from edgefed_server.bundling.graph import Integers
from edgefed_server.bundling.limits import require

INT32_MAX = 2**31 - 1

_EXP_POWERS = [round(np.exp(-(2.0**power)) * 2**31) for power in range(-2, 5)]


class Factor(NamedTuple):
    """The real numbers `mantissa * 2 ** (exponent - 31)`."""

    mantissa: Integers
    exponent: Integers


Rounding = Callable[[Integers, Factor], Integers]


def factor_of(real: Any) -> Factor:
    real = np.asarray(real, np.float64)
    require(((real >= 0) & (real <= INT32_MAX)).all(), "has a scale that 32 bits cannot hold")
    fraction, exponent = np.frexp(real)
    mantissa = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = mantissa >> 31
    exponent = exponent + carry
    kept = exponent >= -31
    return Factor((mantissa >> carry) * kept, exponent * kept)


def wrapped(value: Any) -> Integers:
    return np.asarray(value).astype(np.int32).astype(np.int64)


def multiply(a: Any, b: Any) -> Integers:
    return np.asarray((a * b + 2**30) >> 31)


def shift_right(value: Any, bits: Any) -> Integers:
    """Halves are rounded away from zero."""
    return np.asarray(np.sign(value) * ((np.abs(value) + ((1 << bits) >> 1)) >> bits))


def shift_left(value: Any, bits: Any) -> Integers:
    return np.asarray(np.clip(value << bits, -INT32_MAX - 1, INT32_MAX))


def round_twice(value: Integers, factor: Factor) -> Integers:
    """`value * factor`, as tflite-micro's reference kernels and the firmware's engine do it."""
    raised = wrapped(value << np.maximum(factor.exponent, 0))
    return shift_right(multiply(raised, factor.mantissa), np.maximum(-factor.exponent, 0))


def round_once(value: Integers, factor: Factor) -> Integers:
    """`value * factor`, as optimised kernels tend to do it."""
    exact = np.ldexp(wrapped(value) * factor.mantissa.astype(np.float64), factor.exponent - 31)
    return np.asarray(np.floor(exact + 0.5), np.int64)


def exp(x: Integers, integer_bits: int) -> Integers:
    """e^x in Q0, for x <= 0 in Q`integer_bits`."""
    quarter = 1 << (29 - integer_bits)
    remainder = (x & (quarter - 1)) - quarter
    d = (remainder << integer_bits) + 2**28
    d2 = multiply(d, d)
    d3_and_d4 = multiply(d2, d) + shift_right(multiply(d2, d2), 2)
    series = d + shift_right(multiply(d3_and_d4, round(2**31 / 3)) + d2, 1)
    centre = round(np.exp(-1 / 8) * 2**31)
    result = wrapped(centre + multiply(centre, series))
    quarters = (remainder - x) // quarter
    for bit, power in enumerate(_EXP_POWERS):
        result = np.where(quarters >> bit & 1, multiply(result, power), result)
    return np.where(x == 0, INT32_MAX, result)


def two_over_one_plus(x: Integers) -> Integers:
    """2 / (1 + x) in Q2, for 0 <= x < 1 in Q0."""
    half = 2**30 + x // 2
    inverse = round(48 / 17 * 2**29) + multiply(half, round(-32 / 17 * 2**29))
    for _ in range(3):
        inverse = inverse + shift_left(multiply(inverse, 2**29 - multiply(half, inverse)), 2)
    return inverse
