"""`--features summary`: statistics and band powers of each signal in a window.

The signals are the scaled channels and, since a motion sensor has three axes, the length of the
vector that each of the first threes of them makes. docs/streams.md lists the features.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

LEAST_FOR_SHAPE = 32
"""A shorter window has too few samples for a spectrum or higher moments: a model fits the noise."""
POWER_FLOOR = 1e-6
"""Added to each power, of which a channel's over the whole fleet is 1."""
_KURTOSIS_FLOOR = 0.1
_MOST_VECTORS = 3
_POSITIONS = ("mean", "latest", "least", "greatest")
_LEVEL_FEATURES = 4
_SHAPE_FEATURES = 6


def fft_size(window: int) -> int:
    return 1 << (window - 1).bit_length()


def band_edges(window: int) -> list[int]:
    """Band n has the bins from edge n up to edge n + 1. They widen as the cube of their number."""
    if window < LEAST_FOR_SHAPE:
        return []
    size = fft_size(window)
    bands, edges = max(8, 4 * (size.bit_length() - 5)), [1]
    for band in range(1, bands + 1):
        edges.append(max(edges[-1] + 1, 1 + size // 2 * band**3 // bands**3))
    return edges


def vector_count(window: int, channels: int) -> int:
    return min(channels // 3, _MOST_VECTORS) if window >= LEAST_FOR_SHAPE else 0


def features_per_signal(window: int) -> int:
    edges = band_edges(window)
    return _LEVEL_FEATURES + (_SHAPE_FEATURES + len(edges) - 1 if edges else 0)


def feature_count(window: int, channels: int) -> int:
    vectors = vector_count(window, channels)
    return (channels + vectors) * features_per_signal(window) + 3 * vectors


def vector_scaling(window: int, mean: NDArray[Any], scale: NDArray[Any]) -> Doubles:
    """A gain and an offset for each axis, which give a vector's axes one unit and zero again."""
    vectors = vector_count(window, len(mean))
    both = np.array([scale, mean], np.float64)[:, : 3 * vectors].reshape(2, vectors, 3)
    return np.asarray(both / np.linalg.norm(both[0], axis=-1, keepdims=True))


def centres(window: int, mean: Sequence[float], scale: Sequence[float]) -> Doubles:
    """Roughly where each feature lies, for channels with this scaling.

    The channels lie around 0, but a vector's length does not: gravity is a hundred times the
    vibration of a machine, and the air's pressure a few hundred times its changes.
    """
    lengths = np.linalg.norm(vector_scaling(window, np.array(mean), np.array(scale))[1], axis=-1)
    return np.array(
        [
            lengths[own[0] // 3] if len(own) == 3 and name in _POSITIONS else 0.0
            for name, own, _, _ in features_of(window, mean, scale)
        ]
    )


def summary(x: Doubles, scaling: Doubles) -> Doubles:
    """From windows by channels by samples, to windows by features. `scaling` is the vectors'."""
    count, _, window = x.shape
    gain, offset = scaling[..., None]
    axes = x[:, : gain.size].reshape(count, len(gain), 3, window)
    signals = np.concatenate([x, np.linalg.norm(axes * gain + offset, axis=2)], axis=1)
    mean = signals.mean(axis=-1)
    centred = signals - mean[..., None]
    squares = centred * centred
    variance = squares.mean(axis=-1) + POWER_FLOOR
    time = (np.arange(window) - (window - 1) / 2) / window
    latest = signals[..., -max(1, window // 4) :].mean(axis=-1)
    features = [mean, centred @ time / (time @ time), latest, np.log(variance)]
    if window >= LEAST_FOR_SHAPE:
        features += [
            signals.min(axis=-1),
            signals.max(axis=-1),
            (squares * centred).mean(axis=-1) / variance**1.5,
            np.log((squares * squares).mean(axis=-1) / variance**2 + _KURTOSIS_FLOOR),
            *_of_spectrum(centred),
        ]
    unit = (centred / np.sqrt(variance)[..., None])[:, : gain.size].reshape(axes.shape)
    correlations = (unit * np.roll(unit, -1, axis=2)).mean(axis=-1).reshape(count, gain.size)
    by_signal = np.stack(features, axis=-1)
    return np.concatenate([by_signal.reshape(count, -1), correlations], axis=1)


def _of_spectrum(centred: Doubles) -> list[Doubles]:
    window = centred.shape[-1]
    size = fft_size(window)
    spectrum = np.fft.rfft(centred, size)
    power = (spectrum.real**2 + spectrum.imag**2) / (size * window)
    shares = power[..., 1:] / (power[..., 1:].sum(axis=-1, keepdims=True) + POWER_FLOOR)
    bands = np.add.reduceat(power, band_edges(window)[:-1], axis=-1)
    return [
        np.linalg.norm(shares, axis=-1),
        shares @ (np.arange(1, size // 2 + 1) / (size // 2)),
        *np.moveaxis(np.log(bands + POWER_FLOOR), -1, 0),
    ]


class Feature(NamedTuple):
    name: str
    channels: tuple[int, ...]
    gain: float = 1.0
    offset: float = 0.0
    """Times `gain` plus this, it is what it would be if the channels had not been scaled."""


def features_of(window: int, mean: Sequence[float], scale: Sequence[float]) -> list[Feature]:
    """In the order of `summary`, for channels with this scaling."""
    edges = band_edges(window)
    vectors = [(n, n + 1, n + 2) for n in range(0, 3 * vector_count(window, len(mean)), 3)]
    found = []
    for own in (*((n,) for n in range(len(mean))), *vectors):
        size = math.hypot(*(scale[n] for n in own))
        level, power = (size, 0 if own[1:] else mean[own[0]]), (1, 2 * math.log(size))
        kinds = {"mean": level, "slope": (size, 0), "latest": level, "variance": power}
        if edges:
            kinds |= {"least": level, "greatest": level}
            kinds |= dict.fromkeys(("skew", "kurtosis", "peakedness", "centroid"), (1, 0))
            kinds |= {f"band {n}": power for n in range(1, len(edges))}
        found += [Feature(name, own, *kinds[name]) for name in kinds]
    pairs = [(own[n], own[(n + 1) % 3]) for own in vectors for n in range(3)]
    return found + [Feature("correlation", pair) for pair in pairs]
