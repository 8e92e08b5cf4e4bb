"""Windows from one source's samples, which come in order and in any number of parts."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgefed_common.data import Table
from edgefed_common.data.series import Indices, find_runs
from edgefed_common.errors import InputError
from edgefed_common.front_end.spec import FrontEnd, rate_text
from edgefed_common.layout import Floats

_PART_VALUES = 1 << 17
_REMEMBERED_STEPS = 256
"""A pipe's lines may come one at a time, and one step alone shows neither a gap nor a rate."""


class Stream:
    def __init__(self, front_end: FrontEnd, features: int) -> None:
        self._front_end, self._features = front_end, features
        self._steps = np.zeros(0, np.float32)
        self.reset()

    def reset(self) -> None:
        """The next sample starts a new series."""
        self._samples = np.zeros((0, self._features), np.float32)
        self._due = self._front_end.window
        """How many more samples complete the next window."""
        self._outputs: Floats | None = None

    def breaks(self, table: Table, steps: Floats) -> Indices:
        """The rows that come after a gap or begin a series. Refuses rows at another rate."""
        front_end, known = self._front_end, len(self._steps)
        steps = np.concatenate([self._steps, steps])
        self._steps = steps[-max(_REMEMBERED_STEPS, front_end.window) :]
        rows = np.arange(len(steps), dtype=np.int32)
        one_class = np.broadcast_to(0, len(steps))
        runs = find_runs(
            steps, one_class, rows, front_end.window, front_end.sound, front_end.sample_rate
        )
        if front_end.sample_rate and runs.other_rates:
            raise InputError(
                f"{table.name} has rows sampled at {rate_text(next(iter(runs.other_rates)))}, and "
                f"the model takes {rate_text(front_end.sample_rate)}. If its time column is "
                "wrong, --drop that"
            )
        starts = np.union1d(runs.starts[1:], np.flatnonzero(np.isinf(steps)))
        return starts[starts >= known] - known

    def cut(self, values: Floats) -> Iterator[tuple[Floats, Indices]]:
        """The windows that these samples complete, with the place of each one's last sample."""
        window, stride = self._front_end.window, self._front_end.stride
        ends = np.arange(self._due - 1, len(values), stride)
        samples = np.concatenate([self._samples, values])
        firsts = ends + len(self._samples) + 1 - window
        self._due += len(ends) * stride - len(values)
        self._samples = samples[1 - window :].copy()
        size = max(1, _PART_VALUES // (window * self._features))
        for start in range(0, len(ends), size):
            windows = sliding_window_view(samples, window, axis=0)[firsts[start : start + size]]
            yield np.ascontiguousarray(windows.swapaxes(1, 2)), ends[start : start + size]

    def lead_in(self, samples: int) -> None:
        """Silence before a sound that is shorter than a window, so that it gets an answer."""
        if samples < self._due:
            list(self.cut(np.zeros((self._due - samples, self._features), np.float32)))

    def smoothed(self, outputs: Floats) -> Floats:
        """For each window, the mean output of the series' latest few."""
        if (count := self._front_end.smooth) == 1:
            return outputs
        known = outputs if self._outputs is None else np.concatenate([self._outputs, outputs])
        self._outputs = known[1 - count :]
        sums = np.cumsum(np.insert(known, 0, 0, axis=0), axis=0, dtype=np.float64)
        stops = np.arange(len(known) - len(outputs), len(known)) + 1
        starts = np.maximum(stops - count, 0)
        return np.asarray((sums[stops] - sums[starts]) / (stops - starts)[:, None], np.float32)
