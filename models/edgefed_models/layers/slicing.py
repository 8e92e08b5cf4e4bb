"""Indexing such as `x[:, -1, ::2]`, and cropping."""

import math
from collections.abc import Sequence

import numpy as np

from edgefed_models.graph.symbol import MAX_JOINED, Symbol, concatenate, resized
from edgefed_models.layers.call import Call, Lowering, UnsupportedError

_MAX_REVERSED = 1000


def _taken(x: Symbol, ranges: Sequence[range]) -> Symbol:
    """The elements at these positions, with a range for each axis after the rows."""
    for axis, positions in enumerate(ranges, 1):
        if not positions:
            raise UnsupportedError("an empty result")
        inner, step = math.prod(x.shape[axis + 1 :]), abs(positions.step)
        shape = resized(x.shape, axis, len(positions))
        x = x.reshape(-1, x.shape[axis] * inner)
        x = x.slice(1, min(positions) * inner, (max(positions) + 1) * inner)
        if step > 1 and len(positions) > 1:
            # Neither XNNPACK nor the firmware has a strided slice, so the axis is folded.
            x = x.pad(1, 0, (step - 1) * inner).reshape(-1, step * inner).slice(1, 0, inner)
        if positions.step < 0:
            x = _reversed(x.reshape(-1, len(positions) * inner), inner)
        x = x.reshape(*shape)
    return x


def _reversed(x: Symbol, width: int) -> Symbol:
    """A matrix's runs of this many columns, last first, with few of them in memory at a time."""
    count = x.shape[1] // width
    if count > _MAX_REVERSED:
        raise UnsupportedError(f"more than {_MAX_REVERSED:,} steps to reverse")
    if count == 1:
        return x
    block = width * math.ceil(count / MAX_JOINED)
    starts = reversed(range(0, x.shape[1], block))
    blocks = (x.slice(1, start, min(start + block, x.shape[1])) for start in starts)
    return concatenate([_reversed(each, width) for each in blocks], 1)


def _get_item(call: Call) -> Symbol:
    """The key's entries are an index, a slice as [start, stop, step], None or "..."."""
    given = call.config["key"]
    key = [entry for entry in given if entry is not None]
    at = key.index("...") if "..." in key else len(key)
    before, after = key[:at], key[at + 1 :]
    key = [*before, *[[None] * 3] * (len(call.x.shape) - len(before) - len(after)), *after]
    if given[:1] == [None] or key[0] not in ([a, None, b] for a in (None, 0) for b in (None, 1)):
        raise UnsupportedError("a slice of the batch")
    ranges = [
        range(length)[slice(*entry) if isinstance(entry, list) else slice(entry, entry + 1 or None)]
        for entry, length in zip(key[1:], call.x.shape[1:], strict=True)
    ]
    return _taken(call.x, ranges)


def _cropping(call: Call) -> Symbol:
    margins = np.reshape(call.config["cropping"], (-1, 2)).tolist()
    sides = zip(margins, call.x.shape[1:], strict=False)
    return _taken(call.x, [range(before, length - after) for (before, after), length in sides])


LAYERS = {
    "keras.ops GetItem": Lowering(_get_item, "key"),
    "Cropping1D": Lowering(_cropping, "cropping"),
    "Cropping2D": Lowering(_cropping, "cropping"),
}
