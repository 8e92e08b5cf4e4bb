"""The plan: a model's training and evaluation as stateless .tflite graphs.

docs/formats.md describes the bytes, and each graph's inputs and outputs.
"""

import math
import struct
import zlib

import msgspec

from edgefed_common.errors import EdgefedError
from edgefed_common.layout import Layout
from edgefed_common.settings import Optimizer

MOMENTUM = 0.9
HUBER_DELTA = 2.0
"""In deviations of the target. A larger error pulls on the weights no harder."""
NEXT = "next_"
"""An output named `next_NAME` is the following invocation's input `NAME`."""
PHASES = ("forward", "loss", "backward", "optimizer")

# Measured by `edgefed bench memory`.
_IDLE_AGENT_MB = 75
_WEIGHT_COPIES = 12
"""In requests, replies and the engine, beside those in the graphs."""
_CALIBRATION_ROW_COPIES = 2 * 256
_OPEN_FILES_BYTES = 40_000_000

_MAGIC = b"EFPLAN"
_VERSION = 1
_HEADER = struct.Struct("<6sH")


class Dropout(msgspec.Struct, frozen=True):
    """A dropout layer's mask. LiteRT has no random numbers, so the engine draws it."""

    layer: str
    shape: tuple[int, ...]
    rate: float


class Plan(msgspec.Struct, frozen=True):
    layout: Layout
    row_shape: tuple[int, ...]
    classes: int
    """How many outputs the model has."""
    optimizer: Optimizer
    batch_size: int
    evaluate: bytes
    train: dict[int, bytes] = {}
    """The training graphs, by the number of steps that one invocation takes."""
    dropouts: tuple[Dropout, ...] = ()
    unsupported: tuple[str, ...] = ()
    """The layers that no plan can train. If there are any, only the Keras engine trains."""
    loss: str = "cross_entropy"
    graph_bytes: int = 0
    """The memory that LiteRT takes for the graphs that an engine opens. 0 if it is not known."""
    threaded: bytes = b""
    """The single step in a form that suits several threads, if the one in `train` does not."""

    @property
    def agent_mb(self) -> float:
        """The most memory that an agent takes in a training session, its mapped rows aside."""
        row_bytes, weight_bytes = 4 * math.prod(self.row_shape), 4 * self.layout.size
        training = self.graph_bytes + self.batch_size * 8 * sum(
            math.prod(d.shape) for d in self.dropouts
        )
        calibrating = _CALIBRATION_ROW_COPIES * row_bytes + min(self.graph_bytes, _OPEN_FILES_BYTES)
        return _IDLE_AGENT_MB + (max(training, calibrating) + _WEIGHT_COPIES * weight_bytes) / 1e6

    def to_bytes(self) -> bytes:
        return _HEADER.pack(_MAGIC, _VERSION) + zlib.compress(msgspec.msgpack.encode(self))

    @classmethod
    def from_bytes(cls, content: bytes) -> "Plan":
        if len(content) < _HEADER.size or not content.startswith(_MAGIC):
            raise EdgefedError("this is not a plan")
        _, version = _HEADER.unpack_from(content)
        if version > _VERSION:
            raise EdgefedError(
                f"the plan has format {version}, and this edgefed reads format {_VERSION};"
                " upgrade edgefed here to the server's version"
            )
        try:
            return msgspec.msgpack.decode(zlib.decompress(content[_HEADER.size :]), type=cls)
        except (zlib.error, msgspec.DecodeError) as error:
            raise EdgefedError(f"the plan is damaged: {error}") from None
