"""The runs of neighbouring rows that a log holds out.

A file is cut into stretches, and the end of each is a block. Such blocks miss a class that comes in
a few events, or swallow a whole event, so the rows of such a class are cut into stretches of their
own. Only earlier rows of the same file have a say, so a row keeps its side as the file grows, and
as other files come and go.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgefed_common.engine import Labels
from edgefed_common.layout import Mask

_LENGTHS = np.array([20, 40, 80, 160, 320, 640, 1280])
"""Short stretches come first, so that a short file has blocks too. The last repeats."""
_STARTS = np.cumsum(_LENGTHS) - _LENGTHS
_USUAL_SHARE = 0.1
_HEAD_START = 10
"""A class's own stretches begin halfway through the first, so that its ninth row is in a block."""
_EVENT_ROWS = 3
"""A class comes in events if its runs are at least this long on average."""
_MINORITY = 0.45
"""Under a half, so that two classes in equal parts are none."""


def in_block(places: NDArray[Any], share: float) -> Mask:
    stretch = np.searchsorted(_STARTS, places, side="right") - 1
    length = _LENGTHS[stretch]
    inside: Mask = (places - _STARTS[stretch]) % length >= length - np.round(length * share)
    return inside


class Stretches:
    """Gives the rows of one file, in order, their places for `in_block`."""

    def __init__(self) -> None:
        self._rows: dict[int, int] = {}
        self._caught: dict[int, int] = {}
        self._runs: dict[int, int] = {}
        """By class: its rows so far, those of them in the file's blocks, and its runs of rows."""
        self._last = -1

    def places(self, ordinals: NDArray[Any], labels: Labels) -> NDArray[np.int16]:
        inside = in_block(ordinals, _USUAL_SHARE)
        so_far = sum(self._rows.values()) + np.arange(1, len(labels) + 1)
        share = (sum(self._caught.values()) + np.cumsum(inside)) / so_far
        rows = _running_totals(self._rows, labels, np.ones_like(inside))
        caught = _running_totals(self._caught, labels, inside)
        runs = _running_totals(self._runs, labels, np.diff(labels, prepend=self._last) != 0)
        self._last = int(labels[-1]) if len(labels) else self._last
        in_events = (rows < _MINORITY * so_far) & (rows >= _EVENT_ROWS * runs)
        missed = ~inside & (caught < share * rows / 2)
        places = np.where(in_events | missed, rows - 1 + _HEAD_START, ordinals)
        wrapped = _STARTS[-1] + (places - _STARTS[-1]) % _LENGTHS[-1]
        return np.asarray(np.minimum(places, wrapped), np.int16)


def _running_totals(totals: dict[int, int], labels: Labels, counted: Mask) -> NDArray[np.int64]:
    """For each row, the total of its class up to and with it. `totals` is brought up to date."""
    running = np.zeros(len(labels), np.int64)
    for label in np.unique(labels).tolist():
        own = np.flatnonzero(labels == label)
        running[own] = totals.get(label, 0) + np.cumsum(counted[own])
        totals[label] = int(running[own[-1]])
    return running
