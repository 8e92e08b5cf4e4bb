"""Batch and layer normalisation."""

import math

import numpy as np

from edgefed_models.graph.symbol import Symbol, concatenate, constant, ruled
from edgefed_models.graph.tiles import Tiles
from edgefed_models.layers.basic import without_bias
from edgefed_models.layers.call import Call, Lowering, UnsupportedError

_FEW_CHANNELS = 48


def _scale_and_shift(call: Call) -> tuple[Symbol, Symbol]:
    weights = iter(call.weights)
    gamma = next(weights) if call.config["scale"] else constant(1)
    return gamma, next(weights) if call.config["center"] else constant(0)


def _by_moving_statistics(call: Call) -> Symbol:
    call.require_last_axis()
    gamma, beta = _scale_and_shift(call)
    moving_mean, moving_variance = call.weights[-2:]
    factor = gamma * (moving_variance + float(call.config["epsilon"])).map("RSQRT")
    return call.x * factor + (beta - moving_mean * factor)


def _by_batch_statistics(calls: list[Call]) -> list[Symbol] | None:
    call, training = calls[0], calls[0].training
    if not training or not call.node.trains or not call.config["trainable"]:
        return None
    call.require_last_axis()
    # A bias moves the batch's mean and nothing else, so the values need not be given it.
    _, bias = without_bias(call.x)
    tiles = Tiles({each.span: _in_lines(without_bias(each.x)[0]) for each in calls})
    mean, variance = _moments(tiles, training.present)
    momentum, (moving_mean, moving_variance) = call.config["momentum"], call.weights[-2:]
    for moving, seen in ((moving_mean, mean + bias if bias else mean), (moving_variance, variance)):
        before = training.updates.get(moving, moving)
        training.updates[moving] = before * momentum + seen * (1 - momentum)
    gamma, beta = _scale_and_shift(call)
    factor = gamma * (variance + float(call.config["epsilon"])).map("RSQRT")
    scale, shift = (_repeated(each, _in_lines(call.x)) for each in (factor, beta - mean * factor))
    return [x * scale + shift for x in tiles.parts.values()]


def _in_lines(x: Symbol) -> Symbol:
    """A sequence of few channels as an image, for `_repeats`."""
    if len(x.shape) != 3 or x.shape[2] >= _FEW_CHANNELS:
        return x
    rows, steps, channels = x.shape
    width = max(count for count in range(1, math.isqrt(2 * steps) + 1) if steps % count == 0)
    return x.reshape(rows, -1, width, channels)


def _repeats(x: Symbol) -> int:
    """XNNPACK is slow on a short innermost axis, so few channels are taken a line at a time."""
    return x.shape[-2] if len(x.shape) > 3 and x.shape[-1] < _FEW_CHANNELS else 1


def _repeated(values: Symbol, x: Symbol) -> Symbol:
    """A value for each of x's channels, in the form that broadcasts fastest over x."""
    values = values.reshape(*[1] * (len(x.shape) - 1), -1)
    return values * constant(np.ones((_repeats(x), 1))) if _repeats(x) > 1 else values


def _moments(tiles: Tiles, present: Symbol) -> list[Symbol]:
    """Each channel's mean and variance over the real rows, from one pass over each tile.

    The variance is the mean of each row's own, plus that of the rows' means.
    """
    first = next(iter(tiles.parts.values()))
    rank = len(first.shape)
    within_row = range(1, rank - 1 - (_repeats(first) > 1))
    count = math.prod(first.shape[axis] for axis in within_row)
    present = present.reshape(-1, *[1] * (rank - 1))
    shares = present / (present.sum(0) * math.prod(first.shape[1:-1]))

    def mean_of(row_sums: Symbol) -> Symbol:
        return (row_sums * shares).sum(*range(rank - 1)).reshape(-1)

    means, squares = {}, {}
    for span, x in tiles.parts.items():
        means[span] = x.reduce("MEAN", within_row)
        centred = x - means[span]
        squares[span] = (centred * centred).sum(*within_row)
    row_means = Tiles(means).whole
    mean = mean_of(row_means) * count
    apart = row_means - mean
    between = apart * apart * count
    variance = mean_of(between + Tiles(squares).whole if count > 1 else between)

    def rule(g: Symbol) -> list[Symbol]:
        to_mean, to_variance = g.split(0, 2)
        slope = to_variance * 2.0
        scale, shift = (
            Tiles.of(_repeated(each, first) * shares) for each in (slope, to_mean - slope * mean)
        )
        return [x * scale.at(span) + shift.at(span) for span, x in tiles.parts.items()]

    return ruled(concatenate([mean, variance], 0), list(tiles.parts.values()), rule).split(0, 2)


def _layer_normalization(call: Call) -> Symbol:
    rank, given = len(call.x.shape), call.config["axis"]
    axes = sorted(axis % rank for axis in (given if isinstance(given, list) else [given]))
    if axes != list(range(rank - len(axes), rank)):
        raise UnsupportedError(f"axis={given}")
    gamma, beta = _scale_and_shift(call)
    centred = call.x - call.x.reduce("MEAN", axes)
    variance = (centred * centred).reduce("MEAN", axes)
    return centred * (variance + float(call.config["epsilon"])).map("RSQRT") * gamma + beta


LAYERS = {
    "BatchNormalization": Lowering(
        _by_moving_statistics, "axis momentum epsilon center scale", _by_batch_statistics
    ),
    "LayerNormalization": Lowering(_layer_normalization, "axis epsilon center scale"),
}
