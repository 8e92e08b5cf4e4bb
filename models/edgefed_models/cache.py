"""Results kept by what they were made from. Any entry may be deleted or damaged at any time."""

import contextlib
import fcntl
import functools
import hashlib
import importlib.metadata
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

import edgefed_common
from edgefed_common.files import cache_folder, write_atomically

log = logging.getLogger(__name__)

_MAX_BYTES = 512 * 2**20
_DIGEST_BYTES = 32
_SHARED_SOURCES = ("keras_graph.py", "layout.py", "litert/flatbuffer.py", "plan.py", "toolchain.py")
_LIBRARIES = ("ai-edge-litert", "keras", "tensorflow", "tf-keras")


@functools.cache
def _toolchain_digest() -> bytes:
    """Changes whenever the code or a library that makes the entries does."""
    digest = hashlib.sha256()
    shared = [Path(edgefed_common.__file__).parent / name for name in _SHARED_SOURCES]
    for source in [*shared, *sorted(Path(__file__).parent.rglob("*.py"))]:
        digest.update(source.read_bytes())
    for library in _LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            digest.update(importlib.metadata.version(library).encode())
    return digest.digest()


def cached(recipe: Any, make: Callable[[], bytes]) -> bytes:
    """What `make` gives for this recipe. Of several processes that ask at once, one makes it."""
    name = hashlib.sha256(_toolchain_digest() + msgspec.msgpack.encode(recipe)).hexdigest()
    path = cache_folder() / "plans" / f"{name}.entry"
    if (content := _read(path)) is not None:
        return content
    with _locked(path.with_suffix(".lock")):
        if (content := _read(path)) is not None:
            return content
        content = make()
        try:
            write_atomically(path, hashlib.sha256(content).digest() + content)
            _trim(path.parent)
        except OSError as error:
            log.warning("cannot keep the plan in %s: %s", path.parent, error.strerror)
        return content


def _read(path: Path) -> bytes | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        path.touch()
    content = stored[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == stored[:_DIGEST_BYTES] else None


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock only saves work, so a folder that cannot hold it goes without."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context(path.open("w")), fcntl.LOCK_EX)
            stack.callback(path.unlink, missing_ok=True)
        yield


def _trim(folder: Path) -> None:
    """Delete the entries used longest ago, down to the limit."""
    entries = []
    for path in folder.glob("*.entry"):
        with contextlib.suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    kept_bytes = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        kept_bytes += status.st_size
        if kept_bytes > _MAX_BYTES:
            path.unlink(missing_ok=True)
