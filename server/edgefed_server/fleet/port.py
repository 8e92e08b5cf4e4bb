"""The fleet port: the only door for devices, and it opens to a token or a credential alone."""

import asyncio
import logging
import ssl
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

import msgspec
from aiohttp import web

from edgefed_common.errors import EdgefedError
from edgefed_common.link import frames
from edgefed_common.link.channel import SILENCE_S, Channel
from edgefed_server.fleet import enrolment
from edgefed_server.fleet.links import Link, Links
from edgefed_server.listener import welcome
from edgefed_server.state import ServerState
from edgefed_server.store import Store

log = logging.getLogger(__name__)

Admitted = TypeVar("Admitted")

_CLOSE_TIMEOUT_S = 1.0
_DECODER: msgspec.msgpack.Decoder[frames.ToServer] = msgspec.msgpack.Decoder(frames.ToServer)


def tls_context(state: ServerState) -> ssl.SSLContext:
    state.fingerprint()  # It names a damaged file, which OpenSSL would not.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(state.tls_path)
    return context


def fleet_app(store: Store, links: Links) -> web.Application:
    async def join(request: web.Request) -> web.Response:
        joined = await _verify(request, store, enrolment.redeem)
        log.info("%s joined from %s", joined.name, request.remote)
        await dismiss_unwelcome(store, links)
        return web.Response(body=msgspec.json.encode(joined), content_type="application/json")

    async def check(request: web.Request) -> web.Response:
        return web.Response(text=await _verify(request, store, enrolment.admit))

    async def link(request: web.Request) -> web.WebSocketResponse:
        name = await _verify(request, store, enrolment.admit)
        welcome(request)
        socket = web.WebSocketResponse(
            autoping=False,
            timeout=_CLOSE_TIMEOUT_S,
            heartbeat=SILENCE_S,
            compress=False,
            max_msg_size=frames.LARGEST_REPLY_BYTES,
        )
        if (transport := request.transport) is None:
            raise web.HTTPRequestTimeout
        await socket.prepare(request)
        if transport.is_closing():  # The agent has given up waiting.
            return socket
        credential_sha256 = enrolment.hashed(_secret(request))
        await links.hold(Link(name, credential_sha256, Channel(socket, _DECODER), transport))
        return socket

    app = web.Application()
    app.router.add_post(frames.JOIN_PATH, join)
    app.router.add_get(frames.CHECK_PATH, check)
    app.router.add_get(frames.LINK_PATH, link, allow_head=False)
    return app


async def dismiss_unwelcome(store: Store, links: Links) -> None:
    """Cut off the agents whose credentials the store no longer accepts."""
    connected = links.online().values()
    links.dismiss_unwelcome(connected, await asyncio.to_thread(enrolment.enrolled, store))


async def _verify(
    request: web.Request, store: Store, look_up: Callable[[Store, str], Admitted]
) -> Admitted:
    if request.headers.get(frames.VERSION_HEADER) != str(frames.VERSION):
        raise web.HTTPUpgradeRequired(
            text=f"it does not speak version {frames.VERSION} of the fleet link; "
            "install the same edgefed on the device and the server"
        )
    try:
        return await asyncio.to_thread(look_up, store, _secret(request))
    except enrolment.NotAdmittedError as refusal:
        _log_once(f"refused a device at {request.remote}: {refusal}")
        raise web.HTTPForbidden(text=str(refusal)) from None
    except EdgefedError as error:
        _log_once(str(error))
        raise web.HTTPServiceUnavailable(text="the server cannot use its store") from None


def _secret(request: web.Request) -> str:
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


@lru_cache(maxsize=256)
def _log_once(line: str) -> None:
    """Whoever keeps knocking does not get to fill the log."""
    log.warning("%s", line)
