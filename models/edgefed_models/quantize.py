"""Full int8 from a float32 file and its tensors' ranges, by LiteRT's 8-bit specification.

A real value is `scale * (stored - zero_point)`. Kernels are symmetric, so a pruned weight stays 0.
An operator with no int8 form stays in float32, between a DEQUANTIZE and a QUANTIZE.
"""

import math
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import ArrayLike

from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Floats
from edgefed_common.litert.flatbuffer import TfliteFile
from edgefed_common.toolchain import Ranges

_Grid = tuple[float, int]
"""A scale and a zero point."""

CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
_SAME_GRID = {
    *("RESHAPE", "TRANSPOSE", "SLICE", "STRIDED_SLICE", "PAD", "GATHER", "CONCATENATION"),
    *("MAX_POOL_2D", "AVERAGE_POOL_2D", "REDUCE_MAX"),
    "RELU6",  # TensorFlow Lite Micro's only clamps, and never rescales.
}
_OWN_GRID = {"ADD", "SUB", "MUL", "MEAN", "RELU", "LEAKY_RELU"}
_FIXED_GRIDS: dict[str, _Grid] = {
    "SOFTMAX": (1 / 256, -128),
    "LOGISTIC": (1 / 256, -128),
    "TANH": (1 / 128, 0),
}

INT8_OPERATORS = {*CHANNEL_AXES, *_SAME_GRID, *_OWN_GRID, *_FIXED_GRIDS}

_MAX_CLUSTERS = 255
_MAX_CHANNEL_SPREAD = 32
_NARROWEST_RANGE = 1e-3
_MAX_BIAS = 2**30
_MAX_RESCALE = 64
_LEAST_SCALE = np.float32(1e-12)


def quantize(float32: bytes, ranges: Ranges) -> bytes:
    return _Quantizer(TfliteFile(float32), ranges).run()


def _parameters(scales: ArrayLike, zero_point: int = 0, axis: int = 0) -> Any:
    values = np.atleast_1d(np.asarray(scales, np.float32))
    return schema.QuantizationParametersT(
        scale=values,
        zeroPoint=np.full(len(values), zero_point, np.int64),
        quantizedDimension=axis if len(values) > 1 else 0,
    )


def _grid(low: float, high: float) -> _Grid:
    """The grid over a range, widened so that 0 lies exactly on it."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = float(np.float32(max(high - low or 1.0, _NARROWEST_RANGE) / 255))
    return scale, round(-128 - low / scale)


def _kernel_scales(kernel: Floats, axis: int) -> Floats:
    """A scale for each channel, or a single one, which keeps a clustered kernel's few values."""
    peaks = np.abs(np.moveaxis(kernel, axis, 0)).reshape(kernel.shape[axis], -1).max(axis=1)
    top = peaks.max() or np.float32(1)
    used = kernel[kernel != 0]
    clustered = len(np.unique(used)) < min(_MAX_CLUSTERS + 1, used.size)
    # Folding in batch normalisation can leave channels too far apart to share a scale.
    if clustered and peaks[peaks > 0].min() * _MAX_CHANNEL_SPREAD >= top:
        return np.array([top / 127], np.float32)
    # A channel that is all zero still has a bias, which needs a scale that it can be stored in.
    return (np.where(peaks > 0, np.maximum(peaks, top / 1024), top) / 127).astype(np.float32)


