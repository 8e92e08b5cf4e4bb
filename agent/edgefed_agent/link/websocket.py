"""The client's side of a WebSocket: wsproto on a pair of asyncio's streams.

The server has aiohttp's. Importing that would cost a device 11 MB, a seventh of an agent.
"""

import asyncio

from wsproto import ConnectionType, events
from wsproto.connection import Connection, ConnectionState

from edgefed_common.link.channel import TOO_LARGE, Kind, Message

READ_BYTES = 2**16


class WebSocket:
    """Fits `Socket`. `receive` reports a loss if no byte has come for `patience_s`."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        received: bytes,
        patience_s: float,
        largest_bytes: int,
    ) -> None:
        """`received` came with the end of the handshake."""
        self._reader, self._writer = reader, writer
        self._patience_s, self._largest_bytes = patience_s, largest_bytes
        self._protocol = Connection(ConnectionType.CLIENT, trailing_data=received)
        self._begun = bytearray()

    async def receive(self) -> Message:
        while (message := self._next_message()) is None:
            try:
                async with asyncio.timeout(self._patience_s):
                    self._protocol.receive_data(await self._reader.read(READ_BYTES) or None)
            except TimeoutError as silence:
                return Message(Kind.CLOSE, silence)
        return message

    def _next_message(self) -> Message | None:
        for event in self._protocol.events():
            match event:
                case events.BytesMessage():
                    self._begun += event.data
                    if len(self._begun) > self._largest_bytes:
                        return Message(Kind.CLOSE, TOO_LARGE)
                    if event.message_finished:
                        whole, self._begun = self._begun, bytearray()
                        return Message(Kind.BINARY, whole)
                case events.TextMessage():
                    return Message(Kind.TEXT, event.data)
                case events.Ping():
                    return Message(Kind.PING, event.payload)
                case events.Pong():
                    return Message(Kind.PONG, event.payload)
                case events.CloseConnection():
                    return Message(Kind.CLOSE, event.code)
        return None

    async def send_bytes(self, data: bytes) -> None:
        self._write(events.BytesMessage(data))
        await self._writer.drain()

    async def ping(self, message: bytes) -> None:
        self._write(events.Ping(message))

    async def pong(self, message: bytes = b"") -> None:
        self._write(events.Pong(message))

    def _write(self, event: events.Event) -> None:
        """A frame is written in one piece, so that those of several tasks cannot mix."""
        if self._writer.is_closing() or self._protocol.state is not ConnectionState.OPEN:
            raise ConnectionResetError
        self._writer.write(self._protocol.send(event))
