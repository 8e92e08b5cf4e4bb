"""A port that strangers cannot fill, so that real devices still get in.

A connection is a stranger until its handler calls `welcome`. It first waits as a bare socket, which
costs next to nothing, and is handed to TLS and aiohttp once it has sent something and there is
room. When there is no room, the stranger that has been idle for longest makes way. Only an answer
counts as activity, so sending a byte now and then holds no place.
"""

import asyncio
import asyncio.sslproto
import errno
import itertools
import resource
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from aiohttp import web

MOST_STRANGERS = 1024
"""On one port. It is less if that would be over an eighth of the files that may be open."""
IDLE_S = 60.0
"""After this long a stranger is dropped even if there is room."""

_SILENCE_S = 30.0
_SERVED_GRACE_S = 2.0
"""Enough for a handshake and a request, so that a burst of real devices does not evict itself."""
_TURNOVER_S = 0.001
"""The grace of a waiting stranger, for each place: a full backlog then clears in two seconds."""
_REQUEST_BUDGET_BYTES = 32 * 2**20
"""Shared among the strangers that are served: what each may send without being answered."""
_UNSENT_BYTES = 16 * 2**10
_TLS_PIECE_BYTES = 4 * 2**10
"""A connection under TLS has three buffers, each as large as the most that it ever held."""
_BACKLOG = 2048
_RETRY_S = 0.02
_SWEEP_S = 1.0


def welcome(request: web.BaseRequest) -> None:
    """The request has proved who sent it, so no limit applies to its connection any more."""
    if stranger := _stranger_of(request):
        stranger.forget()


