"""The RAM and the work that a model costs in the firmware's engine, to the byte.

The arena holds a header, a record for each step, and the activations. Each activation gets the
lowest offset that is free when it is written, and keeps it until its last reader has run.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from edgefed_server.bundling import limits
from edgefed_server.bundling.activations import CURVES
from edgefed_server.bundling.graph import FileTensor, Graph, Operator
from edgefed_server.bundling.limits import require

# The sizes of the records in firmware_esp32/core/int8/step.h.
_PROGRAM_BYTES = 16
_STEP_BYTES = 96
_CHANNEL_BYTES = 12
_TABLE_BYTES = 256
# Those of packed.h.
_LEAST_TILED_PLACES = 4
_TILE_PLACES = 8

RESHAPES = ("EXPAND_DIMS", "RESHAPE", "SQUEEZE")
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")


class Cost(NamedTuple):
    arena_bytes: int
    operations: int


def plan_arena(graph: Graph, packed: Collection[FileTensor] = ()) -> Cost:
    """`packed` are the kernels that will be stored so."""
    steps_bytes = operations = 0
    for operator in graph.operators:
        with operator.blamed():
            steps_bytes += _steps_bytes(operator)
            operations += _operations(operator)
    return Cost(_PROGRAM_BYTES + steps_bytes + _activations_bytes(graph, packed), operations)


def multiply_accumulates(graph: Graph) -> int:
    return sum(_operations(each) for each in graph.operators if each.kind in _WEIGHTED)


def _activations_bytes(graph: Graph, packed: Collection[FileTensor]) -> int:
    last_reader = {
        tensor: index for index, each in enumerate(graph.operators) for tensor in each.inputs
    }
    last_reader[graph.output] = len(graph.operators)
    live: dict[FileTensor, range] = {graph.input: range(graph.input.count)}
    peak_bytes = graph.input.count
    for index, operator in enumerate(graph.operators):
        if operator.kind in RESHAPES:
            live[operator.output] = live[operator.inputs[0]]
        else:
            live[operator.output] = _first_fit(operator.output.count, list(live.values()))
        taken = list(live.values())
        if scratch_bytes := _scratch_bytes(operator, packed):
            taken.append(_first_fit(scratch_bytes, taken))
        with operator.blamed():
            require(
                len(taken) <= limits.MAX_LIVE_TENSORS,
                f"needs {len(taken)} tensors at once, and the limit is {limits.MAX_LIVE_TENSORS}",
            )
        peak_bytes = max(peak_bytes, *(span.stop for span in taken))
        live = {tensor: span for tensor, span in live.items() if last_reader.get(tensor, 0) > index}
    return peak_bytes


def _scratch_bytes(operator: Operator, packed: Collection[FileTensor]) -> int:
    """Room for the inputs under a filter, and for those of several places if it is packed."""
    if operator.kind not in ("CONV_2D", "FULLY_CONNECTED"):
        return 0
    kernel = operator.inputs[1]
    depth = math.prod(kernel.shape[1:])
    if kernel in packed and operator.output.count >= _LEAST_TILED_PLACES * kernel.shape[0]:
        return depth + 2 * _TILE_PLACES * depth + 3
    return depth if math.prod(kernel.shape[1:3]) > 1 and operator.kind == "CONV_2D" else 0


def _first_fit(size_bytes: int, taken: list[range]) -> range:
    offset = 0
    for span in sorted(taken, key=lambda span: span.start):
        if offset + size_bytes <= span.start:
            break
        offset = max(offset, span.stop)
    return range(offset, offset + size_bytes)


def _steps_bytes(operator: Operator) -> int:
    if operator.kind in RESHAPES:
        return 0
    if operator.kind in _WEIGHTED:
        return _STEP_BYTES + _CHANNEL_BYTES * operator.output.shape[-1]
    if operator.kind == "CONCATENATION":
        return _STEP_BYTES * len(operator.inputs)
    return _STEP_BYTES + (_TABLE_BYTES if operator.kind in CURVES else 0)


def _operations(operator: Operator) -> int:
    output = operator.output
    if operator.kind in RESHAPES:
        return 0
    if operator.kind in _WEIGHTED:
        return output.count * operator.inputs[1].count // output.shape[-1]
    if operator.kind.endswith("POOL_2D"):
        return int(output.count * operator.options.filterHeight * operator.options.filterWidth)
    if operator.kind in ("MEAN", "PAD", "REDUCE_MAX"):
        return operator.inputs[0].count
    return output.count