class _Quantizer:
    def __init__(self, file: TfliteFile, ranges: Ranges) -> None:
        self.file = file
        self.ranges = ranges
        self.operators, file.graph.operators = file.graph.operators, []
        self.grids: dict[int, _Grid] = {}
        self.as_int8: dict[int, int] = {}
        self.as_float: set[int] = set()
        self.kernels: dict[tuple[int, bytes], int] = {}

    def run(self) -> bytes:
        graph = self.file.graph
        self._choose_grids()
        (source,) = graph.inputs
        # Token numbers go straight to an operator with no int8 form, and so stay as they are.
        if source in self.grids:
            graph.inputs = [self._new_int8(source)]
        else:
            self.as_float.add(source)
        for operator in self.operators:
            self._rewrite(operator)
        graph.outputs = [self._int8(index) for index in graph.outputs]
        return self.file.to_bytes()

    def _floats(self, indices: Any) -> list[int]:
        return [int(index) for index in indices if self.file.is_float(index)]

    def _has_int8_form(self, operator: Any) -> bool:
        name = self.file.name_of(operator)
        if name in CHANNEL_AXES:
            return all(self.file.floats(i) is not None for i in self._floats(operator.inputs[1:]))
        return name in INT8_OPERATORS and bool(self._floats(operator.outputs))

    def _range(self, index: int) -> tuple[float, float]:
        values = self.file.floats(index)
        if values is not None:
            return float(values.min()), float(values.max())
        low, high = self.ranges.get(str(index), (math.nan, math.nan))
        if not math.isfinite(high - low):
            raise EdgefedError(f"cannot make the int8 file: tensor {index} has no finite range")
        return low, high

    def _choose_grids(self) -> None:
        """Operators that only move values tie their tensors into a group with one grid."""
        groups: dict[int, set[int]] = {int(i): {int(i)} for i in self.file.graph.outputs}
        fixed: dict[int, _Grid] = {}
        for operator in filter(self._has_int8_form, self.operators):
            name = self.file.name_of(operator)
            inputs = operator.inputs[:1] if name in CHANNEL_AXES else operator.inputs
            tensors = self._floats([*inputs, *operator.outputs])
            for index in tensors:
                groups.setdefault(index, {index})
            if name in _SAME_GRID:
                group = set().union(*(groups[index] for index in tensors))
                groups.update(dict.fromkeys(group, group))
            if name in _FIXED_GRIDS:
                fixed[tensors[-1]] = _FIXED_GRIDS[name]
        for index, group in groups.items():
            if index not in self.grids:
                lows, highs = zip(*map(self._range, group), strict=True)
                grid = _grid(min(lows), max(highs))
                given = list({fixed[member] for member in group if member in fixed})
                if len(given) == 1 and _covers(given[0], min(lows), max(highs)):
                    grid = given[0]
                self.grids.update(dict.fromkeys(group, grid))
        # A dead or diverged layer's output can be far finer than its inputs, which runtimes refuse.
        for operator in filter(self._has_int8_form, self.operators):
            if (axis := CHANNEL_AXES.get(self.file.name_of(operator))) is not None:
                scales = self._weights(operator.inputs, axis)[-1]
                finest = self.grids[operator.inputs[0]][0] * float(scales.max()) / _MAX_RESCALE
                scale, zero_point = self.grids[operator.outputs[0]]
                grid = max(scale, finest), zero_point
                self.grids.update(dict.fromkeys(groups[operator.outputs[0]], grid))

    def _rewrite(self, operator: Any) -> None:
        file, name = self.file, self.file.name_of(operator)
        if not self._has_int8_form(operator):
            for index in self._floats(operator.inputs):
                if index not in self.as_float and file.floats(index) is None:
                    file.add_operator("DEQUANTIZE", [self.as_int8[index]], index)
                    file.graph.tensors[index].name = file.graph.tensors[operator.outputs[0]].name
                    self.as_float.add(index)
            self.as_float.update(self._floats(operator.outputs))
            file.graph.operators.append(operator)
            return
        (output,) = self._floats(operator.outputs)
        if name in CHANNEL_AXES:
            operator.inputs = self._weighted_inputs(operator.inputs, CHANNEL_AXES[name])
        else:
            operator.inputs = [self._int8(i) if file.is_float(i) else i for i in operator.inputs]
        operator.outputs = [self._new_int8(output)]
        file.graph.operators.append(operator)
        if _FIXED_GRIDS.get(name, self.grids[output]) != self.grids[output]:
            shape = file.graph.tensors[output].shape
            operator.outputs = [file.add_tensor(shape, np.int8, _parameters(*_FIXED_GRIDS[name]))]
            file.add_operator("QUANTIZE", operator.outputs, self.as_int8[output])

    def _new_int8(self, index: int) -> int:
        tensors = self.file.graph.tensors
        new = self.file.add_tensor(tensors[index].shape, np.int8, _parameters(*self.grids[index]))
        tensors[new].shapeSignature = tensors[index].shapeSignature
        self.as_int8[index] = new
        return new

    def _int8(self, index: int) -> int:
        if index in self.as_int8:
            return self.as_int8[index]
        values = self.file.floats(index)
        if values is None:
            self.file.add_operator("QUANTIZE", [index], self._new_int8(index))
        else:
            scale, zero_point = self.grids[index]
            stored = np.clip(np.rint(values / scale) + zero_point, -128, 127).astype(np.int8)
            self.as_int8[index] = self.file.add_constant(stored, _parameters(scale, zero_point))
        return self.as_int8[index]

    def _weights(self, inputs: Any, axis: int) -> tuple[Floats, Floats, Floats]:
        """An operator's kernel and bias, and scales for the kernel at which the bias fits too."""
        x, kernel_index, *rest = self._floats(inputs)
        kernel = self.file.floats(kernel_index)
        assert kernel is not None
        bias = self.file.floats(rest[0]) if rest else np.zeros(kernel.shape[axis], np.float32)
        assert bias is not None
        input_scale = np.float32(self.grids[x][0])
        scales = _kernel_scales(kernel, axis)
        least = np.abs(bias) / (input_scale * _MAX_BIAS)
        least = np.maximum(least, _LEAST_SCALE)
        return kernel, bias, np.maximum(scales, least if len(scales) > 1 else least.max())

    def _weighted_inputs(self, inputs: Any, axis: int) -> list[int]:
        x, kernel_index = self._floats(inputs)[:2]
        kernel, bias, scales = self._weights(inputs, axis)
        input_scale = np.float32(self.grids[x][0])
        # A recurrent kernel serves every time step, and is stored once.
        key = (kernel_index, scales.tobytes())
        if key not in self.kernels:
            along_axis = scales.reshape(-1, *[1] * (kernel.ndim - axis - 1))
            stored = np.rint(kernel / along_axis).astype(np.int8)
            self.kernels[key] = self.file.add_constant(stored, _parameters(scales, 0, axis))
        bias_scales = scales * input_scale
        stored_bias = np.rint(bias / bias_scales).astype(np.int32)
        bias_index = self.file.add_constant(stored_bias, _parameters(bias_scales))
        return [self._int8(x), self.kernels[key], bias_index]


def _covers(grid: _Grid, low: float, high: float) -> bool:
    scale, zero_point = grid
    return scale * (-129 - zero_point) <= low and high <= scale * (129 - zero_point)
