"""Small int8 .tflite files, written operator by operator."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite


class ModelBuilder:
    """Tensors are numbers. `tensor(n)` gives the record behind one."""

    def __init__(self):
        self.graph = tflite.SubGraphT(tensors=[], operators=[])
        self.model = tflite.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[tflite.BufferT()]
        )
        self.kinds = set()

    def tensor(self, index):
        return self.graph.tensors[index]

    def shape(self, index):
        return tuple(self.tensor(index).shape)

    def quantization(self, index):
        parameters = self.tensor(index).quantization
        return parameters.scale[0], parameters.zeroPoint[0]

    def add_tensor(self, shape, scale=None, zero_point=0, values=None, axis=0, name=None):
        tensor = tflite.TensorT(shape=[int(n) for n in shape], type=tflite.TensorType.INT8)
        tensor.name = name or f"tensor_{len(self.graph.tensors)}"
        if scale is not None:
            scales = np.atleast_1d(scale).astype(np.float32).tolist()
            tensor.quantization = tflite.QuantizationParametersT(
                scale=scales, zeroPoint=[int(zero_point)] * len(scales), quantizedDimension=axis
            )
        if values is not None:
            if values.dtype == np.int32:
                tensor.type = tflite.TensorType.INT32
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(tflite.BufferT(data=np.frombuffer(values.tobytes(), "u1")))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def add_integers(self, values):
        values = np.array(values, np.int32)
        return self.add_tensor(values.shape, values=values)

    def add_operator(self, kind, inputs, output, options_type=None, **options):
        code = getattr(tflite.BuiltinOperator, kind)
        operator = tflite.OperatorT(
            opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=[output]
        )
        if options_type:
            operator.builtinOptionsType = getattr(tflite.BuiltinOptions, options_type)
            operator.builtinOptions = getattr(tflite, options_type + "T")(**options)
        self.model.operatorCodes.append(
            tflite.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code)
        )
        self.graph.operators.append(operator)
        self.kinds.add(kind)
        return output

    def finish(self, source, output):
        self.graph.inputs, self.graph.outputs = [source], [output]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())


def classifier(weights, input_shape=None, input_scale=1 / 32):
    """Softmax of `weights` (classes x inputs, whole numbers) times the input."""
    weights = np.array(weights, np.int8)
    classes, inputs = weights.shape
    model = ModelBuilder()
    source = model.add_tensor(input_shape or (1, inputs), input_scale)
    kernel = model.add_tensor(weights.shape, 1.0, values=weights)
    logits = model.add_tensor((1, classes), 1 / 16, name="dense")
    model.add_operator("FULLY_CONNECTED", [source, kernel, -1], logits, "FullyConnectedOptions")
    output = model.add_tensor((1, classes), 1 / 256, -128)
    model.add_operator("SOFTMAX", [logits], output, "SoftmaxOptions", beta=1.0)
    return model.finish(source, output)
