"""What the server needs from TensorFlow, without importing it."""

from typing import Literal, Protocol

import msgspec

from edgefed_common.errors import InputError
from edgefed_common.layout import Floats
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings

Precision = Literal["float32", "float16", "int8"]
PRECISIONS: tuple[Precision, ...] = ("float32", "float16", "int8")

Ranges = dict[str, tuple[float, float]]
"""The least and the greatest value seen in each tensor of an exported float32 file."""


class RowShapeError(InputError):
    """A user's model takes rows of another shape than the data's."""


class Compiled(msgspec.Struct, frozen=True):
    """All that a training session needs of its model. A checkpoint stores it."""

    plan: bytes
    keras: bytes
    """The starting model as a `.keras` file, for the Keras engine and for export."""
    weights: bytes
    """The starting weights: little-endian float32, in the order of the plan's layout."""
    export_template: bytes = b""
    """The toolchain's own notes for `export`."""


class FloatFiles(msgspec.Struct, frozen=True):
    """The files take one scaled row and give the classes' probabilities."""

    keras: bytes
    float32: bytes
    float16: bytes


class Demands(msgspec.Struct, frozen=True):
    """What a user's model asks of its rows."""

    scales: bool = False
    """Whether it was made for raw values, which it scales itself."""
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    """Its scaling as a schema's, if it has that form."""
    notices: tuple[str, ...] = ()
    """What opening the file has changed about the model."""


class Toolchain(Protocol):
    def demands(self, settings: Settings, schema: Schema) -> Demands | None:
        """None for a built-in model. Raises `RowShapeError` if a user's cannot take these rows.

        A model starts out predicting the same whether or not the schema then takes its scaling.
        """
        ...

    def compile(self, settings: Settings, schema: Schema, extend: bool = False) -> Compiled:
        """With `extend`, the model continues a run, and its output may grow for new classes."""
        ...

    def compile_phases(self, compiled: Compiled) -> dict[str, bytes]:
        """The training step cut after each phase, for a device to time."""
        ...

    def export(self, compiled: Compiled, weights: Floats) -> FloatFiles: ...

    def quantize(self, float32: bytes, ranges: Ranges) -> bytes:
        """The full-int8 form of an exported float32 file."""
        ...
