"""All that a training session needs to go on: what is fixed, and what each round changes.

Checkpoints store these by their fields' names, so no field may be renamed.
"""

import msgspec

from edgefed_common.data import DataOptions
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_common.tensors import Tensor, Tensors
from edgefed_common.toolchain import Compiled
from edgefed_server.privacy.accountant import Guarantee
from edgefed_server.records import DataUsed, RoundRecord, Status, Window


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    session: str
    started: str
    settings: Settings
    options: DataOptions
    """How the server reads its own test file and public data."""
    schema: Schema
    compiled: Compiled
    data: DataUsed
    class_weights: tuple[float, ...] | None
    guarantee: Guarantee | None
    notices: tuple[str, ...]


class Verdict(msgspec.Struct, frozen=True, array_like=True):
    """How a round's model did on one device's held-out rows, or on the server's test file."""

    weight: float
    loss: float
    accuracy: float


Verdicts = dict[str, Verdict]


class Best(msgspec.Struct, frozen=True):
    round: int
    model: Tensor
    verdicts: Verdicts


class Ending(msgspec.Struct, frozen=True):
    status: Status
    reason: str | None = None


class Halt(Exception):
    """Ends the training session in the middle of a round, which is dropped."""

    def __init__(self, status: Status, reason: str) -> None:
        self.ending = Ending(status, reason)


class State(msgspec.Struct, frozen=True, kw_only=True):
    round: int = -1
    """The last round that is done. Round 0 only evaluates."""
    weights: Tensor
    """At full precision, where small updates can add up."""
    model: Tensor
    """The weights as compressed, which is what devices receive."""
    optimizer: Tensors = {}
    clip_norm: float | None = None
    best: Best | None = None
    recent: tuple[Verdicts, ...] = ()
    windows: tuple[Window, ...] = ()
    history: tuple[RoundRecord, ...] = ()
    online: tuple[str, ...] = ()
    """The devices that a resumed training session waits for."""
    left_out: dict[str, str] = {}
    energy_estimated: bool = False
    table_lengths: dict[str, int] = {}
    ending: Ending | None = None
