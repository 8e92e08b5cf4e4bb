"""One outbound connection to the server, made again whenever it is lost."""

import asyncio
import base64
import logging
import os
import random
import threading
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import NoReturn

import msgspec

from edgefed_agent.link import calls
from edgefed_agent.link.calls import Membership, RefusedError, WrongServerError
from edgefed_agent.link.websocket import WebSocket
from edgefed_agent.link.worker import Worker
from edgefed_agent.replies import Responder
from edgefed_common.errors import EdgefedError
from edgefed_common.link import frames
from edgefed_common.link.channel import SILENCE_S, Channel, LinkLostError

log = logging.getLogger(__name__)

_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 10.0
_ATTEMPT_S = (25.0, 45.0)
"""With one limit for all, a fleet that swamps a slow server would give up and retry in step."""
_SETTLED_S = 2.0

_DECODER: msgspec.msgpack.Decoder[frames.ToAgent] = msgspec.msgpack.Decoder(frames.ToAgent)


def pause_s(failures: int) -> float:
    """Jittered, so that a fleet does not come back all in the same instant."""
    longest_s = min(_LONGEST_PAUSE_S, _FIRST_PAUSE_S * 2.0 ** min(failures, 16))
    return random.uniform(longest_s / 2, longest_s)


async def serve(
    membership: Membership,
    respond: Responder,
    cancelled: threading.Event,
    description: frames.Description,
) -> NoReturn:
    """Answer the server until this task is cancelled, or the server refuses the device.

    `cancelled` is set while `respond` works on a request that nobody waits for any more.
    """
    worker = Worker(respond, cancelled)
    failures, last_trouble, was_connected = 0, "", False
    try:
        while True:
            began = time.monotonic()
            try:
                await _stay_connected(membership, worker, description)
            except LinkLostError as lost:
                log.warning("lost the server (%s); reconnecting", lost)
                last_trouble, was_connected = "", True
                if time.monotonic() - began > _SETTLED_S:
                    failures = 0
            except RefusedError:
                raise
            except EdgefedError as trouble:
                # A wrong server at the start is a mistake. Later it may be a passing stranger.
                if isinstance(trouble, WrongServerError) and not was_connected:
                    raise
                if str(trouble) != last_trouble:  # An outage is one line on the SD card.
                    log.warning("%s. Trying again until it answers", trouble)
                last_trouble = str(trouble)
            await asyncio.sleep(pause_s(failures))
            failures += 1
    finally:
        worker.close()


async def _stay_connected(
    membership: Membership, worker: Worker, description: frames.Description
) -> None:
    async with connected(membership) as socket:
        channel = Channel(socket, _DECODER)
        await channel.send(frames.Hello(description))
        log.info("connected to %s as %s", membership.address, membership.name)
        try:
            async with aclosing(channel.frames()) as incoming:
                async for frame in incoming:
                    match frame:
                        case frames.Ask():
                            worker.accept(frame, channel)
                        case frames.Cancel():
                            worker.cancel(frame.id)
                        case frames.Dismiss():
                            raise RefusedError(f"the server refused this device: {frame.reason}")
        finally:
            worker.cancel_all()


@asynccontextmanager
async def connected(membership: Membership) -> AsyncIterator[WebSocket]:
    upgrade = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": base64.b64encode(os.urandom(16)).decode(),
    }
    opening = calls.request(
        membership, "GET", frames.LINK_PATH, upgrade, random.uniform(*_ATTEMPT_S)
    )
    async with opening as streams:
        yield WebSocket(*streams, 1.5 * SILENCE_S, frames.LARGEST_REQUEST_BYTES)
