"""What the commands ask of the daemon, and what it answers."""

from typing import Annotated

import msgspec
from msgspec import Meta

from edgefed_common.data.options import DEFAULT_OPTIONS, DataOptions
from edgefed_common.settings import Settings
from edgefed_server.events import Event
from edgefed_server.status import JobKind, RunStatus

NEWEST_ROWS = 5000
SHORTEST_PERIOD_S = 1
LONGEST_PERIOD_S = 366 * 24 * 3600


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """Its paths are absolute."""

    kind: JobKind = "train"
    settings: Settings
    options: DataOptions = DEFAULT_OPTIONS
    """How the server reads its own test file and public data."""
    out: str
    overwrite: bool = False
    name: str | None = None
    publish_every: int = 0
    new_schema: bool = False
    rows: Annotated[int, Meta(ge=1)] = NEWEST_ROWS
    """The most that a device looks at in an evaluation."""


def schedule_key(name: str | None, kind: JobKind) -> str:
    """A model has at most one schedule of each kind."""
    return f"{name}" if kind == "train" else f"{name}:{kind}"


class Schedule(msgspec.Struct, frozen=True):
    job: Job
    """It has a name, and its `out` is the folder that the dated run folders go into."""
    every_s: Annotated[float, Meta(ge=SHORTEST_PERIOD_S, le=LONGEST_PERIOD_S)]


class Target(msgspec.Struct, frozen=True):
    """A run, by its folder. None is the one that is running."""

    folder: str | None = None


class News(msgspec.Struct, frozen=True):
    run: RunStatus
    ahead: int
    """How many runs it waits for."""
    events: list[Event]
    cursor: int
    """Where the next call is to go on from."""
