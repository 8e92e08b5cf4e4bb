"""One ordinary row to its answer, in a few microseconds.

A small model takes 3 µs, and `Predictor`'s many NumPy calls take 100. So an application's single
row of plain numbers comes this way. Any row that needs a warning or a second look is left to the
predictor, and a test holds the two to the same answers.
"""

import math
import struct
from operator import itemgetter
from typing import Any

import numpy as np

from edgefed_common.data.holdout import FAR_DEVIATIONS
from edgefed_common.litert.runtime import allocate, open_interpreter
from edgefed_common.prediction import Predictor
from edgefed_common.schema import Schema
from edgefed_common.tasks import Answer, task_of

_FAR_SQUARED = FAR_DEVIATIONS**2
_SAFE = 1e17
"""A scaled row no longer than this cannot overflow float32, even when it is squared."""


class Shortcut:
    """One thread at a time may use it."""

    def __init__(self, interpreter: Any, schema: Schema) -> None:
        (taken,), (given,) = interpreter.get_input_details(), interpreter.get_output_details()
        self._interpreter, self._input, self._output = interpreter, taken["index"], given["index"]
        self._decode = task_of(schema).decode
        self._width = len(schema.features)
        self._in_order = itemgetter(*schema.features)
        self._pack = struct.Struct(f"{self._width}f").pack_into
        self._buffer = bytearray(4 * self._width)
        self._x = np.frombuffer(self._buffer, np.float32)
        self._batch = self._x.reshape(taken["shape"])
        self._mean, self._scale = np.array(schema.input_scaling, np.float32)
        self._markers = {float(np.float32(value)) for own in schema.markers for value in own}
        self._largest = _SAFE * min(1, *schema.scale) - math.hypot(*schema.mean)

    @classmethod
    def beside(cls, predictor: Predictor, tflite: bytes) -> "Shortcut | None":
        """None unless each answer is that of a float model to one row of a table's numbers."""
        schema = predictor.schema
        plain = len(schema.shape) == 1 and not (schema.categories or schema.vocabulary)
        stateful = schema.front_end or schema.detector
        if not plain or stateful or predictor.columns != task_of(schema).columns:
            return None
        try:
            allocate(interpreter := open_interpreter(tflite))
        except (ValueError, RuntimeError):  # The predictor says why.
            return None
        (taken,), (given,) = interpreter.get_input_details(), interpreter.get_output_details()
        fits = math.prod(taken["shape"]) == len(schema.features)
        floats = taken["dtype"] == given["dtype"] == np.float32
        return cls(interpreter, schema) if fits and floats else None

    def answer(self, rows: Any) -> list[Answer] | None:
        kind, x = type(rows), self._x
        if kind is np.ndarray and rows.size == self._width and rows.ndim:
            row = (rows[0] if rows.ndim == 2 else rows).tolist()
        elif kind is list or kind is tuple:
            row = rows[0] if len(rows) == 1 else rows
        elif kind is dict:
            row = rows
        else:
            return None
        try:
            if (kind := type(row)) is dict:
                row = self._in_order(row)
            elif kind is np.ndarray:
                row = row.tolist()
            elif kind is not list and kind is not tuple:
                return None
            if not math.hypot(*row) < self._largest:
                return None
            self._pack(self._buffer, 0, *row)
        except (TypeError, KeyError, OverflowError, struct.error):
            return None
        if self._markers and not self._markers.isdisjoint(x.tolist()):
            return None
        np.subtract(x, self._mean, x)
        np.divide(x, self._scale, x)
        if float(x.dot(x)) > _FAR_SQUARED:
            return None
        interpreter = self._interpreter
        interpreter.set_tensor(self._input, self._batch)
        interpreter.invoke()
        return self._decode(interpreter.get_tensor(self._output))
