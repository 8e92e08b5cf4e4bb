"""A pruned or clustered model in the layouts that the firmware's engine reads straight from flash.

docs/bundle.md gives the bytes, and firmware_esp32/core/int8/packed_run.c uses them.
"""

import struct
from collections.abc import Iterator, Mapping
from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite
from numpy.typing import NDArray

from edgefed_common.bundle import PACKED_MAGIC
from edgefed_server.bundling.arena import RESHAPES
from edgefed_server.bundling.graph import FileTensor, Graph, Operator

Kernel = NDArray[np.int8]
"""A row of weights for each output channel."""


class Layout(IntEnum):
    GROUPED = 1
    LISTED = 2
    CODED = 3


_PACKED_TYPE = 255
_CODES = 16
_MOST_IN_A_COUNT = 255
_INSTRUCTIONS_FOR_A_BYTE = 10
"""What a byte of flash is taken to be worth, where one layout is smaller and another faster."""
_DENSE_INSTRUCTIONS = 4.5
_INSTRUCTIONS_PER_BYTE = {Layout.GROUPED: 5.5, Layout.LISTED: 3.0, Layout.CODED: 13.0}
_LEAST_SAVING = 0.02
"""A model that would shrink by less stays an ordinary `.tflite` file, which either engine runs."""


class PackedModel(NamedTuple):
    content: bytes
    kernels: frozenset[FileTensor]
    """Those of the graph that are packed."""


def pack_model(graph: Graph) -> PackedModel | None:
    """None if packing would gain nothing."""
    packings, gain, weights = {}, 0.0, 0
    for tensor in packable(graph):
        kernel = kernel_of(tensor)
        weights += kernel.size
        best = min(layouts_of(kernel), key=_cost, default=None)
        dense_cost = kernel.size * (1 + _DENSE_INSTRUCTIONS / _INSTRUCTIONS_FOR_A_BYTE)
        if best and _cost(best) < dense_cost:
            packings[tensor] = best
            gain += dense_cost - _cost(best)
    if gain <= _LEAST_SAVING * weights:
        return None
    return PackedModel(packed_file(graph, packings), frozenset(packings))


def packable(graph: Graph) -> list[FileTensor]:
    """The tensors that serve as nothing but the kernel of convolutions and dense layers."""
    uses = [
        (tensor, place == 1 and operator.kind in ("CONV_2D", "FULLY_CONNECTED"))
        for operator in graph.operators
        for place, tensor in enumerate(operator.inputs)
    ]
    others = {tensor for tensor, as_kernel in uses if not as_kernel}
    return list(dict.fromkeys(tensor for tensor, _ in uses if tensor not in others))


def kernel_of(tensor: FileTensor) -> Kernel:
    return tensor.constant("int8").astype(np.int8).reshape(tensor.shape[0], -1)


def layouts_of(kernel: Kernel) -> Iterator[bytes]:
    """The kernel in each layout that can hold it, within the twice its size that a device takes."""
    values = np.unique(kernel)
    packings = [_in_blocks(kernel, values[values != 0]), _in_blocks(kernel, None)]
    if len(values) <= _CODES:
        packings.append(_coded(kernel, values))
    return (packing for packing in packings if 0 < len(packing) <= 2 * kernel.size)


def _cost(packing: bytes) -> float:
    instructions = _INSTRUCTIONS_PER_BYTE[Layout(packing[0])]
    return len(packing) * (1 + instructions / _INSTRUCTIONS_FOR_A_BYTE)


def _header(layout: Layout, block_length: int, values: Kernel) -> bytes:
    return bytes([layout, block_length - 1, len(values)]) + values.tobytes()


def _in_blocks(kernel: Kernel, values: Kernel | None, block_length: int = 256) -> bytes:
    """Grouped by these values, or listed without any. Empty if the counts alone are too many."""
    blocks, groups = -(-kernel.shape[1] // block_length), 1 if values is None else len(values)
    if blocks * groups > kernel.shape[1]:
        return b""
    rows, columns = np.nonzero(kernel)
    weights = kernel[rows, columns]
    runs = (rows * blocks + columns // block_length) * groups
    entries = (columns % block_length).astype(np.uint8)[:, None]
    if values is None:
        header = _header(Layout.LISTED, block_length, weights[:0])
        entries = np.column_stack([entries, weights.view(np.uint8)])
    else:
        header = _header(Layout.GROUPED, block_length, values)
        runs += np.searchsorted(values, weights)
    counts = np.bincount(runs, minlength=len(kernel) * blocks * groups)
    if counts.max(initial=0) > _MOST_IN_A_COUNT:
        return _in_blocks(kernel, values, _MOST_IN_A_COUNT)
    starts = (np.cumsum(counts) - counts) * entries.shape[1]
    ordered = entries[np.argsort(runs, kind="stable")].ravel()
    return header + np.insert(ordered, starts, counts).tobytes()


def _coded(kernel: Kernel, values: Kernel) -> bytes:
    codes = np.searchsorted(values, kernel).astype(np.uint8)
    codes = np.pad(codes, ((0, 0), (0, kernel.shape[1] % 2)))
    return _header(Layout.CODED, 1, values) + (codes[:, ::2] | codes[:, 1::2] << 4).tobytes()


def packed_file(graph: Graph, packings: Mapping[FileTensor, bytes]) -> bytes:
    """What the engine reads of the model, with these kernels in place of its own."""
    used = [graph.input, *(t for each in graph.operators for t in (*_inputs(each), each.output))]
    numbers = {tensor: number for number, tensor in enumerate(dict.fromkeys(used))}
    records = [_tensor_record(tensor, packings.get(tensor)) for tensor in numbers]
    records += [_operator_record(operator, numbers) for operator in graph.operators]
    starts = accumulate(map(len, records[:-1]), initial=4 * len(records))
    distances = [start - 4 * place for place, start in enumerate(starts)]
    counts = (numbers[graph.input], numbers[graph.output], len(numbers), len(graph.operators))
    return b"".join([PACKED_MAGIC, _words(*counts, *distances), *records])


def _words(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}I", *numbers)


def _inputs(operator: Operator) -> tuple[FileTensor, ...]:
    return operator.inputs[:1] if operator.kind in RESHAPES else operator.inputs


def _tensor_record(tensor: FileTensor, packing: bytes | None) -> bytes:
    kind = _PACKED_TYPE if packing else getattr(tflite.TensorType, tensor.type.upper())
    scales, zero_point = (tensor.scales, tensor.zero_point) if tensor.type == "int8" else ((), 0)
    data = packing or tensor.content
    head = struct.pack("<BBbB", kind, len(tensor.shape), zero_point, tensor.scales_axis)
    return head + _words(len(scales), len(data), *tensor.shape) + bytes(scales) + data


def _operator_record(operator: Operator, numbers: Mapping[FileTensor, int]) -> bytes:
    options = b""
    if operator.options is not None and operator.kind not in RESHAPES:
        builder = flatbuffers.Builder()
        builder.Finish(operator.options.Pack(builder))
        options = bytes(builder.Output())
    inputs = [numbers[tensor] for tensor in _inputs(operator)]
    code = getattr(tflite.BuiltinOperator, operator.kind)
    head = struct.pack("<HBB", code, len(inputs), bool(options))
    return head + _words(numbers[operator.output], *inputs) + options
