"""Backing up a state folder, and restoring it. docs/protocol.md describes the file.

A restore is unpacked beside the state first. Whoever holds the folder's lock then moves it into
place, in steps that can be repeated, so a crash never leaves half of each.
"""

import io
import logging
import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.files import sync_folder, write_atomically
from edgefed_server import state as names
from edgefed_server.privacy.ledger import Ledger
from edgefed_server.registry.registry import Registry
from edgefed_server.state import ServerState

log = logging.getLogger(__name__)

FORMAT = 1

_MANIFEST = "backup.json"
_PENDING = names.PENDING_RESTORE
_SIGNING = (names.SIGNING_KEY, names.SPARE_KEY, names.SPARE_PUBLIC_KEY)
_DATABASES = (names.STORE, names.LEDGER)
_PLAIN = (*_SIGNING, names.TLS, names.ADMIN_SECRET, names.CONFIG)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError)


class Manifest(msgspec.Struct, frozen=True):
    format: int
    made: datetime | None = None
    files: tuple[str, ...] = ()
    """ZIP checks each member's content, but would not notice that one is missing."""


def write_backup(state: ServerState, path: Path) -> None:
    if not path.absolute().parent.is_dir():
        raise InputError(f"there is no folder {path.parent} to write the backup to")
    if path.exists() and not _is_backup(path):
        raise InputError(f"{path} exists and is not an edgefed backup; choose another file name")
    _check_whole(state)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for name in _PLAIN:
            with suppress(FileNotFoundError):  # The spare key may be kept elsewhere.
                archive.write(state.path / name, name)
        with Registry(state.models_folder, state.signing_key).snapshot() as files:
            for file in files:
                archive.write(file, file.relative_to(state.path))
        # After the models, so that the ledger covers every one of them.
        for name in _DATABASES:
            if (state.path / name).exists():
                archive.writestr(name, _copy_database(state.path / name))
        manifest = Manifest(FORMAT, datetime.now(UTC), tuple(archive.namelist()))
        archive.writestr(_MANIFEST, msgspec.json.encode(manifest))
    write_atomically(path, content.getvalue(), private=True)


def unpack(path: Path, folder: Path) -> Manifest:
    """Check a backup, and leave it in the state folder for `finish_restore`."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if not _is_backup(path):
        raise InputError(f"{path} is not an edgefed backup, or is cut short")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    with tempfile.TemporaryDirectory(".partial", f".{_PENDING}.", folder) as scratch:
        unpacked = Path(scratch) / _PENDING
        try:
            manifest = _extract(path, unpacked)
            state = ServerState.open(unpacked)
            _check_whole(state)
        except _ZIP_ERRORS as error:
            raise InputError(f"{path} is damaged ({error}); use another backup") from None
        except EdgefedError as error:
            cause = str(error).replace(f"{unpacked}/", "").removesuffix("; restore a backup")
            raise InputError(f"{path} cannot be restored: {cause}") from None
        with state.store.writing() as database:
            # A token that was spent since must not work again, and no run is under way.
            database.execute("DELETE FROM invitations")
            database.execute("DELETE FROM runs WHERE json_extract(entry, '$.run.ended') IS NULL")
        Ledger(state.ledger_path).close()
        Registry(state.models_folder, state.signing_key).after_restore()
        shutil.rmtree(folder / _PENDING, ignore_errors=True)
        unpacked.rename(folder / _PENDING)
    sync_folder(folder)
    return manifest


def is_pending(folder: Path) -> bool:
    return (folder / _PENDING).is_dir()


def finish_restore(folder: Path) -> None:
    """Move an unpacked backup into place, if there is one. The caller holds the folder's lock."""
    pending = folder / _PENDING
    if not pending.is_dir():
        return
    if (pending / names.STORE).exists():  # Nothing has been moved yet.
        _carry_over(folder, pending)
    aside = folder / f"replaced-{datetime.now(UTC):%Y-%m-%dT%H%M%S.%fZ}"
    for name in (*_DATABASES, names.MODELS, *_PLAIN):
        if (pending / name).exists():
            for old in (folder / f"{name}-journal", folder / name):
                if old.exists():
                    aside.mkdir(exist_ok=True)
                    old.rename(aside / old.name)
            (pending / name).rename(folder / name)
    sync_folder(folder)
    shutil.rmtree(pending)


def _carry_over(folder: Path, pending: Path) -> None:
    """Keep what going back in time must not undo: charges, revocations, a change of key."""
    restored = ServerState.open(pending)
    present = ServerState(folder, restored.config)
    if present.ledger_path.exists():
        with _unless_damaged("privacy charges"), closing(Ledger(restored.ledger_path)) as ledger:
            ledger.absorb(present.ledger_path)
    if (
        not present.tls_path.exists()
        or present.tls_path.read_bytes() != restored.tls_path.read_bytes()
    ):
        return
    with _unless_damaged("signing keys"):
        present.public_keys()
        for name in _SIGNING:
            (pending / name).unlink(missing_ok=True)
    with _unless_damaged("devices and revocations"), present.store.reading() as database:
        devices = database.execute("SELECT * FROM devices").fetchall()
        with restored.store.writing() as merged:
            for device in devices:
                merged.execute(
                    f"REPLACE INTO devices VALUES ({','.join('?' * len(device))})", device
                )


@contextmanager
def _unless_damaged(what: str) -> Iterator[None]:
    try:
        yield
    except (EdgefedError, sqlite3.Error):
        log.warning("note: the present %s cannot be carried over, so the backup's are used", what)


def _is_backup(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return _MANIFEST in archive.namelist()
    except (*_ZIP_ERRORS, IsADirectoryError):
        return False


def _extract(path: Path, target: Path) -> Manifest:
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as archive:
        if (
            sum(member.file_size for member in archive.infolist())
            > shutil.disk_usage(target.parent).free
        ):
            raise InputError("it unpacks to more than the disk has room for")
        manifest = msgspec.json.decode(archive.read(_MANIFEST), type=Manifest)
        if manifest.format > FORMAT:
            raise InputError("it was made by a newer edgefed; upgrade to restore it")
        for name in manifest.files:
            parts = Path(name).parts
            in_models = parts[:1] == (names.MODELS,) and ".." not in parts and name[-1] != "/"
            if in_models or name in (*_PLAIN, *_DATABASES):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                write_atomically(target / name, archive.read(name), private=True)
    for name in (names.CONFIG, names.STORE):
        if not (target / name).exists():
            raise InputError(f"it has no {name}")
    return manifest


def _check_whole(state: ServerState) -> None:
    """A backup of a damaged folder would replace last night's good one."""
    state.fingerprint(), state.admin_secret(), state.public_keys()
    with state.store.reading() as database:
        if database.execute("PRAGMA quick_check").fetchone()[0] != "ok":
            raise EdgefedError(f"{state.store.path} is damaged; restore a backup")


def _copy_database(path: Path) -> bytes:
    try:
        with (
            closing(sqlite3.connect(path, 30)) as live,
            closing(sqlite3.connect(":memory:")) as copy,
        ):
            live.backup(copy)
            return copy.serialize()
    except sqlite3.Error as error:
        raise EdgefedError(f"cannot copy {path}: {error}") from None
