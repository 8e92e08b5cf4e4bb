"""A Keras model as plain data, so that only reading the model needs TensorFlow."""

from typing import Any

import msgspec

from edgefed_common.layout import Layout
from edgefed_common.toolchain import Demands


class Node(msgspec.Struct, frozen=True):
    """One call of one layer."""

    kind: str
    """The layer's class."""
    name: str
    config: dict[str, Any]
    inputs: tuple[int, ...]
    """0 is the model's input, and n the output of the nth node."""
    weights: tuple[int, ...]
    """Where the layer's tensors are in the layout."""
    shape: tuple[int, ...]
    """One row of its output."""
    obstacle: str = ""
    """What Keras does in this call that a plan cannot, if anything."""
    trains: bool = True
    """False if it is called with `training=False`, so that it acts in training as in inference."""


class Variable(msgspec.Struct, frozen=True):
    """What the layout does not say about a tensor."""

    initializer: str
    """The class of its random initialiser, or "" if it starts the same for every seed."""
    l1: float
    l2: float
    dtype: str
    offset_bytes: int
    """Where its values lie in the `.keras` file's model.weights.h5."""


class Architecture(msgspec.Struct, frozen=True):
    """The last node gives what the loss's activation does: for cross-entropy, probabilities."""

    input_shape: tuple[int, ...]
    nodes: tuple[Node, ...]
    layout: Layout
    variables: tuple[Variable, ...]
    loss: str = "cross_entropy"


class Blueprint(msgspec.Struct, frozen=True):
    """All that the TensorFlow process finds out about a model."""

    architecture: Architecture
    keras: bytes
    weights: bytes
    converted: bytes = b""
    """For a model with layers that only Keras knows: the plan's graph for evaluation."""
    demands: Demands = Demands()
