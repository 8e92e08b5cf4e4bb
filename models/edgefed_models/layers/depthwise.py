"""Depthwise convolutions whose kernels are a plan's inputs."""

import math

import numpy as np

from edgefed_models.graph.symbol import Symbol, concatenate, constant, ruled, total
from edgefed_models.layers import shifts
from edgefed_models.layers.stencil import Stencil


def convolved_by_channel(x: Symbol, window: Stencil, kernel: Symbol) -> Symbol:
    channels, multiplier = kernel.shape[-2:]
    if (
        multiplier == 1
        and len(window.size) == 2
        and set(window.strides) == set(window.dilation) == {1}
        and window.padding == "same"
        and math.prod(window.size) <= shifts.MOST_TAPS
        and shifts.can_sum((1, 1, *x.shape[2:]), 1, range(2))
    ):
        return _keeping_the_shape(x, window, kernel)
    taps = [x]
    for axis in reversed(window.axes):
        taps = [tap for outer in taps for tap in window.taps(outer, axis)]
    factors = kernel.reshape(-1, channels, multiplier).split(0, len(taps))
    if multiplier == 1:
        return total(tap * factor.reshape(-1) for tap, factor in zip(taps, factors, strict=True))
    products = (t.reshape(-1, channels, 1) * f for t, f in zip(taps, factors, strict=True))
    return total(products).reshape(*taps[0].shape[:-1], -1)


def _keeping_the_shape(x: Symbol, window: Stencil, kernel: Symbol) -> Symbol:
    _, height, width, channels = x.shape
    down, across = window.shifts(height, 1), window.shifts(width, 2)
    taps = kernel.reshape(-1, 1, channels)
    lines = _lines(taps, across, width)

    def rule(g: Symbol) -> list[Symbol]:
        up, back = shifts.negated(down)[::-1], shifts.negated(across)[::-1]
        flipped = concatenate(taps.split(0, taps.shape[0])[::-1], 0)
        rows = shifts.shifted(g, 1, shifts.negated(down), height, 0.0)
        stacked = concatenate([row.reshape(-1, 1, width * channels) for row in rows], 1)
        columns = shifts.shifted(x, 2, across, width, 0.0)
        sums = [(stacked * column.reshape(-1, 1, width * channels)).sum(0) for column in columns]
        return [
            _weighted_sums(g, _lines(flipped, back, width), up, back),
            concatenate(sums, 2).reshape(*spread.shape),
        ]

    # The kernel's gradient is taken for each column, and those are added up once for all tiles.
    spread = taps * constant(np.ones((width, 1)))
    return ruled(_weighted_sums(x, lines, down, across), [x, spread], rule)


def _lines(taps: Symbol, across: range, width: int) -> Symbol:
    """Each tap along a whole line, with 0 in the columns that it would read for no result."""
    read = [[[0 <= column - shift < width] for column in range(width)] for shift in across]
    used = constant(np.tile(read, (taps.shape[0] // len(across), 1, 1)))
    return (taps * used).reshape(taps.shape[0], -1)


def _weighted_sums(x: Symbol, lines: Symbol, down: range, across: range) -> Symbol:
    """Each line times every tap makes a larger image, in which each result is a plain sum."""
    rows, height, width, channels = x.shape
    products = x.reshape(-1, 1, width * channels) * lines
    larger = products.reshape(rows, height * len(down), width * len(across), channels)
    offsets = [
        range(down[0] * len(down), (down[-1] + 1) * len(down), len(down) + 1),
        range(across[0], across[0] + len(across) * (width + 1), width + 1),
    ]
    return shifts.window_sums(larger, offsets, (len(down), 1), (height, width))
