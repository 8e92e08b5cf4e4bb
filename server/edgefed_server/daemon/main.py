"""The daemon: it opens the three ports, and keeps house until it is told to end.

It ends as a crash would, since everything must survive one anyway. Closing the links in good
order would be worse: the round in progress could count with the devices that were left.
"""

import asyncio
import logging
import os
import resource
import signal
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

from aiohttp import web
from aiohttp.http_exceptions import HttpProcessingError

from edgefed_common import systemd
from edgefed_common.errors import EdgefedError
from edgefed_common.toolchain import Toolchain
from edgefed_server.config import authority
from edgefed_server.daemon import schedules
from edgefed_server.daemon.admin import add_admin_calls
from edgefed_server.daemon.history import History
from edgefed_server.daemon.job_runner import JobRunner
from edgefed_server.daemon.overview import Overview
from edgefed_server.daemon.queue import RunQueue
from edgefed_server.damage import DamagedStateError, findings
from edgefed_server.dashboard import add_dashboard
from edgefed_server.events import Event, Finished
from edgefed_server.fleet import enrolment
from edgefed_server.fleet.deliveries import Deliveries
from edgefed_server.fleet.grid import FleetGrid
from edgefed_server.fleet.links import Links
from edgefed_server.fleet.port import dismiss_unwelcome, fleet_app, tls_context
from edgefed_server.listener import MOST_STRANGERS, Listener
from edgefed_server.provider.mqtt import MqttSink
from edgefed_server.provider.polls import POLLS, PollRecord
from edgefed_server.provider.routes import provider_app
from edgefed_server.registry.registry import Registry
from edgefed_server.state import CONFIG, ServerState, changing, restore_is_pending
from edgefed_server.status import RunStatus, ServerStatus

log = logging.getLogger(__name__)

_TICK_S = 0.5
_RECHECK_S = 10.0
_SIGHTINGS_S = 300.0
_RETURN_S = 12.0
"""A little over an agent's longest pause between attempts to connect."""
_DELIVERY_S = 10.0
"""How long the end of a training session waits for the agents to have what it published."""
_FEW_STRANGERS = 64
"""Agents and commands prove who they are at once. On the model port, all stay strangers."""


