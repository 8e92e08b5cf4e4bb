"""The JSON files that carry a format number, and refusing those of a later release."""

import re
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec

from edgefed_common.errors import InputError

Stored = TypeVar("Stored")

_SEAL = re.compile(r',\n  "crc32": "(.{8})"\n}\n\Z')


class DamagedError(InputError):
    """A file is not what its format says. Whoever knows the fix adds it."""


class _Format(msgspec.Struct):
    format: int


def to_json(record: object) -> bytes:
    """Indented, for a file that a person may open."""
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def to_sealed_json(record: object) -> bytes:
    """With a last field, `crc32`, of all the bytes before it, which `read_json` checks."""
    content = to_json(record).removesuffix(b"\n}\n")
    return content + b',\n  "crc32": "%08x"\n}\n' % zlib.crc32(content)


def read_json(path: Path, stored_type: type[Stored], newest_format: int) -> Stored:
    """The format is read first, since a later release's file need not fit the type."""
    try:
        content = path.read_text(encoding="utf-8-sig")
        check_format(path, msgspec.json.decode(content, type=_Format).format, newest_format)
        seal = _SEAL.search(content)
        if seal and seal[1] != f"{zlib.crc32(content[: seal.start()].encode()):08x}":
            raise DamagedError(f"{path} is damaged (its checksum is wrong)")
        return msgspec.json.decode(content, type=stored_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedError(f"{path} is damaged ({error})") from None


def check_format(path: Path | str, found: int, newest: int) -> None:
    if found > newest:
        raise InputError(f"{path} was written by a newer edgefed; upgrade to open it")
