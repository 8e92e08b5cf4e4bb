"""Writing files so that a crash or a full disk leaves the old content whole."""

import os
import secrets
from pathlib import Path

import platformdirs

from edgefed_common.errors import InputError


def write_atomically(path: Path, content: bytes, *, private: bool = False) -> None:
    """Replace `path` in one step. A private file is readable by its owner alone."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    try:
        with os.fdopen(os.open(partial, flags, 0o600 if private else 0o666), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make the renames in a folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_writable(folder: Path) -> None:
    """Refuse, before any work is done, an --out folder that can be neither made nor written in."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file; give a folder for --out")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write in {nearest}; choose another --out")


def cache_folder() -> Path:
    """Where plans and downloads are kept. Anything in it can be deleted at any time."""
    return Path(os.environ.get("EDGEFED_CACHE") or platformdirs.user_cache_dir("edgefed"))


def may_download() -> bool:
    return os.environ.get("EDGEFED_OFFLINE", "") in ("", "0")