class Daemon:
    def __init__(
        self, state: ServerState, toolchain: Toolchain, holds_lock: Callable[[], bool]
    ) -> None:
        self._state, self._toolchain, self._holds_lock = state, toolchain, holds_lock
        self._registry = Registry(state.models_folder, state.signing_key)
        self._polls = PollRecord(state.path / POLLS)
        broker = state.config.mqtt
        self._mqtt = MqttSink(broker, self._registry, state.fingerprint()) if broker else None
        self._links = Links(self._mqtt.device) if self._mqtt else Links()
        self._deliveries = Deliveries(self._registry, self._links)
        self._history = History(state.store)
        self._overview = Overview(
            state, self._history, self._polls, self._links, self._registry, self._deliveries
        )
        self._recorded: tuple[float, set[str]] = (time.monotonic(), set())
        self._rechecked = time.monotonic()

    async def serve(self) -> NoReturn:
        loop, ending = asyncio.get_running_loop(), asyncio.Event()
        self._loop = loop
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, ending.set)
        runner = JobRunner(self._state, self._registry, self._toolchain)
        queue = RunQueue(self._history, runner, partial(FleetGrid, self._links, loop), self._watch)
        self._state.store.check()  # On a damaged one, agents would be refused, and would end.
        for failure in findings([self._finish_key_change]):
            log.error("%s", failure)
        if self._mqtt:
            for device in enrolment.enrolled(self._state.store):  # The topics are retained.
                self._mqtt.device(device.name, False)
        await self._open_ports(queue)
        if self._mqtt:
            self._mqtt.start()
        systemd.notify("READY=1")
        chores = [
            asyncio.create_task(chore)
            for chore in (systemd.feed_watchdog(), self._start(queue), self._keep_house(queue))
        ]
        await asyncio.wait(
            [chores[-1], asyncio.create_task(ending.wait())], return_when=asyncio.FIRST_COMPLETED
        )
        self._end(restart=not ending.is_set())

    def _finish_key_change(self) -> None:
        with changing(self._state.path):
            self._state.finish_key_change()
        self._registry.resign()

    async def _open_ports(self, queue: RunQueue) -> None:
        state, config = self._state, self._state.config

        def status() -> ServerStatus:
            return self._overview.status(queue.latest_journal())

        with suppress(ValueError, OSError):  # The usual 1,024 files are fewer than a large fleet.
            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        fleet = fleet_app(state.store, self._links)
        provider = provider_app(self._registry, self._polls, config.read_token)
        admin = web.Application()
        add_admin_calls(admin, state, queue, self._links, status)
        add_dashboard(admin, state, status, self._registry)
        self._listeners = {
            "fleet_port": (Listener(fleet, _FEW_STRANGERS, tls_context(state)), config.host),
            "model_port": (Listener(provider, MOST_STRANGERS), config.host),
            "admin_port": (Listener(admin, _FEW_STRANGERS), config.admin_host),
        }
        for setting, (listener, host) in self._listeners.items():
            await _listen(setting, listener, host, getattr(config, setting))
        log.info("agents connect to %s", authority(config.advertise, config.fleet_port))
        log.info("models are at %s/v1/models/", config.model_url)
        log.info("the dashboard is at %s/", config.admin_url)

    def _watch(self, event: Event | RunStatus) -> None:
        if isinstance(event, Finished):
            delivered = self._deliveries.settle(_DELIVERY_S)
            with suppress(OSError):  # The housekeeping reports it.
                asyncio.run_coroutine_threadsafe(delivered, self._loop).result()
        if not isinstance(event, RunStatus):
            self._overview.watch(event)
            if self._mqtt:
                self._mqtt.tell(event)
        elif self._mqtt and event.state == "failed" and event.kind != "evaluate":
            self._mqtt.failed(event.reason or "")

    async def _start(self, queue: RunQueue) -> None:
        """Let the fleet come back first, or a waiting run would start with its quickest device."""
        try:
            status = await asyncio.to_thread(self._overview.status)
            expected = {
                d.name for d in status.devices if d.last_seen and not (d.revoked or d.quiet)
            }
            for fault in status.faults:
                log.error("%s", fault)
            deadline = time.monotonic() + _RETURN_S
            while expected - self._links.online().keys() and time.monotonic() < deadline:
                await asyncio.sleep(0.05)
        finally:
            queue.start()

    async def _keep_house(self, queue: RunQueue) -> None:
        """Returns when the state folder has been restored, or is about to be."""
        store, submit = self._state.store, partial(queue.submit, scheduled=True)
        chores: dict[str, Callable[[], None]] = {
            "the devices' last sightings cannot be saved": self._record_sightings,
            "how a run went cannot be saved": self._history.catch_up,
            "a schedule cannot start": partial(schedules.start_due, store, self._history, submit),
        }
        while not self._superseded():
            for failure, chore in chores.items():
                await self._attempt(failure, asyncio.to_thread(chore))
            await self._attempt("live models cannot be sent", self._deliveries.look())
            if time.monotonic() - self._rechecked > _RECHECK_S:  # In case `revoke` was cut off.
                self._rechecked = time.monotonic()
                await self._attempt(
                    "revocations cannot be read", dismiss_unwelcome(store, self._links)
                )
            await asyncio.sleep(_TICK_S)

    async def _attempt(self, failure: str, chore: Awaitable[None]) -> None:
        """A chore that fails is a fault in the status, until it next succeeds."""
        troubles = self._overview.troubles
        try:
            await chore
            troubles.pop(failure, None)
        except Exception as error:
            text = str(error) if isinstance(error, DamagedStateError) else f"{failure}: {error}"
            if text not in troubles.values():
                log.error("%s", text, exc_info=not isinstance(error, EdgefedError))
            troubles[failure] = text

    def _superseded(self) -> bool:
        folder = self._state.path
        return restore_is_pending(folder) or (not self._holds_lock() and (folder / CONFIG).exists())

    def _record_sightings(self, now: bool = False) -> None:
        """Only when somebody comes or goes, and every few minutes: the disk may be an SD card."""
        (when, online), present = self._recorded, set(self._links.online())
        if now or present != online or time.monotonic() - when > _SIGHTINGS_S:
            enrolment.record_sightings(self._state.store, self._links.sightings())
            self._recorded = time.monotonic(), present

    def _end(self, restart: bool) -> NoReturn:
        log.info("the state folder was restored: restarting" if restart else "ending")
        if any(not entry.run.over for entry in self._history.entries()) and not restart:
            log.info("what is running or queued goes on when the server is started again")
        if self._holds_lock():
            with suppress(EdgefedError):
                self._record_sightings(now=True)
            self._polls.save()
        if self._mqtt:
            self._mqtt.close()
        if restart:
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        os._exit(0)


async def _listen(setting: str, listener: Listener, host: str, port: int) -> None:
    try:
        await listener.open(host, port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise EdgefedError(
            f"cannot listen on {authority(host, port)} ({cause}); "
            f"change {setting} or its host in the state folder's {CONFIG}"
        ) from None


def _is_our_fault(record: logging.LogRecord) -> bool:
    """A stranger's malformed request is not worth a traceback, which would quote its headers."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, HttpProcessingError | ConnectionError)
