"""Running an exported file: for its predictions, and for the ranges that int8 needs."""

import functools
import math
import struct
import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Floats
from edgefed_common.litert.runtime import allocate, open_interpreter
from edgefed_common.toolchain import Ranges

_MAX_BATCH_ROWS = 64
_BATCH_VALUES = 1_000_000
_MANY_TENSORS, _BATCH_VALUES_OF_MANY = 150, 4_000_000
_MAX_TENSOR_READS = 40_000
"""An unrolled recurrent layer has thousands of tensors, so its ranges come from fewer rows."""
_MOST_REPEATED_WEIGHTS = 4_000_000
"""XNNPACK copies a kernel for each operator that uses it, and so for each step of such a layer."""

_MODEL_SUBGRAPHS_FIELD = _SUBGRAPH_OUTPUTS_FIELD = 2


class _OpenFile:
    def __init__(self, content: bytes, inspect: bool) -> None:
        self.lock = threading.Lock()
        interpreter = open_interpreter(content, inspect=inspect)
        tensors = interpreter.get_tensor_details()
        self.floats = [entry["index"] for entry in tensors if entry["dtype"] == np.float32]
        (self.input,) = interpreter.get_input_details()
        (self.output,) = interpreter.get_output_details()
        xnnpack = not inspect
        if inspect:
            interpreter = open_interpreter(_with_outputs(content, self.floats), inspect=True)
        elif _repeated_weights(interpreter, tensors) > _MOST_REPEATED_WEIGHTS:
            interpreter, xnnpack = open_interpreter(content, xnnpack=False), False
        self.shape = self.input["shape"].tolist()
        if self.input["shape_signature"][0] == -1:
            shapes = (entry["shape"].tolist() for entry in tensors)
            per_row = sum(math.prod(shape) for shape in shapes if shape[:1] == [1])
            values = _BATCH_VALUES_OF_MANY if len(tensors) > _MANY_TENSORS else _BATCH_VALUES
            self.shape[0] = min(max(values // per_row, 1), _MAX_BATCH_ROWS)
            interpreter.resize_tensor_input(self.input["index"], self.shape)
        allocate(interpreter, inspect=not xnnpack)
        self.interpreter = interpreter

    def invocations(self, x: Any) -> Iterator[int]:
        """Run each batch, and yield how many of its rows are x's."""
        for start in range(0, len(x), self.shape[0]):
            part = x[start : start + self.shape[0]]
            # Repeated rows fill the last batch without widening any range.
            self.interpreter.set_tensor(self.input["index"], np.resize(part, self.shape))
            self.interpreter.invoke()
            yield len(part)


def _repeated_weights(interpreter: Any, tensors: list[dict[str, Any]]) -> int:
    operators = interpreter._get_ops_details()
    uses = Counter(op["inputs"][1] for op in operators if op["op_name"] == "FULLY_CONNECTED")
    return sum(
        (uses[t["index"]] - 1) * math.prod(t["shape"].tolist())
        for t in tensors
        if t["index"] in uses
    )


def _with_outputs(content: bytes, tensors: list[int]) -> bytes:
    """The file with these tensors as its outputs, listed at its end.

    `tflite-runtime` 2.14 lets an operator overwrite any input that is not an output, even when
    told to preserve all tensors. It comes without a flatbuffer library.
    """

    def number(code: str, at: int) -> int:
        return int(struct.unpack_from(code, content, at)[0])

    def follow(at: int) -> int:
        return at + number("<I", at)

    def field(table: int, index: int) -> int:
        return table + number("<H", table - number("<i", table) + 4 + 2 * index)

    first_subgraph = follow(follow(field(follow(0), _MODEL_SUBGRAPHS_FIELD)) + 4)
    pointer = field(first_subgraph, _SUBGRAPH_OUTPUTS_FIELD)
    changed = bytearray(content + bytes(-len(content) % 4))
    struct.pack_into("<I", changed, pointer, len(changed) - pointer)
    return bytes(changed + struct.pack(f"<I{len(tensors)}i", len(tensors), *tensors))


@functools.lru_cache(maxsize=2)
def _opened(content: bytes, inspect: bool) -> _OpenFile:
    try:
        return _OpenFile(content, inspect)
    except (ValueError, RuntimeError) as error:
        raise EdgefedError(f"LiteRT cannot load the model: {error}") from None


def _checked(model: _OpenFile, x: Floats) -> Floats:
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
    scores: Floats = np.concatenate(parts, dtype=np.float32)
    scale, zero = model.output["quantization"]
    return (scores - np.float32(zero)) * np.float32(scale) if scale else scores


def tensor_ranges(float32: bytes, x: Floats) -> Ranges:
    """The least and greatest value of each float tensor on these scaled rows, by its index."""
    model = _opened(float32, True)
    most_rows = max(_MAX_TENSOR_READS // len(model.floats), 1) * model.shape[0]
    rows = _checked(model, x)[:: len(x) // most_rows + 1]
    ranges: Ranges = {}
    with model.lock:
        for _ in model.invocations(rows):
            for index in model.floats:
                values = model.interpreter.get_tensor(index)
                low, high = ranges.get(str(index), (math.inf, -math.inf))
                ranges[str(index)] = min(float(values.min()), low), max(float(values.max()), high)
    return ranges
