"""Flower's Grid over the fleet link."""

import asyncio
import threading
from collections.abc import Iterable
from typing import Any

from flwr.app import Error, Message

from edgefed_common import messages
from edgefed_common.flower import DirectGrid, FollowUp, body_of, content_of, no_follow_up
from edgefed_common.link import frames
from edgefed_server.fleet.links import Links, Outcome
from edgefed_server.fleet.reply_limits import excess, limit_of

_EXPORTING = {
    request.message_type
    for request in (messages.CalibrateRequest, messages.ScoreRequest, *messages.STEPS)
    if request is not messages.TrainSumRequest
}
_EXPORT_GRACE_S = 15.0
_LONGEST_REASON = 1000


class FleetGrid(DirectGrid):
    """One training session's view of the links. Any thread but the event loop's may ask."""

    def __init__(self, links: Links, loop: asyncio.AbstractEventLoop) -> None:
        self.stopped = threading.Event()
        self._links = links
        self._loop = loop
        self._released = asyncio.Event()

    def stop(self) -> None:
        """Wait no more, except briefly for the requests that export the best model."""
        self.stopped.set()
        self._loop.call_soon_threadsafe(self._released.set)

    def get_node_ids(self) -> Iterable[int]:
        return [link.node_id for link in self._links.online().values()]

    def send_and_receive(
        self,
        messages: Iterable[Message],
        *,
        timeout: float | None = None,
        follow_up: FollowUp = no_follow_up,
    ) -> Iterable[Message]:
        """A device that is away or drops out gives an error at once. A late one gives nothing."""
        requests = list(messages)
        if not requests:
            return []
        exchange = self._exchange(requests, timeout, follow_up)
        return asyncio.run_coroutine_threadsafe(exchange, self._loop).result()

    async def _exchange(
        self, requests: list[Message], timeout_s: float | None, follow_up: FollowUp
    ) -> list[Message]:
        exporting = requests[0].metadata.message_type in _EXPORTING
        if self.stopped.is_set() and not exporting:
            return []

        async def converse(request: Message) -> Message:
            reply = _reply(request, await self._ask(request))
            return await converse(again) if (again := follow_up(reply)) else reply

        futures = [asyncio.create_task(converse(request)) for request in requests]
        waits: list[asyncio.Future[Any]] = [
            asyncio.create_task(asyncio.wait(futures)),
            asyncio.create_task(self._after_stop(_EXPORT_GRACE_S if exporting else 0)),
        ]
        await asyncio.wait(waits, timeout=timeout_s, return_when=asyncio.FIRST_COMPLETED)
        replies = [future.result() for future in futures if future.done()]
        for unfinished in (*waits, *futures):
            unfinished.cancel()
        return replies

    async def _after_stop(self, grace_s: float) -> None:
        await self._released.wait()
        await asyncio.sleep(grace_s)

    async def _ask(self, request: Message) -> Outcome:
        link, body = self._links.of(request.metadata.dst_node_id), body_of(request)
        if not (link and frames.fits(body, frames.LARGEST_REQUEST_BYTES)):
            reason = "the request is too large for the link" if link else "it is offline"
            return frames.Failure(0, messages.UNREACHABLE, reason)
        outcome = await link.ask(request.metadata.message_type, body)
        if isinstance(outcome, frames.Failure):
            return frames.Failure(0, outcome.code, outcome.reason[:_LONGEST_REASON])
        limit = limit_of(request.metadata.message_type, len(body))
        # Only a long reply has values enough to be worth counting, which takes a while.
        if len(outcome.body) > limit.values and (
            why := await asyncio.to_thread(excess, outcome.body, limit)
        ):
            return frames.Failure(0, 0, why)
        return outcome


def _reply(request: Message, outcome: Outcome) -> Message:
    if isinstance(outcome, frames.Failure):
        return Message(Error(outcome.code, outcome.reason), reply_to=request)
    return Message(content_of(outcome.body), reply_to=request)
