"""Turning a computation into a .tflite file."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from edgefed_common.litert.flatbuffer import TfliteFile, options
from edgefed_models.graph.symbol import Symbol, ancestors, resized

_ARITHMETIC = {"ADD": "Add", "SUB": "Sub", "MUL": "Mul", "DIV": "Div"}
_IN_PLACE = (*_ARITHMETIC, "RESHAPE", "SOFTMAX")
_XNNPACK_JOINS = 5
"""An operator that XNNPACK refuses cuts its graph in two, and LiteRT then reorders the parts."""


def write(
    outputs: Mapping[str, Symbol],
    *,
    open_batch: bool = False,
    named: Iterable[Symbol] = (),
    most_joined: int = _XNNPACK_JOINS,
) -> bytes:
    """Inputs and outputs carry their names, `named` tensors their layer's, and the rest none.

    With `open_batch`, an interpreter may resize the input's first axis to take many rows at once.
    """
    file = TfliteFile()
    index: dict[Symbol, int] = {}
    file.graph.inputs = []
    for tensor, sources in _with_copies(list(outputs.values())):
        if tensor.is_constant:
            index[tensor] = file.add_constant(tensor.value)
            continue
        index[tensor] = file.add_tensor(tensor.shape, np.int32 if _whole(tensor) else np.float32)
        # SLICE is the one operator that checks its output's shape against the file's.
        if open_batch and tensor.op in ("input", "SLICE"):
            file.graph.tensors[-1].shapeSignature = [-1, *tensor.shape[1:]]
        if tensor.op == "input":
            file.graph.inputs.append(index[tensor])
            file.graph.tensors[-1].name = tensor.options["name"]
            continue
        inputs = [index[source] for source in sources]
        if tensor.op == "CONCATENATION":
            inputs = _joined_down(file, tensor, inputs, most_joined)
        for argument in _arguments(tensor, open_batch):
            inputs.append(file.add_constant(np.array(argument, np.int32)))
        file.add_operator(tensor.op, inputs, index[tensor], _options(tensor))
    file.graph.outputs = [index[tensor] for tensor in outputs.values()]
    for name, tensor in [*((tensor.layer, tensor) for tensor in named), *outputs.items()]:
        file.graph.tensors[index[tensor]].name = name
    return file.to_bytes()


def _with_copies(outputs: list[Symbol]) -> Iterator[tuple[Symbol, Sequence[Symbol]]]:
    """Each tensor with its inputs, and a copy wherever TensorFlow Lite would overwrite one.

    Its own kernels, which a 32-bit Pi has instead of XNNPACK's, put a result in the memory of an
    input that nothing else reads. But they overlook a second reader of what a reshape was given,
    if that in turn lies in another tensor's memory.
    """
    tensors = ancestors(outputs)
    readers: dict[Symbol, list[str]] = defaultdict(list, {y: ["output"] for y in outputs})
    for tensor in tensors:
        for source in tensor.inputs:
            readers[source].append(tensor.op)
    for tensor in tensors:
        sources, (reader, *others) = tensor.inputs, readers[tensor]
        if tensor.op == "RESHAPE" and reader in _IN_PLACE and not others:
            (x,) = sources
            if x.op in _IN_PLACE and len(readers[x]) > 1:
                sources = (Symbol("SLICE", [x], x.shape, axis=0, start=0, stop=x.shape[0]),)
                yield sources[0], [x]
        yield tensor, sources


def _joined_down(file: TfliteFile, tensor: Symbol, parts: list[int], most: int) -> list[int]:
    """A concatenation's parts, with neighbours joined beforehand until there are few enough."""
    axis, at = tensor.options["axis"], 0
    while (excess := len(parts) - most) > 0:
        at = at if at + 1 < len(parts) else 0
        group = parts[at : at + min(most, excess + 1)]
        length = sum(file.graph.tensors[part].shape[axis] for part in group)
        joined = file.add_tensor(resized(tensor.shape, axis, length))
        file.add_operator(tensor.op, group, joined, _options(tensor))
        parts[at : at + len(group)] = [joined]
        at += 1
    return parts


def _whole(tensor: Symbol) -> bool:
    """Whether it holds integers: only token numbers do."""
    return tensor.unshaped.op == "CAST"


def _arguments(tensor: Symbol, open_batch: bool) -> list[Any]:
    """The integer constants that follow an operator's other inputs."""
    given = tensor.options
    shape = (-1, *tensor.shape[1:]) if open_batch else tensor.shape
    match tensor.op:
        case "RESHAPE" | "SCATTER_ND":
            return [shape]
        case "TRANSPOSE":
            return [given["order"]]
        case "SLICE":
            return [resized((0,) * len(shape), given["axis"], given["start"]), shape]
        case "PAD" if "margins" in given:
            return [given["margins"]]
        case "PAD":
            margins = [(0, 0)] * len(shape)
            margins[given["axis"]] = (given["before"], given["after"])
            return [margins]
        case "SUM" | "MEAN" | "REDUCE_MAX":
            return [given["axes"]]
    return []


def _options(tensor: Symbol) -> Any:
    given = tensor.options
    fused = {
        "fusedActivationFunction": getattr(
            schema.ActivationFunctionType, given.get("activation", "NONE")
        )
    }
    match tensor.op:
        case "ADD" | "SUB" | "MUL" | "DIV":
            return options(_ARITHMETIC[tensor.op], **fused)
        case "FULLY_CONNECTED":
            return options("FullyConnected", **fused)
        case "BATCH_MATMUL":
            return options("BatchMatMul", adjY=given["transposed"])
        case "CONCATENATION":
            return options("Concatenation", axis=given["axis"])
        case "SUM" | "MEAN" | "REDUCE_MAX":
            return options("Reducer", keepDims=True)
        case "SOFTMAX":
            return options("Softmax", beta=1.0)
        case "LEAKY_RELU":
            return options("LeakyRelu", alpha=given["slope"])
        case "GELU" | "GATHER":
            return options(tensor.op.title())
        case "CONV_2D":
            return options("Conv2D", **_window(given), **fused)
        case "DEPTHWISE_CONV_2D":
            multiplier = tensor.shape[-1] // tensor.inputs[0].shape[-1]
            return options("DepthwiseConv2D", depthMultiplier=multiplier, **_window(given), **fused)
        case "MAX_POOL_2D" | "AVERAGE_POOL_2D":
            height, width = given["size"]
            return options("Pool2D", filterHeight=height, filterWidth=width, **_window(given))
    return None


def _window(given: Mapping[str, Any]) -> dict[str, int]:
    return {
        "padding": getattr(schema.Padding, given["padding"].upper()),
        "strideH": given["strides"][0],
        "strideW": given["strides"][1],
        "dilationHFactor": given["dilation"][0],
        "dilationWFactor": given["dilation"][1],
    }
