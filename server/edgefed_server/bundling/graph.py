"""A `.tflite` file as operators and tensors, each of a kind that the firmware reads."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as tflite
from numpy.typing import NDArray

from edgefed_common.litert.flatbuffer import TfliteFile
from edgefed_server.bundling import limits
from edgefed_server.bundling.limits import NoBundleError, require

Integers = NDArray[np.int64]

_TYPE_NAMES = {
    code: name.lower() for name, code in vars(tflite.TensorType).items() if name.isupper()
}


@dataclass(frozen=True, eq=False)
class FileTensor:
    name: str
    type: str
    shape: tuple[int, ...]
    scales: NDArray[np.float32]
    scales_axis: int
    zero_point: int
    content: bytes
    """Empty, unless this is a constant."""

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def scale(self) -> np.float32:
        return np.float32(self.scales[0])

    def constant(self, type_name: str) -> Integers:
        require(self.content, "takes from another layer what must be a constant")
        require(self.type == type_name, f"holds a constant as {self.type}, not {type_name}")
        values = np.frombuffer(self.content, type_name, self.count)
        return values.astype(np.int64).reshape(self.shape)

    def check_int8(self) -> None:
        require(self.type == "int8", f"works on {self.type}, and the firmware on int8 alone")
        require(
            len(self.shape) <= limits.MAX_RANK and all(size >= 1 for size in self.shape),
            f"has the shape {self.shape}; the firmware takes up to {limits.MAX_RANK} fixed axes",
        )
        usable = self.scales.size and np.isfinite(self.scales).all() and (self.scales > 0).all()
        require(usable and -128 <= self.zero_point <= 127, "has a tensor with no usable scale")


@dataclass(frozen=True, eq=False)
class Operator:
    number: int
    kind: str
    inputs: tuple[FileTensor, ...]
    output: FileTensor
    options: Any

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Put the layer's name, or else its place, before the reason of a refusal."""
        try:
            yield
        except NoBundleError as reason:
            raise NoBundleError(f"{self._description()} {reason}") from None
        except (AttributeError, IndexError, TypeError, ValueError) as error:
            raise NoBundleError(f"{self._description()} is malformed: {error}") from error

    def _description(self) -> str:
        name = self.output.name.split(";")[0]
        layer = repr(name) if name else f"number {self.number}"
        return f"the layer {layer} ({self.kind} to {'x'.join(map(str, self.output.shape[1:]))})"


@dataclass(frozen=True)
class Graph:
    input: FileTensor
    output: FileTensor
    operators: tuple[Operator, ...]


def read_graph(content: bytes) -> Graph:
    require(content[4:8] == b"TFL3", "the model is not a .tflite file")
    try:
        file = TfliteFile(content)
        require(file.model.version == 3, "the model's .tflite file has an unknown version")
        graph, *others = file.model.subgraphs
        tensors = [_tensor(tensor, file.model) for tensor in graph.tensors]
        operators = tuple(
            _operator(number, each, tensors, file.name_of(each))
            for number, each in enumerate(graph.operators, 1)
        )
        single = len(graph.inputs) == len(graph.outputs) == 1
        require(single, "the firmware takes a model with one input and one output")
        require(not others, "the model has a loop or a branch, which the firmware cannot run")
        return Graph(tensors[graph.inputs[0]], tensors[graph.outputs[0]], operators)
    except (IndexError, TypeError, ValueError, struct.error):
        raise NoBundleError("the model's .tflite file is damaged") from None


def _listed(values: Any) -> list[Any]:
    return [] if values is None else list(values)


def _tensor(tensor: Any, model: Any) -> FileTensor:
    quantization = tensor.quantization or tflite.QuantizationParametersT()
    zero_points = _listed(quantization.zeroPoint)
    data = model.buffers[tensor.buffer].data
    return FileTensor(
        name=(tensor.name or b"").decode(errors="replace"),
        type="sparse" if tensor.sparsity else _TYPE_NAMES.get(tensor.type, "an unknown type"),
        shape=tuple(map(int, _listed(tensor.shape))),
        scales=np.array(_listed(quantization.scale) if zero_points else [], np.float32),
        scales_axis=quantization.quantizedDimension,
        zero_point=int(zero_points[0]) if zero_points else 0,
        content=b"" if data is None else bytes(data),
    )


def _operator(number: int, operator: Any, tensors: list[FileTensor], kind: str) -> Operator:
    return Operator(
        number=number,
        kind=kind if len(operator.outputs) == 1 else f"{kind} with several outputs",
        inputs=tuple(tensors[index] for index in _listed(operator.inputs) if index >= 0),
        output=tensors[operator.outputs[0]],
        options=operator.builtinOptions,
    )
