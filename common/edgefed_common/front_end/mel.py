"""`--features mel`: the log of each mel band's power, in frames that overlap by half."""

import math
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgefed_common.front_end.summary import Doubles

BANDS = 24
LEAST_RATE_HZ = 1000
POWER_FLOOR = 1e-6
"""Added to a band's power, of which all bands' over the whole fleet is about 1."""
_FRAME_S = 0.032
_LARGEST_FRAME = 2048


def frame_size(sample_rate: float) -> int:
    """The power of two that is nearest to 32 ms."""
    return min(1 << round(math.log2(max(sample_rate, LEAST_RATE_HZ) * _FRAME_S)), _LARGEST_FRAME)


def frame_count(window: int, sample_rate: float) -> int:
    return 2 * window // frame_size(sample_rate) - 1


def corners(sample_rate: float) -> Doubles:
    """In Hz, evenly spaced from 0 on HTK's mel scale. Band n has its peak at corner n + 1."""
    return 700 * np.expm1(np.linspace(0, math.log1p(sample_rate / 2 / 700), BANDS + 2))


@lru_cache(maxsize=4)
def filters(sample_rate: float) -> Doubles:
    """Triangles of height 1, bands by bins."""
    size, edges = frame_size(sample_rate), corners(sample_rate)
    hertz = np.fft.rfftfreq(size, 1 / sample_rate)
    return np.array([np.interp(hertz, edges[n : n + 3], (0, 1, 0)) for n in range(BANDS)])


def log_mel(x: Doubles, sample_rate: float) -> Doubles:
    """From windows by channels by samples, to windows by frames by each channel's bands."""
    size = frame_size(sample_rate)
    frames = sliding_window_view(x, size, axis=-1)[:, :, :: size // 2]
    hann = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(size) / size)
    spectrum = np.fft.rfft((frames - frames.mean(axis=-1, keepdims=True)) * hann)
    power = (spectrum.real**2 + spectrum.imag**2) / size**2
    bands = np.log(power @ filters(sample_rate).T + POWER_FLOOR)
    return np.asarray(bands.swapaxes(1, 2).reshape(len(x), bands.shape[2], -1))
