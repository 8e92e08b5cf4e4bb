"""The calls that the `edgefed server` commands make. Each needs the admin secret."""

import asyncio
import hmac
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import msgspec
from aiohttp import web

from edgefed_common.errors import EdgefedError, InputError
from edgefed_server.daemon import schedules
from edgefed_server.daemon.jobs import Job, Schedule, Target
from edgefed_server.daemon.queue import RunQueue
from edgefed_server.fleet.enrolment import hashed
from edgefed_server.fleet.links import Links
from edgefed_server.fleet.port import dismiss_unwelcome
from edgefed_server.listener import welcome
from edgefed_server.monitoring import check_privacy
from edgefed_server.registry.catalog import Catalog, check_name
from edgefed_server.run_folder import RunFolder
from edgefed_server.state import ServerState
from edgefed_server.status import RunStatus, ServerStatus
from edgefed_server.training import check_settings

Body = TypeVar("Body")
Call = Callable[[web.Request], Awaitable[object]]


def add_admin_calls(
    app: web.Application,
    state: ServerState,
    queue: RunQueue,
    links: Links,
    status: Callable[[], ServerStatus],
) -> None:
    def submit(job: Job) -> RunStatus:
        _check(job, state)
        return queue.submit(job)

    def schedule(new: Schedule) -> bool:
        check_name(new.job.name or "")
        _check(msgspec.structs.replace(new.job, overwrite=True), state)
        return schedules.add(state.store, new)

    async def news(request: web.Request) -> object:
        return queue.news(int(request.match_info["run"]), int(request.match_info["cursor"]))

    calls: list[tuple[str, str, Call]] = [
        ("GET", "status", lambda _: asyncio.to_thread(status)),
        ("POST", "runs", _taking(Job, submit)),
        ("GET", "runs/{run:[0-9]{1,18}}/news/{cursor:[0-9]{1,18}}", news),
        ("POST", "resume", _taking(Target, lambda target: queue.resume(target.folder or ""))),
        ("POST", "stop", _taking(Target, lambda target: queue.stop(target.folder))),
        ("POST", "schedules", _taking(Schedule, schedule)),
        ("POST", "dismiss", lambda _: dismiss_unwelcome(state.store, links)),
    ]
    expected = hashed(f"Bearer {state.admin_secret()}")
    for method, path, call in calls:
        app.router.add_route(method, f"/v1/{path}", _guarded(call, expected))


def _check(job: Job, state: ServerState) -> None:
    """With the daemon's own rights, which may not be the command's."""
    if job.name is not None:
        check_name(job.name)
    if job.kind == "evaluate":
        catalog, name = Catalog(state.models_folder), job.name or ""
        check_privacy(catalog.version(name, catalog.known(name).live.version), job.settings)
    check_settings(job.settings)
    RunFolder(Path(job.out)).check_free(job.overwrite or job.kind != "train")


def _taking(body_type: type[Body], act: Callable[[Body], object]) -> Call:
    async def call(request: web.Request) -> object:
        try:
            body = msgspec.json.decode(await request.read(), type=body_type)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(
                f"the server cannot read this request ({error}); restart it after an upgrade"
            ) from None
        return await asyncio.to_thread(act, body)

    return call


def _guarded(call: Call, expected: bytes) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        if not hmac.compare_digest(hashed(request.headers.get("Authorization", "")), expected):
            return web.Response(status=401, text="this call needs the server's admin secret")
        welcome(request)
        try:
            result = await call(request)
        except EdgefedError as error:
            return web.Response(
                status=400 if isinstance(error, InputError) else 409, text=str(error)
            )
        except OSError as error:
            return web.Response(
                status=409, text=f"the server cannot use {error.filename}: {error.strerror}"
            )
        return web.Response(body=msgspec.json.encode(result), content_type="application/json")

    return handle
