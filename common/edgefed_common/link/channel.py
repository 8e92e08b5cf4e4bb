"""Frames in and out of a WebSocket, with heartbeats. Both ends use it."""

import asyncio
import secrets
from collections.abc import AsyncGenerator
from contextlib import suppress
from enum import IntEnum
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec

from edgefed_common.link.frames import ToAgent, ToServer

BEAT_S = 8.0
SILENCE_S = 24.0
"""aiohttp's `heartbeat`: after this long without a byte it pings, and waits half as long again."""

TOO_LARGE = 1009
"""The code with which a WebSocket is closed over a message that is too large."""

Incoming = TypeVar("Incoming")


class Kind(IntEnum):
    """A WebSocket's opcodes."""

    TEXT = 1
    BINARY = 2
    CLOSE = 8
    PING = 9
    PONG = 10


class Message(NamedTuple):
    """As aiohttp has it. When a socket ends, `data` is the code for that, or an exception."""

    type: int
    data: Any


class Socket(Protocol):
    async def receive(self) -> Message: ...

    async def send_bytes(self, data: bytes) -> None: ...

    async def ping(self, message: bytes) -> None: ...

    async def pong(self, message: bytes = b"") -> None: ...


class LinkLostError(Exception):
    """Its text says how, in words that suit either end."""


class Channel(Generic[Incoming]):
    def __init__(self, socket: Any, decoder: msgspec.msgpack.Decoder[Incoming]) -> None:
        self._socket: Socket = socket
        self._decoder = decoder
        self._pings: dict[bytes, asyncio.Event] = {}

    async def send(self, frame: ToAgent | ToServer) -> None:
        """A failure to send is not raised here: `frames` reports the loss of the link."""
        with suppress(OSError):
            await self._socket.send_bytes(msgspec.msgpack.encode(frame))

    async def catch_up(self) -> None:
        """Returns when the other end has read all that was sent, and this end all its answers.

        The socket must have been opened without `autoping`, which would swallow the pong.
        """
        mark, answered = secrets.token_bytes(8), asyncio.Event()
        self._pings[mark] = answered
        with suppress(OSError):
            await self._socket.ping(mark)
        await answered.wait()

    async def frames(self) -> AsyncGenerator[Incoming, None]:
        """Every frame that arrives. It ends by raising LinkLostError."""
        beating = asyncio.create_task(self._beat())
        try:
            while True:
                yield await self._receive()
        finally:
            beating.cancel()

    async def _receive(self) -> Incoming:
        try:
            while (message := await self._socket.receive()).type in (Kind.PING, Kind.PONG):
                if message.type == Kind.PING:
                    await self._socket.pong(message.data)
                elif answered := self._pings.pop(bytes(message.data), None):
                    answered.set()
        except OSError:
            raise LinkLostError("the connection closed") from None
        if message.type == Kind.BINARY:
            try:
                return self._decoder.decode(message.data)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                raise LinkLostError("a frame was malformed") from None
        raise LinkLostError(_cause(message))

    async def _beat(self) -> None:
        # On a slow link, a ping waits behind the sender's own large frame, and so does its answer.
        # Beats that nobody asked for travel the other way, which is free.
        with suppress(OSError):
            while True:
                await asyncio.sleep(BEAT_S)
                await self._socket.pong()


def _cause(message: Message) -> str:
    if message.type == Kind.TEXT:
        return "a frame was malformed"
    if isinstance(message.data, TimeoutError):
        return "the heartbeats stopped"
    code = getattr(message.data, "code", message.data)
    return "a frame was too large" if code == TOO_LARGE else "the connection closed"
