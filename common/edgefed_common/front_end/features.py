"""From windows of scaled samples to a model's inputs."""

from collections.abc import Sequence

import numpy as np

from edgefed_common.front_end import mel, summary
from edgefed_common.front_end.spec import FrontEnd
from edgefed_common.layout import Floats

LARGEST_SAMPLE = 1e4
"""In deviations. With samples held within this, their fourth powers fit a float32."""


def filled(x: Floats) -> Floats:
    """A missing sample repeats the one before it, or at a window's start the first that is there.

    The mean would put a spike into the spectrum. A channel with no sample at all is 0, its mean.
    """
    missing = ~np.isfinite(x)
    if not missing.any():
        return x
    first = (~missing).argmax(axis=1)[:, None]
    places = np.where(missing, first, np.arange(x.shape[1])[:, None])
    held = np.take_along_axis(x, np.maximum.accumulate(places, axis=1), axis=1)
    return np.where(np.isfinite(held), held, np.float32(0))


class Extractor:
    def __init__(self, front_end: FrontEnd, mean: Sequence[float], scale: Sequence[float]) -> None:
        """`mean` and `scale` are those that the channels have been scaled with."""
        self._front_end = front_end
        self._vectors = summary.vector_scaling(front_end.window, np.array(mean), np.array(scale))
        self._mean = np.array(front_end.mean or 0, np.float32)
        self._scale = np.array(front_end.scale or 1, np.float32)

    def __call__(self, windows: Floats) -> Floats:
        """`windows` is windows by samples by channels, with NaN for what is missing."""
        front_end = self._front_end
        if not len(windows):
            return np.zeros((0, *front_end.input_shape(windows.shape[-1])), np.float32)
        x = filled(windows).clip(-LARGEST_SAMPLE, LARGEST_SAMPLE)
        if front_end.features == "raw":
            return x
        channels = np.ascontiguousarray(x.swapaxes(1, 2), np.float64)
        if front_end.features == "mel":
            features = mel.log_mel(channels, front_end.sample_rate)
        else:
            features = summary.summary(channels, self._vectors)
        return (features.astype(np.float32) - self._mean) / self._scale
