"""The agents that are connected. Only the event loop changes anything here."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Coroutine, Iterable
from contextlib import aclosing

import msgspec

from edgefed_common.link import frames
from edgefed_common.link.channel import Channel, LinkLostError
from edgefed_common.messages import UNREACHABLE
from edgefed_common.wording import printable
from edgefed_server.fleet import enrolment
from edgefed_server.fleet.enrolment import Enrolled

log = logging.getLogger(__name__)

Outcome = frames.Success | frames.Failure


_DISMISSAL_GRACE_S = 2.0
_DUPLICATE = (
    "another agent has connected with the same credential. If this device's card was copied, "
    "invite each copy under a name of its own"
)


class Link:
    """One connection. An ask's id is never used again, so a late answer matches nothing.

    What has been written cannot be taken back. So after an ask that nobody waits for any more,
    later ones are held here until the agent has caught up, and a slow link gathers no backlog.
    """

    def __init__(
        self,
        name: str,
        credential_sha256: bytes,
        channel: Channel[frames.ToServer],
        transport: asyncio.Transport,
    ) -> None:
        self.name = name
        self.node_id = enrolment.node_id(name)
        self.credential_sha256 = credential_sha256
        self.address = str(transport.get_extra_info("peername", ("",))[0])
        self.description = frames.Description()
        self.closed: str | None = None
        """Why, once it is."""
        self.awaited_since: float | None = None
        """While an answer is waited for."""
        self._channel = channel
        self._transport = transport
        self._ids = itertools.count(1)
        self._waiting: dict[int, asyncio.Future[Outcome]] = {}
        self._held: dict[int, frames.Ask] = {}
        self._catching_up = 0
        self._tasks: set[asyncio.Task[None]] = set()

    def ask(self, message_type: str, body: bytes) -> asyncio.Future[Outcome]:
        """Cancelling the future tells the agent to drop the work."""
        ask_id = next(self._ids)
        future = self._waiting[ask_id] = asyncio.get_running_loop().create_future()
        future.add_done_callback(lambda _: self._forget(ask_id))
        self.awaited_since = self.awaited_since or time.time()
        if self._transport.is_closing():  # `listen` has yet to hear of it.
            self.close("the connection closed")
        elif self._transport.get_write_buffer_size() > frames.LARGEST_REQUEST_BYTES:
            self.close("it does not read what it is sent")
        else:
            self._held[ask_id] = frames.Ask(ask_id, message_type, body)
            self._send_what_is_held()
        return future

    async def listen(self) -> str:
        """Take in frames until the link is lost, and say how it was."""
        try:
            async with aclosing(self._channel.frames()) as incoming:
                async for frame in incoming:
                    self._take(frame)
                    del frame  # Or every link would hold on to its last update.
        except LinkLostError as lost:
            return str(lost)
        raise AssertionError("frames() ends only by raising")

    def _take(self, frame: frames.ToServer) -> None:
        if isinstance(frame, frames.Hello):
            said = map(printable, msgspec.structs.astuple(frame.description))
            self.description = frames.Description(*said)
        elif (future := self._waiting.get(frame.id)) and not future.done():
            future.set_result(frame)

    def close(self, cause: str, dismissal: str | None = None) -> None:
        """Fail what waits on this link at once. A dismissed agent is first told why."""
        if self.closed:
            return
        self.closed = cause
        for ask_id, future in self._waiting.items():
            if not future.done():
                future.set_result(
                    frames.Failure(ask_id, UNREACHABLE, f"its link was lost: {cause}")
                )
        for task in self._tasks:
            task.cancel()
        if dismissal:
            self._send(frames.Dismiss(dismissal))
        asyncio.get_running_loop().call_later(
            _DISMISSAL_GRACE_S if dismissal else 0, self._transport.abort
        )

    def _forget(self, ask_id: int) -> None:
        abandoned, sent = self._waiting.pop(ask_id).cancelled(), not self._held.pop(ask_id, None)
        if not self._waiting:
            self.awaited_since = None
        if abandoned and sent and not self.closed:
            self._catching_up += 1
            self._start(self._withdraw(ask_id))

    async def _withdraw(self, ask_id: int) -> None:
        # An agent that got the cancel together with the ask would not even keep its attachments.
        await self._channel.catch_up()
        self._send(frames.Cancel(ask_id))
        self._catching_up -= 1
        self._send_what_is_held()

    def _send_what_is_held(self) -> None:
        if not self._catching_up:
            for ask in self._held.values():
                self._send(ask)
            self._held.clear()

    def _send(self, frame: frames.ToAgent) -> None:
        # A task of its own, so that an agent that does not read holds up nobody else.
        self._start(self._channel.send(frame))

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


class Links:
    def __init__(self, announce: Callable[[str, bool], None] = lambda name, online: None) -> None:
        self._announce = announce
        self._by_node: dict[int, Link] = {}
        self.causes_of_leaving: dict[str, str] = {}
        """How each device's last link ended."""
        self._departed: dict[str, tuple[float, frames.Description]] = {}

    def of(self, node_id: int) -> Link | None:
        link = self._by_node.get(node_id)
        return link if link and not link.closed else None

    def online(self) -> dict[str, Link]:
        """Any thread may call this."""
        return {link.name: link for link in self._by_node.copy().values() if not link.closed}

    async def hold(self, link: Link) -> None:
        """Serve a link for as long as it lasts."""
        # The newcomer wins: after a cut, the server is often the last to know.
        if earlier := self._by_node.get(link.node_id):
            same = earlier.credential_sha256 == link.credential_sha256
            earlier.close("it connected again", _DUPLICATE if same else enrolment.UNKNOWN)
        self._by_node[link.node_id] = link
        log.info("%s connected from %s", link.name, link.address)
        self._announce(link.name, True)
        cause = "the connection closed"
        try:
            cause = await link.listen()
        finally:
            link.close(cause)
            if self._by_node.get(link.node_id) is link:
                del self._by_node[link.node_id]
                self._departed[link.name] = time.time(), link.description
                self.causes_of_leaving[link.name] = link.closed or cause
                log.info("%s left: %s", link.name, link.closed)
                self._announce(link.name, False)

    def dismiss_unwelcome(self, links: Iterable[Link], devices: Iterable[Enrolled]) -> None:
        """`links` must be from before `devices` was read, or a device just joined would go too."""
        by_credential = {device.credential_sha256: device for device in devices}
        for link in links:
            device = by_credential.get(link.credential_sha256)
            if device is None:
                link.close("its credential was replaced", enrolment.UNKNOWN)
            elif device.revoked:
                link.close("it was revoked", enrolment.REVOKED)

    def sightings(self) -> dict[str, tuple[float, frames.Description]]:
        """When each device was last seen since the start. Any thread may call this."""
        now, links = time.time(), self._by_node.copy().values()
        return self._departed | {link.name: (now, link.description) for link in links}
