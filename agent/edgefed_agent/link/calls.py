"""Reaching the server: joining, checking the way, and naming what went wrong."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager

import aiohttp
import msgspec
from yarl import URL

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

    def url(self, path: str) -> URL:
        return URL.build(scheme="https", host=self.host, port=self.port, path=path)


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
    with explained(membership):
        async with (
            pinned_session(membership) as session,
            session.request(method, membership.url(path), allow_redirects=False) as response,
        ):
            content = await response.read()
    if response.status == 200:
        return content
    failure = RefusedError if response.status == 403 else EdgefedError
    reason = content[:_LONGEST_TEXT_BYTES].decode(errors="replace")
    raise failure(f"the server at {membership.address} refused this device: {reason}")


def pinned_session(
    membership: Membership, timeout_s: float = _CALL_TIMEOUT_S
) -> aiohttp.ClientSession:
    """The pin is checked before a request is sent. It needs neither a clock nor a host name."""
    pin = aiohttp.Fingerprint(bytes.fromhex(membership.fingerprint))
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=pin),
        timeout=aiohttp.ClientTimeout(total=timeout_s),
        headers={
            "Authorization": f"Bearer {membership.credential}",
            frames.VERSION_HEADER: str(frames.VERSION),
        },
    )


@contextmanager
def explained(membership: Membership) -> Iterator[None]:
    """Turn a network failure into its cause and fix. aiohttp's own errors can hold the headers."""
    address = membership.address
    try:
        yield
    except aiohttp.ServerFingerprintMismatch:
        raise WrongServerError(
            f"refused the server at {address}: its certificate is not the one in the join token. "
            "Check the address; if the server was set up anew, join again with a new token"
        ) from None
    except aiohttp.ClientSSLError:
        raise WrongServerError(
            f"{address} does not speak TLS, so it is not an edgefed fleet port; check the address"
        ) from None
    except aiohttp.ClientConnectorDNSError:
        raise EdgefedError(
            f"cannot find the host {membership.host}; check this device's network and the name"
        ) from None
    except (aiohttp.ClientError, OSError) as error:
        number = getattr(error, "errno", None)
        cause = "no answer" if isinstance(error, TimeoutError) else "the connection broke"
        raise EdgefedError(
            f"cannot reach the server at {address} ({os.strerror(number) if number else cause}); "
            "check that `edgefed server run` is running, and that this device can reach that port"
        ) from None
