"""Exactly which bytes of a file a reading takes."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgefed_common.data.limits import MAX_EXPANSION, expansion_limit_bytes
from edgefed_common.data.remarks import QuotingError, private
from edgefed_common.errors import EdgefedError, InputError

BLOCK_BYTES = 1 << 18
_HEAD_BYTES = 1 << 14


class ChangedError(EdgefedError):
    """A file was rotated or cut while it was being read."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} changed while it was being read; try again")


@dataclass(frozen=True)
class DataFile:
    """The first bytes of a file, after gunzipping. More may be appended at any time."""

    path: Path
    inode: int
    size_bytes: int
    sha256: str
    head: bytes
    growing: bool
    """Whether it is a device's log, which may be torn or half written."""
    label: str | None = None
    """The class of all its rows, where its name or its folder gives one."""

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        with _content(self.path) as (content, _):
            if self.path.stat().st_ino != self.inode:
                raise ChangedError(self.path)
            yield io.BufferedReader(_Bounded(content, self), BLOCK_BYTES)


class _Bounded(io.RawIOBase):
    def __init__(self, content: io.BufferedIOBase, file: DataFile) -> None:
        self._content = content
        self._path = file.path
        self._left_bytes = file.size_bytes

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._content.readinto(memoryview(buffer)[: self._left_bytes])
        if self._left_bytes and not count:
            raise ChangedError(self._path)
        self._left_bytes -= count
        return count


def take_file(path: Path, most_bytes: int = 1 << 62, growing: bool = False) -> DataFile:
    """Take the file as it is now, or its first bytes."""
    digest = hashlib.sha256()
    size_bytes, head = 0, b""
    with _content(path) as (content, raw):
        inode = path.stat().st_ino
        while block := content.read(min(BLOCK_BYTES, most_bytes - size_bytes)):
            size_bytes += len(block)
            check_expansion(path, size_bytes, raw.tell())
            digest.update(block)
            head = head or block[:_HEAD_BYTES]
    return DataFile(path, inode, size_bytes, digest.hexdigest(), head, growing)


def check_expansion(path: Path, expanded_bytes: int, compressed_bytes: int) -> None:
    if expanded_bytes > expansion_limit_bytes(compressed_bytes):
        raise InputError(
            f"{path.name} expands past the limit of {MAX_EXPANSION} times its compressed size; "
            "if it is real data, save it uncompressed"
        )


@contextmanager
def _content(path: Path) -> Iterator[tuple[io.BufferedIOBase, io.BufferedReader]]:
    with ExitStack() as stack:
        try:
            raw = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        zipped = raw.peek(2).startswith(b"\x1f\x8b")
        try:
            yield (stack.enter_context(gzip.GzipFile(fileobj=raw)) if zipped else raw), raw
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            cause = private(f": {error}")
            raise QuotingError(f"{path.name} is a damaged gzip file" + cause) from None


@contextmanager
def decoding(path: Path, kind: str) -> Iterator[None]:
    """Libraries raise errors of every type on a damaged file."""
    try:
        yield
    except EdgefedError:
        raise
    except Exception as error:
        raise QuotingError(
            f"{path.name} is a damaged {kind} file" + private(f": {error}")
        ) from None
