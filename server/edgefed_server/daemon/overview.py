"""Putting the status together."""

import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from edgefed_common import release
from edgefed_common.errors import EdgefedError
from edgefed_common.settings import Settings
from edgefed_server.daemon import schedules
from edgefed_server.daemon.health import Health
from edgefed_server.daemon.history import History
from edgefed_server.evaluations import evaluated, outline
from edgefed_server.events import Event, LeftOut, RoundDone
from edgefed_server.fleet import enrolment
from edgefed_server.provider.polls import PollRecord
from edgefed_server.records import ClientRecord
from edgefed_server.registry.registry import Registry
from edgefed_server.registry.versions import HeldBack
from edgefed_server.state import ServerState
from edgefed_server.status import DeviceStatus, RunStatus, ScheduleStatus, ServerStatus

if TYPE_CHECKING:
    from edgefed_server.daemon.queue import Journal
    from edgefed_server.fleet.deliveries import Deliveries
    from edgefed_server.fleet.links import Links

_PAST_RUNS = 20
_DELTA = Settings().dp_delta


class Overview:
    """Any thread may use it. Without links, it shows what the state folder alone knows."""

    def __init__(
        self,
        state: ServerState,
        history: History,
        polls: PollRecord,
        links: "Links | None" = None,
        registry: Registry | None = None,
        deliveries: "Deliveries | None" = None,
    ) -> None:
        self.troubles: dict[str, str] = {}
        """Why each of the daemon's chores failed, until it next succeeds."""
        self._state, self._history, self._polls, self._links = state, history, polls, links
        self._health = Health(state, registry)
        self._holders = deliveries.holders if deliveries else {}
        self._started = time.time()
        self._version = release.VERSION
        self._last_round: dict[str, ClientRecord] = {}
        self._last_measured: dict[str, ClientRecord] = {}
        self._left_out: dict[str, str] = {}
        self._just_left_out: set[str] = set()
        """In the round under way, whose record may still list them."""

    def watch(self, event: Event) -> None:
        if isinstance(event, LeftOut):
            self._left_out |= event.reasons
            self._just_left_out |= event.reasons.keys()
        elif isinstance(event, RoundDone):
            for client in event.clients:
                self._last_round[client.client] = client
                if client.client not in self._just_left_out:
                    self._left_out.pop(client.client, None)
                if client.cpu_seconds is not None:
                    self._last_measured[client.client] = client
            self._just_left_out.clear()

    def status(self, journal: "Journal | None" = None) -> ServerStatus:
        jobs = [entry.run for entry in self._history.entries()]
        runs = [run for run in jobs if run.kind != "evaluate"]
        faults, devices, planned = list(self.troubles.copy().values()), [], []
        try:
            devices, planned = self._devices(), schedules.listing(self._state.store, self._history)
        except EdgefedError as error:
            faults.append(str(error))
        latest = {}
        for folder in evaluated(self._state.evaluations_folder):
            try:
                latest[folder.name] = outline(folder)
            except (EdgefedError, OSError) as error:
                faults.append(str(error))
        faults += self._health.faults(Path(schedule.folder) for schedule in planned)
        faults = list(map(self._state.for_this_folder, dict.fromkeys(faults)))
        held_back = self._held_back(runs)
        return ServerStatus(
            version=self._version,
            started=self._started,
            now=time.time(),
            problems=[
                *faults,
                *map(self._state.for_this_folder, _problems(devices, planned, held_back)),
            ],
            faults=faults,
            held_back=held_back,
            devices=devices,
            esp32s=self._polls.devices(),
            esp32_answers=self._polls.answers(),
            quiet_after_s=self._state.config.quiet_after_s,
            delta=_DELTA,
            running=next((run for run in runs if run.state == "running"), None),
            settings=journal.settings if journal else None,
            events=journal.outline() if journal else [],
            queued=[run for run in runs if run.state == "queued"],
            past=[run for run in reversed(runs) if run.over][:_PAST_RUNS],
            schedules=planned,
            evaluating=[r.name for r in jobs if r.kind == "evaluate" and r.name and not r.over],
            evaluations=latest,
        )

    def _held_back(self, runs: list[RunStatus]) -> dict[str, HeldBack]:
        under_way = {run.name for run in runs if run.started and not run.over}
        standing = {}
        for name in self._health.registry.offered():
            with suppress(EdgefedError):
                held = self._health.registry.held_back(name)
                if held and not (held.interim and name in under_way):
                    standing[name] = held
        return standing

    def _devices(self) -> list[DeviceStatus]:
        online = self._links.online() if self._links else {}
        sightings = self._links.sightings() if self._links else {}
        epsilons: Mapping[str, float] = {}
        with suppress(EdgefedError, OSError):  # It is among the faults.
            epsilons = _epsilons(self._state, self._state.ledger_path.stat().st_ctime_ns)
        quiet_since = time.time() - self._state.config.quiet_after_s
        listed = []
        for device in enrolment.enrolled(self._state.store):
            name, link = device.name, online.get(device.name)
            last_seen, description = sightings.get(name, (device.last_seen, device.description))
            holder = self._holders.get(name)
            asked = link.awaited_since if link else None
            silent = not link and (last_seen or device.joined) < quiet_since
            listed.append(
                DeviceStatus(
                    name=name,
                    online=link is not None,
                    revoked=device.revoked,
                    quiet=silent and not device.revoked,
                    joined=device.joined,
                    last_seen=last_seen,
                    address=link.address if link else None,
                    description=description,
                    last_round=self._last_round.get(name),
                    last_measured=self._last_measured.get(name),
                    left_out=self._left_out.get(name),
                    epsilon=epsilons.get(name),
                    awaited_s=time.time() - asked if asked else None,
                    link_ended=self._links.causes_of_leaving.get(name) if self._links else None,
                    models=holder.versions if holder else {},
                    lacks=holder.lacking if holder else {},
                )
            )
        return listed


@lru_cache(maxsize=1)
def _epsilons(state: ServerState, changed_ns: int) -> Mapping[str, float]:
    with closing(state.ledger()) as ledger:
        return ledger.totals(_DELTA)


def _problems(
    devices: list[DeviceStatus], planned: list[ScheduleStatus], held_back: dict[str, HeldBack]
) -> Iterator[str]:
    for schedule in planned:
        what = "evaluation" if schedule.kind == "evaluate" else "run"
        run, subject = schedule.last, f"the last scheduled {what} of {schedule.name}"
        if run and run.state in ("failed", "aborted"):
            yield f"{subject} {'failed' if run.state == 'failed' else 'was aborted'}: {run.reason}"
    for name, held in held_back.items():
        yield (
            f"a model was held back from {name}: {held.reason}. This stands until a later one is "
            f"published, or until `edgefed server dismiss {name}`"
        )
    if quiet := [device.name for device in devices if device.quiet]:
        yield f"gone quiet: {', '.join(quiet)}"
