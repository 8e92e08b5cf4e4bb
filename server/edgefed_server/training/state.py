"""All that a training session needs to go on: what is fixed, and what each round changes.

Checkpoints store these by their fields' names, so no field may be renamed.
"""

from typing import NamedTuple

import msgspec

from edgefed_common.data import DataOptions
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_common.tensors import Tensor, Tensors
from edgefed_common.toolchain import Compiled
from edgefed_server.events import Notices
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
    notices: tuple[str, ...] = ()
    """Release 0.1.0 kept these here, and not in the state."""
    continues: bool | None = None
    """Whether the starting model is a run's. Release 0.1.0 did not say."""
    averages_statistics: bool = True
    """Nobody can measure batch normalisation's statistics, so devices' own are averaged."""
    needs: tuple[str, ...] = ()
    """The abilities without which an agent cannot take part."""
    usual_rows: float = 0.0
    """Under secure aggregation, the median device's training rows, which bound each one's part."""


class Verdict(msgspec.Struct, frozen=True, array_like=True):
    """How a round's model did on one device's held-out rows, or on the server's test file."""

    weight: float
    loss: float
    accuracy: float
    bounded_loss: float | None = None
    """None in a checkpoint of release 0.1.0."""


Verdicts = dict[str, Verdict]


class Best(msgspec.Struct, frozen=True):
    round: int
    model: Tensor
    verdicts: Verdicts


class Ending(msgspec.Struct, frozen=True):
    status: Status
    reason: str | None = None


class Streak(NamedTuple):
    rounds: int
    first_score: float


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
    notices: Notices = {}
    training_losses: tuple[float, float, float] | None = None
    """The median device's: in the first round, at its highest, and in the latest round."""
    harmful: dict[str, int] = {}
    """For how many rounds running a device's update has been dropped."""
    contradicting: dict[str, Streak] = {}
    dismissed: dict[str, str] = {}
    """Those that stay left out even if they connect again."""
    spent: dict[str, int] | None = None
    """The releases charged to each device, in case the ledger is lost or restored."""
    steps: dict[str, int] = {}
    """Under a time budget, those that each device took in a round that has not been recorded."""
