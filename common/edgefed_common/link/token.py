"""The join token: where the server is, how to recognise it, and a secret that works once."""

import base64
import re
import zlib

import msgspec

from edgefed_common.errors import InputError

_VERSION = 1
_CHECK_BYTES = 4


class Token(msgspec.Struct, frozen=True, array_like=True):
    host: str
    port: int
    fingerprint: bytes
    """The SHA-256 of the server's certificate."""
    secret: bytes

    def __repr__(self) -> str:
        return f"Token({self.host}, {self.port})"

    def text(self) -> str:
        content = msgspec.msgpack.encode(self)
        letters = base64.b32encode(content + _check(content)).decode().rstrip("=").lower()
        return f"edgefed{_VERSION}_{letters}"


def parse_token(text: str) -> Token:
    """The checksum tells a bad copy from a wrong server. Messages never repeat the token."""
    match = re.fullmatch(r"edgefed([0-9]{1,3})_(.*)", "".join(text.split()).lower())
    if not match:
        raise InputError("that is not a join token; get one with `edgefed server invite DEVICE`")
    if int(match[1]) > _VERSION:
        raise InputError("the token was made by a newer edgefed; upgrade this device")
    try:
        raw = base64.b32decode(match[2].upper() + "=" * (-len(match[2]) % 8))
        content, check = raw[:-_CHECK_BYTES], raw[-_CHECK_BYTES:]
        token = msgspec.msgpack.decode(content, type=Token)
        if check == _check(content) and token.text() == match[0] and len(token.fingerprint) == 32:
            return token
    except (ValueError, msgspec.DecodeError):
        pass
    raise InputError("the token is cut short or altered; copy it again, whole")


def _check(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECK_BYTES, "big")
