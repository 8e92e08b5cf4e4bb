"""Reaching the server: joining, checking the way, and naming what went wrong."""

import asyncio
import functools
import hashlib
import os
import re
import socket
import ssl
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from urllib.parse import quote

import h11
import msgspec

from edgefed_agent.link.websocket import READ_BYTES
from edgefed_common.errors import EdgefedError
from edgefed_common.link import frames
from edgefed_common.link.token import parse_token

_CALL_TIMEOUT_S = 20.0
_LONGEST_TEXT_BYTES = 1000


class RefusedError(EdgefedError):
    """The right server has said no, and trying again will not help."""


class WrongServerError(EdgefedError):
    """Something else answers at the server's address."""


class Membership(msgspec.Struct, frozen=True):
    """A device's place in a fleet. The credential is a secret."""

    name: str
    host: str
    port: int
    fingerprint: str
    """The SHA-256 of the server's certificate, in hexadecimal."""
    credential: str

    def __repr__(self) -> str:
        return f"Membership({self.name}, {self.address})"

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def join(token_text: str, address: tuple[str, int] | None = None) -> Membership:
    """Trade a token for a credential, at the token's address unless another is given."""
    token = parse_token(token_text)
    host, port = address or (token.host, token.port)
    invited = Membership("", host, port, token.fingerprint.hex(), token.secret.hex())
    reply = asyncio.run(call(invited, "POST", frames.JOIN_PATH))
    joined = msgspec.json.decode(reply, type=frames.Admission)
    return msgspec.structs.replace(invited, name=joined.name, credential=joined.credential)


def check(membership: Membership) -> None:
    """Raise unless the server would let this device in. A running agent is not disturbed."""
    asyncio.run(call(membership, "GET", frames.CHECK_PATH))


async def call(membership: Membership, method: str, path: str) -> bytes:
    async with request(membership, method, path) as (_, _, content):
        return content


@asynccontextmanager
async def request(
    membership: Membership,
    method: str,
    path: str,
    upgrade: Mapping[str, str] | None = None,
    timeout_s: float = _CALL_TIMEOUT_S,
) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter, bytes]]:
    """The connection and what followed the answer's head. Leaving closes the connection."""
    headers = {
        "Host": quote(membership.address, safe=":[]"),
        "Authorization": f"Bearer {membership.credential}",
        frames.VERSION_HEADER: str(frames.VERSION),
        **(upgrade or {"Content-Length": "0"}),
    }
    with ExitStack() as stack:
        with _explained(membership):
            async with asyncio.timeout(timeout_s):
                reader, writer = await _connect(membership)
                stack.callback(writer.transport.abort)
                _check_pin(membership, writer.get_extra_info("ssl_object"))
                asked = h11.Request(method=method, target=path, headers=[*headers.items()])
                status, content = await _exchange(asked, reader, writer)
        if status != (101 if upgrade else 200):
            failure = RefusedError if status == 403 else EdgefedError
            reason = content[:_LONGEST_TEXT_BYTES].decode(errors="replace")
            raise failure(f"the server at {membership.address} refused this device: {reason}")
        yield reader, writer, content


async def _connect(membership: Membership) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    try:
        return await asyncio.open_connection(
            membership.host, membership.port, ssl=_tls(), happy_eyeballs_delay=0.25
        )
    except ssl.SSLError:
        raise WrongServerError(
            f"{membership.address} does not speak TLS, so it is not an edgefed fleet port; "
            "check the address"
        ) from None


@functools.cache
def _tls() -> ssl.SSLContext:
    """The pin stands in for the usual checks. It needs neither a clock nor a host name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _check_pin(membership: Membership, tls: ssl.SSLObject | None) -> None:
    if tls is None:
        raise ConnectionResetError
    certificate = tls.getpeercert(binary_form=True) or b""
    if hashlib.sha256(certificate).digest() != bytes.fromhex(membership.fingerprint):
        raise WrongServerError(
            f"refused the server at {membership.address}: its certificate is not the one in the "
            "join token. Check the address; if the server was set up anew, join again with a new "
            "token"
        )


async def _exchange(
    asked: h11.Request, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[int, bytes]:
    """The status, and the body or else the first bytes of the protocol that follows."""
    http, status, body = h11.Connection(h11.CLIENT), 0, b""
    writer.write(http.send(asked) + http.send(h11.EndOfMessage()))
    while http.their_state is not h11.SWITCHED_PROTOCOL:
        match event := http.next_event():
            case h11.NEED_DATA:
                http.receive_data(await reader.read(READ_BYTES))
            case h11.InformationalResponse() | h11.Response():
                status = event.status_code
            case h11.Data() if len(body) < READ_BYTES:
                body += event.data
            case _:
                return status, body
    return status, http.trailing_data[0]


@contextmanager
def _explained(membership: Membership) -> Iterator[None]:
    """Turn a network failure into its cause and fix."""
    address = membership.address
    try:
        yield
    except (socket.gaierror, UnicodeError):
        raise EdgefedError(
            f"cannot find the host {membership.host}; check this device's network and the name"
        ) from None
    except (OSError, h11.RemoteProtocolError) as error:
        # After trying several addresses, asyncio has their error numbers only in its text.
        number = re.search(r"\[Errno (\d+)", str(error))
        cause = "no answer" if isinstance(error, TimeoutError) else "the connection broke"
        cause = os.strerror(int(number[1])) if number else cause
        raise EdgefedError(
            f"cannot reach the server at {address} ({cause}); "
            "check that `edgefed server run` is running, and that this device can reach that port"
        ) from None
