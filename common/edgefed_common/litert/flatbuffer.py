"""Reading and writing .tflite files, through the object API of LiteRT's own schema.

Only the server imports this: `tflite-runtime` has no schema.
"""

from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

_OPERATOR_NAMES = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}
_ALIGNMENT_BYTES = 16


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> Any:
        # Vector kernels read weights in place, straight from a microcontroller's flash.
        if self.data is not None:
            builder.Prep(_ALIGNMENT_BYTES, len(self.data))
        return super().Pack(builder)


def options(kind: str, **fields: Any) -> Any:
    """An operator's options: `options("Softmax", beta=1.0)`."""
    table = getattr(schema, f"{kind}OptionsT")()
    vars(table).update(fields)
    return table


class TfliteFile:
    """A .tflite file being built or changed. Tensors go by their index in its first subgraph."""

    def __init__(self, content: bytes | None = None) -> None:
        if content is None:
            self.model = schema.ModelT(version=3, buffers=[schema.BufferT()], operatorCodes=[])
            self.model.subgraphs = [schema.SubGraphT(tensors=[], operators=[])]
        else:
            self.model = schema.ModelT.InitFromPackedBuf(content, 0)
        self.graph = self.model.subgraphs[0]
        self._constants: dict[tuple[Any, ...], int] = {}

    def add_tensor(self, shape: Any, dtype: Any = np.float32, quantization: Any = None) -> int:
        kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
        tensor = schema.TensorT(shape=list(shape), type=kind, quantization=quantization)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_constant(self, value: NDArray[Any], quantization: Any = None) -> int:
        content = value.tobytes()
        key = (value.shape, value.dtype.name, content, quantization)
        if key not in self._constants:
            self._constants[key] = self.add_tensor(value.shape, value.dtype, quantization)
            self.graph.tensors[-1].buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.frombuffer(content, np.uint8)))
        return self._constants[key]

    def add_operator(self, name: str, inputs: list[int], output: int, table: Any = None) -> None:
        code = getattr(schema.BuiltinOperator, name)
        known = [self._code(entry) for entry in self.model.operatorCodes]
        if code not in known:
            known.append(code)
            entry = schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code)
            self.model.operatorCodes.append(entry)
        operator = schema.OperatorT(opcodeIndex=known.index(code), inputs=inputs, outputs=[output])
        if table is not None:
            operator.builtinOptions = table
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(table).__name__[:-1])
        self.graph.operators.append(operator)

    def name_of(self, operator: Any) -> str:
        code = self._code(self.model.operatorCodes[operator.opcodeIndex])
        return str(_OPERATOR_NAMES.get(code, "unknown"))

    def is_float(self, index: int) -> bool:
        return index >= 0 and bool(self.graph.tensors[index].type == schema.TensorType.FLOAT32)

    def floats(self, index: int) -> NDArray[np.float32] | None:
        """The values of a float32 constant, and None for any other tensor."""
        tensor = self.graph.tensors[index]
        data = self.model.buffers[tensor.buffer].data
        if not self.is_float(index) or data is None or not len(data):
            return None
        return np.frombuffer(data, np.float32).reshape(tensor.shape)

    def to_bytes(self) -> bytes:
        """The file with nothing that inference does not need."""
        self._drop_unused()
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    @staticmethod
    def _code(entry: Any) -> int:
        return int(max(entry.builtinCode, entry.deprecatedBuiltinCode % 256))

    def _drop_unused(self) -> None:
        model, graph = self.model, self.graph
        model.description = model.metadata = model.signatureDefs = None
        users = [graph, *graph.operators]
        used = sorted({i for user in users for i in (*user.inputs, *user.outputs) if i >= 0})
        moved = {-1: -1} | {old: new for new, old in enumerate(used)}
        graph.tensors = [graph.tensors[index] for index in used]
        for user in users:
            user.inputs = [moved[index] for index in user.inputs]
            user.outputs = [moved[index] for index in user.outputs]
        buffers = {0: 0}
        for tensor in (tensor for subgraph in model.subgraphs for tensor in subgraph.tensors):
            empty = model.buffers[tensor.buffer].data is None
            tensor.buffer = 0 if empty else buffers.setdefault(tensor.buffer, len(buffers))
        model.buffers = [_AlignedBuffer(data=model.buffers[index].data) for index in buffers]
