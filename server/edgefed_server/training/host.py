"""What a training session is given by the program that runs it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from edgefed_common.data import Table
from edgefed_common.flower import DirectGrid
from edgefed_common.schema import Schema
from edgefed_common.tasks import Tally
from edgefed_common.toolchain import Toolchain
from edgefed_server.events import Event
from edgefed_server.privacy.ledger import Ledger
from edgefed_server.records import DataUsed, ExportedModel


@dataclass(frozen=True)
class Candidate:
    """A round's model, with the compression that was asked for. Any thread may use it."""

    round: int
    final: bool
    """This is the result of a training session that was not aborted."""
    export: Callable[[], ExportedModel]
    score: Callable[[bytes, Schema], dict[str, Tally]]
    """Scores any exported file, with its own schema, on the rows that score this model.

    Those are the devices' held-out rows or, under privacy, the public data.
    """
    test: Callable[[bytes, Schema], Tally | None] = lambda tflite, schema: None
    """The same on the server's test rows, if it has any."""


class Publisher(Protocol):
    def check(self, schema: Schema) -> None:
        """Raises InputError, before any round is spent, if such a model cannot be published."""

    def offer(self, candidate: Candidate) -> bool:
        """Called after each round. It blocks only for the final one: True if that went live."""


@dataclass(frozen=True)
class Host:
    """The defaults are those of a real fleet."""

    grid: DirectGrid
    """Several threads may ask through it at once if there is a publisher."""
    toolchain: Toolchain
    tell: Callable[[Event], None] = lambda event: None
    stop: threading.Event = field(default_factory=threading.Event)
    """Once set, the round in progress is dropped and the best model so far is exported."""
    enrolled: Callable[[], dict[int, str]] = dict
    """The devices' names by node id, online or not, where the grid authenticates them."""
    ledger: Ledger = field(default_factory=Ledger)
    publisher: Publisher | None = None
    deadlines: bool = True
    """Whether devices can hang, or need time to recover."""
    fixed_members: bool = False
    """Whether all devices are there from the start, and stay."""
    seeded: bool = False
    """Whether the seed may make the noise of privacy, and so who is sampled is left to chance."""
    set_aside: Table | None = None
    """Rows that no device has. They are reported on, and decide nothing."""
    data: DataUsed | None = None
    """What the devices' rows are, if the host knows."""
