"""Running an exported file: for its predictions, and for the ranges that int8 needs."""

import functools
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Floats
from edgefed_common.litert.runtime import allocate, open_interpreter
from edgefed_common.toolchain import Ranges

_MAX_BATCH_ROWS = 64
_BATCH_VALUES = 1_000_000


class _Model:
    def __init__(self, content: bytes, inspect: bool) -> None:
        self.lock = threading.Lock()
        self.interpreter = interpreter = open_interpreter(content, inspect=inspect)
        (self.input,) = interpreter.get_input_details()
        (self.output,) = interpreter.get_output_details()
        # Listed now, because allocation adds the kernels' own scratch tensors.
        tensors = interpreter.get_tensor_details()
        self.floats = [entry["index"] for entry in tensors if entry["dtype"] == np.float32]
        self.shape = self.input["shape"].tolist()
        if self.input["shape_signature"][0] == -1:
            per_row = sum(math.prod(t["shape"].tolist()) for t in tensors if t["shape"][:1] == 1)
            self.shape[0] = min(max(_BATCH_VALUES // per_row, 1), _MAX_BATCH_ROWS)
            interpreter.resize_tensor_input(self.input["index"], self.shape)
        allocate(interpreter, inspect=inspect)

    def invocations(self, x: Any) -> Iterator[int]:
        """Run each batch, and yield how many of its rows are x's."""
        for start in range(0, len(x), self.shape[0]):
            part = x[start : start + self.shape[0]]
            # Repeated rows fill the last batch without widening any range.
            self.interpreter.set_tensor(self.input["index"], np.resize(part, self.shape))
            self.interpreter.invoke()
            yield len(part)


@functools.lru_cache(maxsize=2)
def _opened(content: bytes, inspect: bool) -> _Model:
    try:
        return _Model(content, inspect)
    except (ValueError, RuntimeError) as error:
        raise EdgefedError(f"LiteRT cannot load the model: {error}") from None


def _checked(model: _Model, x: Floats) -> Floats:
    if math.prod(x.shape[1:]) != math.prod(model.shape[1:]):
        raise EdgefedError(
            f"the model takes rows of shape {tuple(model.shape[1:])}, not {x.shape[1:]}"
        )
    return np.asarray(x, np.float32)


def classify(tflite: bytes, x: Floats) -> Floats:
    """Each class's probability for each scaled row, from a file of any precision."""
    model = _opened(tflite, False)
    rows: Any = _checked(model, x)
    scale, zero = model.input["quantization"]
    if scale:
        rows = np.clip(np.rint(rows / np.float32(scale)) + zero, -128, 127).astype(np.int8)
    parts = [np.empty((0, model.output["shape"][-1]), np.float32)]
    with model.lock:
        for count in model.invocations(rows):
            parts.append(model.interpreter.get_tensor(model.output["index"])[:count])
    scores = np.concatenate(parts, dtype=np.float32)
    scale, zero = model.output["quantization"]
    return (scores - zero) * np.float32(scale) if scale else scores


def tensor_ranges(float32: bytes, x: Floats) -> Ranges:
    """The least and greatest value of each float tensor on these scaled rows, by its index."""
    model = _opened(float32, True)
    ranges: Ranges = {}
    with model.lock:
        for _ in model.invocations(_checked(model, x)):
            for index in model.floats:
                values = model.interpreter.get_tensor(index)
                low, high = ranges.get(str(index), (math.inf, -math.inf))
                ranges[str(index)] = min(float(values.min()), low), max(float(values.max()), high)
    return ranges
