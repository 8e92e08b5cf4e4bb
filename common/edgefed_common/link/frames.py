"""What travels over an agent's WebSocket: one MessagePack frame a binary message."""

from typing import Annotated

import msgspec
from msgspec import Meta

VERSION = 1
VERSION_HEADER = "Edgefed-Link"

JOIN_PATH = "/join"
CHECK_PATH = "/check"
LINK_PATH = "/link"

LARGEST_REQUEST_BYTES = 256 * 2**20
LARGEST_REPLY_BYTES = 64 * 2**20
_OVERHEAD_BYTES = 256

ShortText = Annotated[str, Meta(max_length=200)]


class Description(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a device says of itself. It is shown to the operator and decides nothing."""

    version: ShortText = ""
    board: ShortText = ""
    engine: ShortText = ""


class Admission(msgspec.Struct, frozen=True):
    name: str
    credential: str


class Ask(msgspec.Struct, frozen=True, tag="ask"):
    id: int
    message_type: str
    body: bytes


class Cancel(msgspec.Struct, frozen=True, tag="cancel"):
    """Nobody waits for this answer any more."""

    id: int


class Dismiss(msgspec.Struct, frozen=True, tag="dismiss"):
    """The agent is not to connect again."""

    reason: str


class Hello(msgspec.Struct, frozen=True, tag="hello"):
    description: Description


class Success(msgspec.Struct, frozen=True, tag="answer"):
    id: int
    body: bytes


class Failure(msgspec.Struct, frozen=True, tag="failure"):
    id: int
    code: Annotated[int, Meta(ge=0, lt=2**31)]
    reason: str


ToAgent = Ask | Cancel | Dismiss
ToServer = Hello | Success | Failure


def fits(body: bytes, limit_bytes: int) -> bool:
    return len(body) + _OVERHEAD_BYTES < limit_bytes
