"""Which files a path names, and exactly which of their bytes a reading takes."""

import glob
import gzip
import hashlib
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgefed_common.data.limits import MAX_EXPANSION, expansion_limit_bytes
from edgefed_common.data.names import natural_order
from edgefed_common.data.notes import Notes
from edgefed_common.data.remarks import QuotingError, private
from edgefed_common.errors import EdgefedError, InputError, suggestion
from edgefed_common.wording import quoted

BLOCK_BYTES = 1 << 18
_HEAD_BYTES = 1 << 14
_DATA_FILE = re.compile(r"\.(csv|tsv|log|arff|xlsx|parquet|npz)([.-][\d_-]+)?(\.gz)?$", re.I)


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
    accented: bytes
    """Some of the lines that are not ASCII, wherever they are: they show the encoding."""
    growing: bool
    """Whether it is a device's log, which may be torn or half written."""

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


def find_files(path: Path, notes: Notes) -> list[Path]:
    """A file, a folder's data files, or a pattern's matches, in the order of their names."""
    path = path.expanduser()
    if path.is_file():
        return [path]
    if path.is_dir():
        entries = sorted(file for file in path.iterdir() if not file.name.startswith((".", "~$")))
        files = [file for file in entries if _DATA_FILE.search(file.name) and file.is_file()]
        if not files:
            raise InputError(
                f"the folder {path} has no CSV, TSV, log, xlsx, ARFF, Parquet or npz file; "
                "name other files with a pattern, such as 'logs/**/*.txt'"
            )
        if others := sorted({entry.name for entry in entries} - {file.name for file in files}):
            notes.say(f"passed over what is no data file by its name: {quoted(others)}")
    elif path.exists():
        raise InputError(f"{path} is not a plain file; save its rows to one first")
    elif glob.escape(str(path)) == str(path):
        near = [file.name for file in path.parent.glob("*")]
        raise InputError(f"no file {path}{suggestion(path.name, near)}")
    else:
        matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        if not (files := [file for file in matches if file.is_file()]):
            raise InputError(f"no file matches {path}")
    return sorted(files, key=lambda file: natural_order(str(file)))


def take_file(path: Path, most_bytes: int = 1 << 62, growing: bool = False) -> DataFile:
    """Take the file as it is now, or its first bytes."""
    digest = hashlib.sha256()
    size_bytes, head, accented, unfinished = 0, b"", b"", b""
    with _content(path) as (content, raw):
        inode = path.stat().st_ino
        while block := content.read(min(BLOCK_BYTES, most_bytes - size_bytes)):
            size_bytes += len(block)
            check_expansion(path, size_bytes, raw.tell())
            digest.update(block)
            head = head or block[:_HEAD_BYTES]
            if len(accented) < _HEAD_BYTES and not (block.isascii() and unfinished.isascii()):
                *lines, unfinished = (unfinished[-BLOCK_BYTES:] + block).splitlines(keepends=True)
                accented += b"".join(x for x in lines if not x.isascii() and b"\0" not in x)
    if not accented and not unfinished.isascii() and b"\0" not in unfinished:
        accented = unfinished.rstrip(bytes(range(128, 256)))  # It may end in half a character.
    accented = b"".join(accented.splitlines(keepends=True)[:100])
    return DataFile(path, inode, size_bytes, digest.hexdigest(), head, accented, growing)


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
