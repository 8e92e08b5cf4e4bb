"""A trained model as .tflite files for inference, one row at a time."""

from collections import Counter

import numpy as np

from edgefed_common.layout import Floats
from edgefed_common.litert.flatbuffer import TfliteFile
from edgefed_models import layers
from edgefed_models.architecture import Architecture
from edgefed_models.graph.symbol import MAX_JOINED, Symbol, ancestors, apply, constant, placeholder
from edgefed_models.graph.writer import write
from edgefed_models.layers.stencil import Stencil
from edgefed_models.quantize import CHANNEL_AXES, INT8_OPERATORS

_FLOAT16_MAX = float(np.finfo(np.float16).max)


def float32_file(architecture: Architecture, weights: Floats) -> bytes:
    tensors = [constant(tensor) for tensor in architecture.layout.split(weights)]
    y = _fused(layers.output(architecture, placeholder("x", 1, *architecture.input_shape), tensors))
    # A microcontroller cannot run these, and the message that says so names their layer.
    floating = [t for t in ancestors([y]) if t.inputs and t.op not in INT8_OPERATORS]
    return write({"y": y}, open_batch=True, named=floating, most_joined=MAX_JOINED)


def float16_file(float32: bytes) -> bytes:
    """The same model with its weights stored as float16. It still computes in float32."""
    file = TfliteFile(float32)
    operators, file.graph.operators = file.graph.operators, []
    for index in range(len(file.graph.tensors)):
        values = file.floats(index)
        # Single numbers, such as a normalisation's epsilon, may be too small for float16.
        if values is not None and values.size > 1 and np.abs(values).max() <= _FLOAT16_MAX:
            file.add_operator("DEQUANTIZE", [file.add_constant(values.astype(np.float16))], index)
            file.graph.tensors[index].buffer = 0
    file.graph.operators += operators
    return file.to_bytes()


def _fused(output: Symbol) -> Symbol:
    """Fold batch normalisation and ReLU into the operators before them, as int8 kernels expect."""
    tensors = ancestors([output])
    uses = Counter(source for tensor in tensors for source in tensor.inputs)
    new: dict[Symbol, Symbol] = {}
    shared: set[Symbol] = set()
    for tensor in tensors:
        inputs = [new[source] for source in tensor.inputs]
        if not inputs:
            result = tensor
        elif tensor.op == "RESHAPE":
            result = inputs[0]
        else:
            before = inputs[0].unshaped
            result = (
                (None if before in shared else _absorbed(before, tensor))
                or _channel_scaling(inputs[0], tensor)
                or apply(tensor.op, inputs, tensor.shape, **tensor.options)
            )
        result.layer = tensor.layer if result.op == tensor.op else result.layer
        new[tensor] = result.reshape(*tensor.shape)
        if uses[tensor] > 1:
            shared.add(result.unshaped)
    return new[output]


def _channel_values(tensor: Symbol) -> Floats | None:
    """The constant that an ADD or MUL applies, if it has one value for each channel or for all."""
    if tensor.op not in ("ADD", "MUL") or not tensor.inputs[1].is_constant:
        return None
    x, values = tensor.inputs
    if len(values.shape) > 1 or x.shape != tensor.shape:
        return None
    return np.broadcast_to(values.value, tensor.shape[-1:])


def _absorbed(before: Symbol, tensor: Symbol) -> Symbol | None:
    """`before` changed so that it does the work of `tensor` too, if it can."""
    if "activation" in before.options:
        return None
    if tensor.op in ("RELU", "RELU6") and before.op in (*CHANNEL_AXES, "ADD"):
        return apply(before.op, before.inputs, before.shape, **before.options, activation=tensor.op)
    values = _channel_values(tensor)
    if values is None or before.op not in CHANNEL_AXES or before.shape[-1] != len(values):
        return None
    x, kernel, bias = before.inputs
    if tensor.op == "ADD":
        bias += constant(values)
    else:
        bias *= constant(values)
        trailing = 0 if before.op == "DEPTHWISE_CONV_2D" else len(kernel.shape) - 1
        # Adding zero turns the -0.0 of a pruned weight under a negative factor back into 0.0.
        kernel = kernel * constant(values.reshape(-1, *[1] * trailing)) + 0.0
    return apply(before.op, [x, kernel, bias], before.shape, **before.options)


def _channel_scaling(x: Symbol, tensor: Symbol) -> Symbol | None:
    """A factor for each channel as a 1x1 depthwise convolution, which int8 scales by channel."""
    values = _channel_values(tensor)
    if values is None or tensor.op != "MUL" or tensor.inputs[1].size == 1:
        return None
    channels = len(values)
    image = x if len(x.shape) == 4 else x.reshape(x.shape[0], 1, -1, channels)
    constants = [constant(values.reshape(1, 1, 1, -1)), constant(np.zeros(channels))]
    pixel = Stencil((1, 1), (1, 1), (1, 1), "valid")
    return pixel.native("DEPTHWISE_CONV_2D", image, constants, channels)
