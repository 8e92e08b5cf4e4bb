"""Writing files so that a crash or a full disk leaves the old content whole."""

import glob
import os
import secrets
from pathlib import Path
from typing import BinaryIO

import platformdirs

from edgefed_common.errors import InputError


def write_atomically(
    path: Path, content: bytes, *, private: bool = False, mode: int | None = None
) -> None:
    """Replace `path` in one step. A private file is readable by its owner alone.

    A `mode` holds whatever the umask is.
    """
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        if not (private and _write_unseen(partial, content)):
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with os.fdopen(os.open(partial, flags, 0o600 if private else 0o666), "wb") as file:
                _write_through(file, content)
        if mode is not None:
            partial.chmod(mode)
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(path.parent)


def remove_partials(path: Path) -> None:
    """Remove what killed writers of `path` have left. Nobody may be writing it."""
    for partial in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        partial.unlink()


def _write_unseen(path: Path, content: bytes) -> bool:
    """Write a file that has no name until it is whole, so that a kill leaves no secret about.

    False where the file system cannot, as FAT and NFS cannot.
    """
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o600)
    except (OSError, AttributeError):
        return False
    with os.fdopen(descriptor, "wb") as file:
        _write_through(file, content)
        try:
            # Only with a descriptor, which an absolute path ignores, does Python follow the link.
            os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
        except OSError:
            return False
    return True


def _write_through(file: BinaryIO, content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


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
