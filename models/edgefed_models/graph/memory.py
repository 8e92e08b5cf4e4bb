"""How much memory LiteRT takes for a graph."""

from collections.abc import Mapping

from edgefed_models.graph.symbol import Symbol, ancestors

_VALUE_BYTES = 4
_OPERATOR_BYTES = 3300
"""Measured: what the interpreter and XNNPACK keep for each operator and its result."""
_GAPS = 1.05
"""Tensors do not fill their arena to the last byte."""


def graph_bytes(outputs: Mapping[str, Symbol]) -> int:
    """Inputs and outputs have memory of their own. The rest share it, each until its last use."""
    tensors = ancestors(outputs.values())
    lasting = {tensor for tensor in tensors if not tensor.inputs} | set(outputs.values())
    last_reader = {source: tensor for tensor in tensors for source in tensor.inputs}
    live = most = 0
    for tensor in tensors:
        live += 0 if tensor in lasting else tensor.size
        packed = tensor.inputs[1].size if tensor.op == "BATCH_MATMUL" else 0
        most = max(most, live + packed)
        live -= sum(x.size for x in set(tensor.inputs) - lasting if last_reader[x] is tensor)
    values = most * _GAPS + sum(tensor.size for tensor in lasting if not tensor.is_constant)
    operators = sum(bool(tensor.inputs) for tensor in tensors)
    return round(values * _VALUE_BYTES + operators * _OPERATOR_BYTES)
