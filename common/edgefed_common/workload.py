"""A workload: all that `edgefed-agent bench` needs to time a model."""

import struct
import zlib
from pathlib import Path

import msgspec

from edgefed_common.errors import InputError

_MAGIC = b"EFWORK"
_VERSION = 1
_MOST_BYTES = 512 << 20
_HEADER = struct.Struct("<6sH")


class Workload(msgspec.Struct, frozen=True):
    model: str
    plan: bytes
    phases: dict[str, bytes]
    """The training step, cut after each phase."""
    keras: bytes
    weights: bytes
    """Little-endian float32."""

    def to_bytes(self) -> bytes:
        return _HEADER.pack(_MAGIC, _VERSION) + zlib.compress(msgspec.msgpack.encode(self), 9)

    @classmethod
    def read(cls, path: Path) -> "Workload":
        with path.open("rb") as file:
            header = file.read(_HEADER.size)
            if len(header) < _HEADER.size or not header.startswith(_MAGIC):
                raise InputError(f"{path} is not a workload; `edgefed server compare` writes them")
            if _HEADER.unpack(header)[1] > _VERSION:
                raise InputError(f"a newer edgefed wrote {path}; upgrade this device")
            content = file.read()
        try:
            inflater = zlib.decompressobj()
            body = inflater.decompress(content, _MOST_BYTES)
            if inflater.eof:
                return msgspec.msgpack.decode(body, type=cls)
        except (zlib.error, msgspec.DecodeError):
            pass
        raise InputError(f"{path} is damaged or cut short; copy it again")
