"""The client's side of a WebSocket (RFC 6455), as far as the fleet link uses one.

The server has aiohttp's. Importing that would cost a device 11 MB, a seventh of an agent.
"""

import asyncio
import os
import struct

import numpy as np

from edgefed_common.link.channel import TOO_LARGE, Kind, Message

_LAST, _MASKED = 0x80, 0x80
_SHORT, _LONG = 126, 127
"""As a frame's length, these say that the length follows in 2 or in 8 bytes."""


class WebSocket:
    """Fits `Socket`. `receive` reports a loss if no byte has come for `patience_s`."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        patience_s: float,
        largest_bytes: int,
    ) -> None:
        self._reader, self._writer = reader, writer
        self._patience_s, self._largest_bytes = patience_s, largest_bytes
        self._begun = Message(Kind.BINARY, bytearray())

    async def receive(self) -> Message:
        try:
            while (message := await self._frame()) is None:
                pass
        except TimeoutError as silence:
            return Message(Kind.CLOSE, silence)
        return message

    async def _frame(self) -> Message | None:
        """None after a frame that has only a part of its message."""
        first, length = await self._read(2, bytearray())
        if length in (_SHORT, _LONG):
            length = int.from_bytes(await self._read(2 if length == _SHORT else 8, bytearray()))
        if length + len(self._begun.data) > self._largest_bytes:
            return Message(Kind.CLOSE, TOO_LARGE)
        kind = first & 0x0F
        if kind >= Kind.CLOSE:
            content = bytes(await self._read(length, bytearray()))
            return Message(kind, int.from_bytes(content[:2]) if kind == Kind.CLOSE else content)
        message = Message(kind or self._begun.type, await self._read(length, self._begun.data))
        self._begun = Message(Kind.BINARY, bytearray()) if first & _LAST else message
        return message if first & _LAST else None

    async def _read(self, count: int, into: bytearray) -> bytearray:
        end = len(into) + count
        while len(into) < end:
            async with asyncio.timeout(self._patience_s):
                part = await self._reader.read(end - len(into))
            if not part:
                raise ConnectionResetError
            into += part
        return into

    async def send_bytes(self, data: bytes) -> None:
        self._write(Kind.BINARY, data)
        await self._writer.drain()

    async def ping(self, message: bytes) -> None:
        self._write(Kind.PING, message)

    async def pong(self, message: bytes = b"") -> None:
        self._write(Kind.PONG, message)

    def _write(self, kind: Kind, data: bytes) -> None:
        """A frame is written in one piece, so that those of several tasks cannot mix."""
        if self._writer.is_closing():
            raise ConnectionResetError
        if len(data) < _SHORT:
            length = bytes([_MASKED | len(data)])
        elif len(data) < 2**16:
            length = struct.pack(">BH", _MASKED | _SHORT, len(data))
        else:
            length = struct.pack(">BQ", _MASKED | _LONG, len(data))
        key = os.urandom(4)
        masked = np.frombuffer(data, np.uint8) ^ np.frombuffer(
            key * (len(data) // 4 + 1), np.uint8, len(data)
        )
        self._writer.write(b"".join([bytes([_LAST | kind]), length, key, masked.data]))
