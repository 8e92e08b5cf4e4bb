"""What a training session tells whoever is watching it."""

from typing import Literal

import msgspec

from edgefed_server.records import ClientRecord, DataUsed, RoundRecord, Summary, Window

Level = Literal["note", "warning", "objection"]
"""An objection is a warning for which the gate holds the model back."""
Notices = dict[str, Level]


class Notice(msgspec.Struct, frozen=True, tag=True):
    text: str
    level: Level = "note"


class Waiting(msgspec.Struct, frozen=True, tag=True):
    present: list[str]
    absent: list[str]
    needed: int
    seconds_left: float


class LeftOut(msgspec.Struct, frozen=True, tag=True):
    """Devices that the whole training session goes on without, each with the reason."""

    reasons: dict[str, str]


class Started(msgspec.Struct, frozen=True, tag=True):
    data: DataUsed
    model: str
    parameters: int
    rounds: int
    history: list[RoundRecord]
    """The rounds already done, when the training session is resumed."""


class RoundDone(msgspec.Struct, frozen=True, tag=True):
    record: RoundRecord
    clients: list[ClientRecord]
    window: Window | None
    epsilon: float | None
    """Of this training session alone, as its budget is."""


class Finished(msgspec.Struct, frozen=True, tag=True):
    summary: Summary
    folder: str


Event = Notice | Waiting | LeftOut | Started | RoundDone | Finished
