"""Answering off the event loop, so that heartbeats go on during a long epoch."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

from edgefed_agent.replies import Refusal, Responder
from edgefed_common.link import frames
from edgefed_common.link.channel import Channel
from edgefed_common.messages import DECLINED


class Worker:
    """Answers one request at a time, always on the same thread, which owns the engine."""

    def __init__(self, respond: Responder, cancelled: threading.Event) -> None:
        self._respond = respond
        self._cancelled = cancelled
        self._thread = ThreadPoolExecutor(1, "worker")
        self._turn = asyncio.Lock()
        self._wanted: dict[int, asyncio.Task[None]] = {}

    def accept(self, ask: frames.Ask, channel: Channel[frames.ToAgent]) -> None:
        self._wanted[ask.id] = asyncio.create_task(self._answer(ask, channel))

    def cancel(self, ask_id: int) -> None:
        if task := self._wanted.pop(ask_id, None):
            task.cancel()

    def cancel_all(self) -> None:
        for ask_id in list(self._wanted):
            self.cancel(ask_id)

    def close(self) -> None:
        self.cancel_all()
        self._thread.shutdown(wait=False)

    async def _answer(self, ask: frames.Ask, channel: Channel[frames.ToAgent]) -> None:
        async with self._turn:
            self._cancelled.clear()
            work = asyncio.wrap_future(self._thread.submit(self._reply, ask))
            try:
                reply = await asyncio.shield(work)
            except asyncio.CancelledError:
                self._cancelled.set()
                await work  # Holding the turn, or the next request would clear the flag too soon.
                raise
        await channel.send(reply)
        self._wanted.pop(ask.id, None)

    def _reply(self, ask: frames.Ask) -> frames.Success | frames.Failure:
        body = self._respond(ask.message_type, ask.body)
        if isinstance(body, Refusal):
            return frames.Failure(ask.id, body.code, body.reason)
        if not frames.fits(body, frames.LARGEST_REPLY_BYTES):
            reason = f"its reply of {len(body) // 2**20} MB is too large for the link"
            return frames.Failure(ask.id, DECLINED, reason)
        return frames.Success(ask.id, body)
