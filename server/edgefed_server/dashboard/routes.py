"""The routes. Whatever reads the disk or renders runs off the loop that serves the fleet."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from aiohttp import web
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from edgefed_common.errors import EdgefedError
from edgefed_server.dashboard.access import check_access
from edgefed_server.dashboard.metrics import metrics_text
from edgefed_server.dashboard.page import content_policy, render_dashboard, render_no_report
from edgefed_server.dashboard.reports import why_no_report
from edgefed_server.dashboard.snapshot import Snapshot, take_snapshot
from edgefed_server.registry.catalog import Catalog
from edgefed_server.run_folder import REPORT
from edgefed_server.state import ServerState
from edgefed_server.status import ServerStatus

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
# A run folder can be anywhere, so its page is kept from running scripts on this origin.
_REPORT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def add_dashboard(
    app: web.Application,
    state: ServerState,
    status: Callable[[], ServerStatus],
    registry: Catalog,
) -> None:
    async def admitted(request: web.Request) -> Snapshot:
        try:
            check_access(request, state)
            return await asyncio.to_thread(take_snapshot, status, registry)
        except EdgefedError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n", headers=_HEADERS) from None

    async def dashboard(request: web.Request) -> web.Response:
        page = await asyncio.to_thread(render_dashboard, await admitted(request), state)
        return _html(page.encode(errors="replace"), content_policy())

    async def report(request: web.Request) -> web.Response:
        current = (await admitted(request)).status
        found, page = await asyncio.to_thread(_report, current, request.match_info["id"])
        return _html(page, _REPORT_POLICY, 200 if found else 404)

    async def metrics(request: web.Request) -> web.Response:
        text = await asyncio.to_thread(metrics_text, await admitted(request))
        return web.Response(
            body=text, headers=_HEADERS | {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
        )

    async def health(_: web.Request) -> web.Response:
        """It asks for no secret, so it gives no detail."""
        try:
            healthy = not (await asyncio.to_thread(status)).faults
        except EdgefedError:
            healthy = False
        if not healthy:
            return web.Response(status=503, text="unhealthy\n", headers=_HEADERS)
        return web.Response(text="ok\n", headers=_HEADERS)

    app.router.add_get("/", dashboard)
    app.router.add_get("/runs/{id}/report.html", report)
    app.router.add_get("/metrics", metrics)
    app.router.add_get("/health", health)


def _html(page: bytes, policy: str, status: int = 200) -> web.Response:
    headers = _HEADERS | {"Content-Security-Policy": policy}
    return web.Response(
        body=page, status=status, content_type="text/html", charset="utf-8", headers=headers
    )


def _report(status: ServerStatus, run_id: str) -> tuple[bool, bytes]:
    """Whether the run has one, and the report or else a page that says why not."""
    run = next((run for run in status.past if str(run.id) == run_id), None)
    why = why_no_report(run, status) if run else None
    if run and not why:
        try:
            return True, Path(run.folder, REPORT).read_bytes()
        except OSError as error:
            why = f"its report cannot be read ({error.strerror})"
    return False, render_no_report(run, why).encode(errors="replace")
