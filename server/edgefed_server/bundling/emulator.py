"""Checking and running a graph as the firmware would.

A device compares its outputs for the test inputs bit for bit. LiteRT rounds differently now and
then, and tflite-micro exists for x86-64 alone, so the expected outputs are computed here.
"""

import numpy as np

from edgefed_server.bundling import limits
from edgefed_server.bundling.fixed_point import Rounding, round_twice
from edgefed_server.bundling.graph import FileTensor, Graph, Integers, Operator
from edgefed_server.bundling.kernels import KERNELS
from edgefed_server.bundling.limits import require


def _operands(operator: Operator) -> tuple[FileTensor, ...]:
    """The inputs that are data, and not weights, axes or shapes."""
    takes_several = operator.kind in ("ADD", "CONCATENATION", "MUL", "SUB")
    return operator.inputs if takes_several else operator.inputs[:1]


def check_operators(graph: Graph) -> None:
    """Refuse what can be refused without running the model."""
    # A DEQUANTIZE only feeds an operator that has no int8 form, and that is the one to name.
    for operator in sorted(graph.operators, key=lambda each: each.kind == "DEQUANTIZE"):
        with operator.blamed():
            require(operator.kind in KERNELS, "needs an operator that the firmware lacks")
    count, most = len(graph.operators), limits.MAX_OPERATORS
    require(
        count <= most,
        f"the model has {count} operators, and the firmware's limit is {most}; "
        "use fewer layers, or fewer steps in a recurrent one",
    )
    written = {graph.input}
    for operator in graph.operators:
        with operator.blamed():
            require(operator.inputs, "has no input")
            for tensor in (*_operands(operator), operator.output):
                tensor.check_int8()
                require(tensor.scales.size == 1, "has an activation with several scales")
            for tensor in _operands(operator):
                require(tensor.content or tensor in written, "reads what no layer has written")
        written.add(operator.output)
    require(graph.output in written, "no layer of the model writes its output")


def emulate(graph: Graph, levels: Integers, rounding: Rounding = round_twice) -> Integers:
    """The output's levels for one input's."""
    values = {graph.input: levels.astype(np.int64).reshape(graph.input.shape)}
    for operator in graph.operators:
        with operator.blamed(), np.errstate(over="ignore"):
            operands = [
                tensor.constant("int8") if tensor.content else values[tensor]
                for tensor in _operands(operator)
            ]
            result = KERNELS[operator.kind](operator, operands, rounding)
            require(result.shape == operator.output.shape, "does not give the shape it declares")
        values[operator.output] = np.clip(result, -128, 127)
    return values[graph.output].reshape(-1)
