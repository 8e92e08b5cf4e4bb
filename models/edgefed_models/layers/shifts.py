"""Copies of a tensor that are shifted along an axis, and sums of such copies.

Each is the other's gradient. XNNPACK's convolutions need constant kernels, so a plan cannot give
them its weights. But one with a kernel of ones adds up shifted copies in a single pass.
"""

import math
from collections.abc import Sequence

import numpy as np

from edgefed_models.graph.symbol import Shape, Symbol, apply, concatenate, constant, resized, ruled

# The most that the depthwise kernels of XNNPACK and of tflite-runtime are made for.
MOST_TAPS = 25
MOST_CHANNELS = 4096
_MOST_REACH = 32_767


def negated(shifts: range) -> range:
    return range(-shifts.start, -shifts.stop, -shifts.step)


def shifted(x: Symbol, axis: int, shifts: Sequence[int], length: int, fill: float) -> list[Symbol]:
    """For each shift, the tensor that has x[p + shift] at each p below the length."""
    before, after = max(-min(shifts), 0), max(max(shifts) + length - x.shape[axis], 0)
    if fill:
        ends = [constant(np.full(resized(x.shape, axis, n), fill)) for n in (before, after)]
        padded = concatenate([part for part in (ends[0], x, ends[1]) if part.size], axis)
    else:
        padded = x.pad(axis, before, after)
    return [
        x.slice(axis, at, at + length)
        if 0 <= at <= x.shape[axis] - length
        else padded.slice(axis, before + at, before + at + length)
        for at in shifts
    ]


def strided(
    x: Symbol, axis: int, stride: int, spans: list[tuple[int, int]], length: int, fill: float
) -> list[Symbol]:
    """As `shifted`, with x[p · stride + shift]. A span is a shift and a count of neighbours.

    XNNPACK has no strided slice, so the axis is folded at each stride. No span may cross a fold.
    """
    shape, inner = resized(x.shape, axis, length)[:-1], math.prod(x.shape[axis + 1 :])
    (x,) = shifted(x, axis, [0], x.shape[axis] + -x.shape[axis] % stride, fill)
    folded = x.reshape(math.prod(x.shape[:axis]), -1, stride * inner)
    runs = []
    for shift, count in spans:
        at, phase = divmod(shift, stride)
        run = folded.slice(2, phase * inner, (phase + count) * inner)
        runs.append(shifted(run, 1, [at], length, fill)[0].reshape(*shape, -1))
    return runs


def side_by_side(parts: list[Symbol]) -> Symbol:
    """Joined along the last axis. They are joined as matrices, since a product is to read them."""
    rows = [part.reshape(-1, part.shape[-1]) for part in parts]
    return concatenate(rows, 1).reshape(*parts[0].shape[:-1], -1)


def gathered(x: Symbol, axis: int, shifts: range, length: int) -> Symbol:
    """The shifted copies, side by side."""
    y = side_by_side(shifted(x, axis, shifts, length, 0.0))
    if len(shifts) == 1 or not can_sum(x.shape, axis, shifts):
        return y
    return ruled(y, [x], lambda g: [summed(g, axis, negated(shifts), x.shape[axis])])


def can_sum(shape: Shape, axis: int, shifts: range) -> bool:
    """Whether `summed` can give a result of this shape."""
    reach = (len(shifts) + 1) ** 2 * abs(shifts.step) * math.prod(shape[axis + 1 : -1])
    return len(shifts) < MOST_TAPS and shape[-1] <= MOST_CHANNELS and reach <= _MOST_REACH


def summed(z: Symbol, axis: int, shifts: range, length: int) -> Symbol:
    """At each p below the length, the sum over j of z[p + shifts[j]]'s jth share of channels."""
    count, between = len(shifts), math.prod(z.shape[axis + 1 : -1])
    channels = z.shape[-1] // count
    # With each share as a pixel of its own, the terms lie at equal distances along a line.
    line = z.reshape(*z.shape[:axis], *[1] * (2 - axis), -1, channels)
    offsets = sorted(j + shift * between * count for j, shift in enumerate(shifts))
    y = window_sums(
        line,
        [range(1), range(offsets[0], offsets[-1] + 1, offsets[1] - offsets[0])],
        (1, count),
        (line.shape[1], length * between),
    )
    y = y.reshape(*resized(z.shape, axis, length)[:-1], channels)
    return ruled(y, [z], lambda g: [gathered(g, axis, negated(shifts), z.shape[axis])])


def window_sums(image: Symbol, offsets: list[range], strides: Shape, lengths: Shape) -> Symbol:
    """The sums of an image's pixels at these offsets from every stride-th one, along two axes."""
    kernel, margins, same = np.ones([len(taps) for taps in offsets]), [], True
    for axis, taps in enumerate(offsets):
        # A window cannot start after the image does, so it gets a tap that counts for nothing.
        unused = math.ceil(max(taps[0], 0) / taps.step)
        kernel = np.pad(kernel, [(unused * (other == axis), 0) for other in range(2)])
        have, needed = image.shape[axis + 1], (lengths[axis] - 1) * strides[axis] + taps[-1] + 1
        before, after = unused * taps.step - taps[0], max(needed - have, 0)
        margins.append((before, after))
        same &= lengths[axis] * strides[axis] == have and before == (before + needed - have) // 2
    if not same and np.any(margins):
        # XNNPACK makes this part of the convolution, and copies nothing.
        around = ((0, 0), *margins, (0, 0))
        shape = tuple(length + sum(ends) for length, ends in zip(image.shape, around, strict=True))
        image = apply("PAD", [image], shape, margins=around)
    channels = image.shape[-1]
    return apply(
        "DEPTHWISE_CONV_2D",
        [
            image,
            constant(kernel[None, ..., None].repeat(channels, 3)),
            constant(np.zeros(channels)),
        ],
        (image.shape[0], *lengths, channels),
        strides=strides,
        dilation=tuple(taps.step for taps in offsets),
        padding="same" if same else "valid",
    )