class Listener:
    """`most_served` of the strangers are served at once."""

    def __init__(
        self, app: web.Application, most_served: int, tls: ssl.SSLContext | None = None
    ) -> None:
        app.on_response_prepare.append(_note_answer)
        self._runner = web.AppRunner(
            app, access_log=None, keepalive_timeout=_SILENCE_S, shutdown_timeout=0.1
        )
        self._most = min(MOST_STRANGERS, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
        self._most_served, self._tls = most_served, tls
        if tls:
            # asyncio would read 256 KiB at a time, and has no option for it.
            asyncio.sslproto.SSLProtocol.max_size = _TLS_PIECE_BYTES
        self.most_unanswered_bytes = _REQUEST_BUDGET_BYTES // most_served
        # Each in the order of the time that it holds: of arrival, or of the last answer.
        self.waiting: dict[socket.socket, float] = {}
        self.served: dict[_Stranger, float] = {}
        self._spoken: dict[socket.socket, None] = {}
        self._stirred = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self, host: str, port: int) -> None:
        await self._runner.setup()
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        for family, *_, address in set(found):
            door = socket.create_server(address, family=family, backlog=_BACKLOG)
            door.setblocking(False)
            self._hold(asyncio.create_task(self._accept(door)))
        self._hold(asyncio.create_task(self._serve_those_that_speak()))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for connection in list(self.waiting):
            self._turn_away(connection)
        await self._runner.cleanup()

    def stir(self) -> None:
        if self._spoken:
            self._stirred.set()

    async def _accept(self, door: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with door:
            for count in itertools.count(1):
                try:
                    connection, _ = await loop.sock_accept(door)
                except OSError as error:
                    if error.errno in (errno.EMFILE, errno.ENFILE):
                        self._drop_the_idlest(self._most * _TURNOVER_S, _SERVED_GRACE_S)
                    await asyncio.sleep(_RETRY_S)
                    continue
                self.waiting[connection] = time.monotonic()
                self._hear(connection)
                while len(self.waiting) + len(self.served) > self._most:
                    if not self._drop_the_idlest(self._most * _TURNOVER_S, _SERVED_GRACE_S):
                        await asyncio.sleep(_RETRY_S)
                if count % 64 == 0:  # `sock_accept` does not yield while more come.
                    await asyncio.sleep(0)

    def _hear(self, connection: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            has_spoken = bool(connection.recv(1, socket.MSG_PEEK))
        except BlockingIOError:
            loop.add_reader(connection.fileno(), self._hear, connection)
            return
        except OSError:
            has_spoken = False
        if has_spoken:
            loop.remove_reader(connection.fileno())
            self._spoken[connection] = None
            self.stir()
        else:
            self._turn_away(connection)

    async def _serve_those_that_speak(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_S if self._spoken else _SWEEP_S):
                    await self._stirred.wait()
            self._stirred.clear()
            while self._drop_the_idlest(_SILENCE_S, IDLE_S):
                pass
            while self._spoken and (
                len(self.served) < self._most_served
                or self._drop_the_idlest(float("inf"), _SERVED_GRACE_S)
            ):
                # The newest first, or a real device would queue behind a whole flood.
                connection, _ = self._spoken.popitem()
                del self.waiting[connection]
                stranger = _Stranger(self, connection, cast(web.Server, self._runner.server))
                self._hold(asyncio.create_task(stranger.connect(self._tls)))

    def _drop_the_idlest(self, waiting_grace_s: float, served_grace_s: float) -> bool:
        """Of those that have been idle for longer than their grace, if any has."""
        now = time.monotonic()
        connection, arrived = next(iter(self.waiting.items()), (None, now))
        stranger, answered = next(iter(self.served.items()), (None, now))
        served_is_due = now - answered > served_grace_s
        if (
            connection
            and now - arrived > waiting_grace_s
            and not (served_is_due and answered < arrived)
        ):
            self._turn_away(connection)
        elif stranger and served_is_due:
            stranger.drop()
        else:
            return False
        return True

    def _turn_away(self, connection: socket.socket) -> None:
        asyncio.get_running_loop().remove_reader(connection.fileno())
        del self.waiting[connection]
        self._spoken.pop(connection, None)
        connection.close()

    def _hold(self, task: "asyncio.Task[None]") -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


class _Stranger(asyncio.Protocol):
    """It stands between a connection and aiohttp's handler, and passes everything on."""

    def __init__(
        self, listener: Listener, connection: socket.socket, serve: Callable[[], asyncio.Protocol]
    ) -> None:
        self._listener, self._connection, self._handler = listener, connection, serve()
        self._transport: asyncio.Transport | None = None
        self._unanswered_bytes = 0
        listener.served[self] = time.monotonic()

    async def connect(self, tls: ssl.SSLContext | None) -> None:
        loop = asyncio.get_running_loop()
        try:
            if not tls and hasattr(socket, "TCP_NOTSENT_LOWAT"):
                # The kernel would take megabytes of a download, and hide how far it has got.
                option = socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT
                self._connection.setsockopt(*option, _UNSENT_BYTES)
            await loop.connect_accepted_socket(lambda: self, self._connection, ssl=tls)
        except OSError as error:
            # Its frames form a cycle that would keep TLS's buffers until the next full collection.
            error.__traceback__ = None
            self.forget()

    def note_answer(self) -> None:
        if self._listener.served.pop(self, None) is not None:
            self._listener.served[self] = time.monotonic()
            self._unanswered_bytes = 0

    def forget(self) -> None:
        self._listener.served.pop(self, None)
        self._listener.stir()

    def drop(self) -> None:
        self.forget()
        if self._transport:
            self._transport.abort()
        with suppress(OSError):  # During a handshake there is no transport yet.
            self._connection.shutdown(socket.SHUT_RDWR)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if transport.get_extra_info("sslcontext"):
            transport = cast(asyncio.Transport, _InPieces(self._transport))
        else:
            self._transport.set_write_buffer_limits(0)
        self._handler.connection_made(transport)

    def data_received(self, data: bytes) -> None:
        self._unanswered_bytes += len(data)
        too_much = self._unanswered_bytes > self._listener.most_unanswered_bytes
        if too_much and self in self._listener.served:
            self.drop()
        else:
            self._handler.data_received(data)

    def eof_received(self) -> bool | None:
        return self._handler.eof_received()

    def pause_writing(self) -> None:
        self._handler.pause_writing()

    def resume_writing(self) -> None:
        self.note_answer()
        self._handler.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self.forget()
        self._handler.connection_lost(exc)


class _InPieces:
    """A transport under TLS that is given a little at a time to encrypt."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), _TLS_PIECE_BYTES):
            self._transport.write(data[start : start + _TLS_PIECE_BYTES])


async def _note_answer(request: web.Request, response: web.StreamResponse) -> None:
    if stranger := _stranger_of(request):
        stranger.note_answer()


def _stranger_of(request: web.BaseRequest) -> _Stranger | None:
    transport = request.transport
    protocol = transport.get_protocol() if transport and not transport.is_closing() else None
    return protocol if isinstance(protocol, _Stranger) else None
