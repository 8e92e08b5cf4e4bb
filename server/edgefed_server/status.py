"""What the daemon shows of itself to commands, the dashboard and monitors. Times are Unix's."""

from typing import Literal

import msgspec

from edgefed_common.link.frames import Description
from edgefed_common.settings import Settings
from edgefed_server.events import Event
from edgefed_server.provider.polls import Poll
from edgefed_server.records import ClientRecord
from edgefed_server.records import Status as Ending
from edgefed_server.registry.versions import HeldBack

STATUS_FORMAT = 1

RunState = Literal["queued", "running", "failed"] | Ending
"""A run has `failed` if it left no result, and is `aborted` if it ended early with one."""


class DeviceStatus(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    online: bool
    revoked: bool
    quiet: bool
    """Offline for longer than the server's `quiet_after_s`."""
    joined: float
    last_seen: float | None
    address: str | None
    description: Description
    last_round: ClientRecord | None
    """Its part in the last round that it was asked to join, since the daemon started."""
    last_measured: ClientRecord | None
    """The last of those in which it answered, with its CPU, RAM, temperature and energy."""
    left_out: str | None
    """Why the latest training session went on without it."""
    epsilon: float | None
    """Its total over all private training sessions, at `ServerStatus.delta`."""


class RunStatus(msgspec.Struct, frozen=True, kw_only=True):
    id: int
    kind: Literal["train", "compare"] = "train"
    state: RunState = "queued"
    folder: str
    name: str | None = None
    """The model that it publishes as."""
    scheduled: bool = False
    submitted: float
    started: float | None = None
    ended: float | None = None
    reason: str | None = None
    """Why it failed, or ended before its last round."""
    bad_input: bool = False
    """It failed for a fault in what the user gave."""
    rounds_run: int | None = None
    accuracy: float | None = None
    """Of the float32 file: on the test data if there is any, or else on the held-out rows."""
    energy_estimated: bool = False
    published: int | None = None
    """The version that it became."""
    held_back: str | None = None
    """Why it did not replace the live model."""

    @property
    def over(self) -> bool:
        return self.state not in ("queued", "running")


class ScheduleStatus(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    every_s: float
    due: float
    folder: str
    """Where its dated run folders go."""
    last: RunStatus | None
    """The latest of its runs that is over."""


class ServerStatus(msgspec.Struct, frozen=True, kw_only=True):
    format: int = STATUS_FORMAT
    version: str
    started: float
    now: float
    problems: list[str]
    """What a monitor should raise: faults, failed schedules, held-back models, quiet devices."""
    faults: list[str] = []
    """Those of the problems that make the server unhealthy, such as damage and a full disk."""
    held_back: dict[str, HeldBack] = {}
    """By the model's name, each refusal that is among the problems."""
    devices: list[DeviceStatus]
    esp32s: list[Poll] = []
    """Whatever polls the model port under a device name. Nothing here is authenticated."""
    delta: float
    running: RunStatus | None
    settings: Settings | None
    events: list[Event]
    """Both are of the running training session, or else of the last one since the daemon started.

    Only the newest round keeps its `clients`, and a `Waiting` stays only while it is last.
    """
    queued: list[RunStatus]
    past: list[RunStatus]
    """The newest first."""
    schedules: list[ScheduleStatus]
