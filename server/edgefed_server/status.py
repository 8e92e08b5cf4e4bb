"""What the daemon shows of itself to commands, the dashboard and monitors. Times are Unix's."""

from typing import Literal

import msgspec

from edgefed_common.link.frames import Description
from edgefed_common.settings import Settings
from edgefed_common.wording import by_reason
from edgefed_server.evaluations import Evaluation
from edgefed_server.events import Event
from edgefed_server.provider.polls import Poll, VersionCounts
from edgefed_server.records import ClientRecord
from edgefed_server.records import Status as Ending
from edgefed_server.registry.versions import HeldBack

STATUS_FORMAT = 1

JobKind = Literal["train", "compare", "evaluate"]
RunState = Literal["queued", "running", "cancelled", "failed"] | Ending
"""A run is `cancelled` if it was taken off the queue, has `failed` if it left no result, and is
`aborted` if it ended early with one."""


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
    awaited_s: float | None = None
    """For how long the server has been waiting for its answer."""
    link_ended: str | None = None
    """How its last link ended, if it has had one since the daemon started."""
    models: dict[str, int] = {}
    """The live versions that it was last seen to hold, since the daemon started."""
    lacks: dict[str, str] = {}
    """For each other model, why it has not got the live version."""

    @property
    def troubles(self) -> list[str]:
        """Why it takes no part, with the present cause first, and why it lacks live models."""
        left_out = [f"Left out: {self.left_out}"] if self.left_out else []
        if self.revoked:
            return []
        if not self.online:
            unseen = "it has not connected since the server last started"
            never = "it has joined, but `edgefed-agent run` has never connected"
            return [
                f"Offline: {self.link_ended or (unseen if self.last_seen else never)}",
                *left_out,
            ]
        failure = self.last_round and self.last_round.reason
        failed = [f"Failed in its last round: {failure}"] if failure else []
        lacking = [f"Lacks the live version of {text}" for text in by_reason(self.lacks)]
        return [*(left_out or failed), *lacking]


class RunStatus(msgspec.Struct, frozen=True, kw_only=True):
    id: int
    kind: JobKind = "train"
    state: RunState = "queued"
    folder: str
    name: str | None = None
    """The model that it publishes as, or evaluates."""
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
    rmse: float | None = None
    false_alarms: float | None = None
    """Other tasks have one of these in its place."""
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
    kind: JobKind = "train"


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
    esp32_answers: list[VersionCounts] = []
    quiet_after_s: float = 3600.0
    """An agent or an ESP32 that has not been heard for this long has gone quiet."""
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
    evaluating: list[str] = []
    """The models whose evaluation is queued or under way. Evaluations are not among the runs."""
    evaluations: dict[str, Evaluation] = {}
    """Each model's latest, with only the features that have drifted."""

    def is_silent(self, poll: Poll) -> bool:
        return poll.seen < self.now - self.quiet_after_s

    def awaited(self) -> list[DeviceStatus]:
        """Those that the server is waiting for, the longest first. A prompt one is not worth it."""
        slow = (device for device in self.devices if (device.awaited_s or 0) >= 1)
        return sorted(slow, key=lambda device: -(device.awaited_s or 0))
