"""Backing up a state folder, and restoring it. docs/formats.md describes the file.

A restore is unpacked beside the state first. Whoever holds the folder's lock then moves it into
place, in steps that can be repeated, so a crash never leaves half of each.
"""

import io
import logging
import shutil
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.files import remove_partials, sync_folder, write_atomically
from edgefed_server import state as names
from edgefed_server import store
from edgefed_server.config import read_config
from edgefed_server.daemon.health import Health
from edgefed_server.damage import DamagedStateError
from edgefed_server.state import ServerState, changing

log = logging.getLogger(__name__)

FORMAT = 1

_MANIFEST = "backup.json"
_PENDING = names.PENDING_RESTORE
_UNPACKING = f".{_PENDING}.partial"
_CARRIED_OVER = "carried-over"
_DATABASES = (names.STORE, names.LEDGER)
_PLAIN = (*names.SIGNING_FILES, names.TLS, names.ADMIN_SECRET, names.CONFIG)
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError)


class Manifest(msgspec.Struct, frozen=True):
    format: int
    made: datetime | None = None
    files: tuple[str, ...] = ()
    """ZIP checks each member's content, but would not notice that one is missing."""


def write_backup(state: ServerState, path: Path) -> None:
    """Every file is checked first: a backup of damage would replace last night's good one."""
    if not path.absolute().parent.is_dir():
        raise InputError(f"there is no folder {path.parent} to write the backup to")
    if path.exists() and not _is_backup(path):
        raise InputError(f"{path} exists and is not an edgefed backup; choose another file name")
    with changing(state.path):
        _clear_up(state.path)
        remove_partials(path)
        health = Health(state)
        if damage := health.damage():
            raise EdgefedError("\n".join([*damage, f"No backup was written to {path}"]))
        state.finish_key_change()
        content = io.BytesIO()
        with zipfile.ZipFile(
            content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
        ) as archive:
            for name in _PLAIN:
                with suppress(FileNotFoundError):  # The spare key may be kept elsewhere.
                    archive.write(state.path / name, name)
            with health.registry.snapshot() as files:
                for file in files:
                    archive.write(file, file.relative_to(state.path))
            # After the models, so that the ledger covers every one of them.
            for name in _DATABASES:
                archive.writestr(name, _copy_database(state.path / name))
            manifest = Manifest(FORMAT, datetime.now(UTC), tuple(archive.namelist()))
            archive.writestr(_MANIFEST, msgspec.json.encode(manifest))
        _keep_if_of_another_server(path, state)
        write_atomically(path, content.getvalue(), private=True)


def _keep_if_of_another_server(path: Path, state: ServerState) -> None:
    """After a lost disk and a new `init`, the nightly backup would replace the only good one."""
    with suppress(FileNotFoundError, *_ZIP_ERRORS), zipfile.ZipFile(path) as archive:
        if archive.read(names.TLS) != state.tls_path.read_bytes():
            kept = path.rename(path.with_stem(f"{path.stem}-replaced-{_timestamp()}"))
            log.warning("note: %s was the backup of another server, and is now %s", path, kept)


def unpack(path: Path, folder: Path) -> Manifest:
    """Check a backup, and leave it in the state folder for `finish_restore`."""
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    if not _is_backup(path):
        raise InputError(f"{path} is not an edgefed backup, or is cut short")
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)
    with changing(folder):
        _clear_up(folder)
        unpacked = folder / _UNPACKING / _PENDING
        unpacked.mkdir(parents=True)
        try:
            manifest = _unpack_checked(path, unpacked, names.holds_a_server(folder))
            if is_half_moved(folder):
                raise EdgefedError("another restore is being put in place; try again")
            with suppress(FileNotFoundError):
                (folder / _PENDING).rename(folder / _UNPACKING / "superseded")
            unpacked.rename(folder / _PENDING)
        finally:
            _clear_up(folder)
    sync_folder(folder)
    return manifest


def _unpack_checked(path: Path, unpacked: Path, replaces_a_server: bool) -> Manifest:
    def of_the_backup(finding: object) -> str:
        return str(finding).replace(f"{unpacked}/", "").partition("; restore a backup")[0]

    try:
        manifest = _extract(path, unpacked)
        state = ServerState.open(unpacked)
    except _ZIP_ERRORS as error:
        raise InputError(f"{path} is damaged ({error}); use another backup") from None
    except EdgefedError as error:
        raise InputError(f"{path} cannot be restored: {of_the_backup(error)}") from None
    # 0.1.0 backed up damaged models and ledgers. Where nothing else is left, the rest is wanted.
    health = Health(state)
    if refusals := health.damage() if replaces_a_server else health.vital_damage():
        raise InputError(f"{path} cannot be restored: {of_the_backup(refusals[0])}")
    for finding in health.damage():
        log.warning("note: in the backup, %s", of_the_backup(finding))
    with state.store.writing() as database:
        # A token that was spent since must not work again, and no run is under way.
        database.execute("DELETE FROM invitations")
        database.execute("DELETE FROM runs WHERE json_extract(entry, '$.run.ended') IS NULL")
    health.registry.after_restore()
    return manifest


def is_half_moved(folder: Path) -> bool:
    """Whether a pending restore now holds the only copy of what was carried over."""
    pending = folder / _PENDING
    untouched = (pending / names.STORE).exists() and not (pending / _CARRIED_OVER).exists()
    return pending.is_dir() and not untouched


def finish_restore(folder: Path) -> None:
    """Move an unpacked backup into place, if there is one. The caller holds the folder's lock."""
    pending = folder / _PENDING
    with changing(folder):
        _clear_up(folder)
        if not pending.is_dir():
            return
        if not is_half_moved(folder):
            _carry_over(folder, pending)
            write_atomically(pending / _CARRIED_OVER, b"")
        (folder / names.KEY_CHANGE).unlink(missing_ok=True)
        aside = folder / f"replaced-{_timestamp()}"
        for name in (*_DATABASES, names.MODELS, *_PLAIN):
            if (pending / name).exists():
                for old in (folder / f"{name}-journal", folder / name):
                    if old.exists():
                        aside.mkdir(exist_ok=True)
                        old.rename(aside / old.name)
                (pending / name).rename(folder / name)
        sync_folder(folder)
        shutil.rmtree(pending)


def _clear_up(folder: Path) -> None:
    """What a killed restore had unpacked holds private keys."""
    for scratch in folder.glob(f".{_PENDING}*.partial"):
        shutil.rmtree(scratch)


def _carry_over(folder: Path, pending: Path) -> None:
    """Keep what going back in time must not undo: charges, revocations, and changed secrets."""
    restored = ServerState.open(pending)
    present = ServerState(folder, restored.config)
    if present.ledger_path.exists():
        with _unless_damaged("privacy charges"), closing(restored.ledger()) as ledger:
            ledger.absorb(present.ledger_path)
    if not _is_the_same_server(present, restored):
        return
    with _unless_damaged("signing keys"):
        present.finish_key_change()
        _keep_keys(present, restored)
    with _unless_damaged("admin secret"):
        # A secret that is only the start of the backup's has been cut short, not replaced.
        if not restored.admin_secret().startswith(secret := present.admin_secret()):
            write_atomically(pending / names.ADMIN_SECRET, f"{secret}\n".encode(), private=True)
    with _unless_damaged("read token"):
        token = read_config(folder / names.CONFIG).read_token
        if token and token != restored.config.read_token:
            config = msgspec.structs.replace(restored.config, read_token=token)
            write_atomically(pending / names.CONFIG, config.to_toml(), private=True)
    with _unless_damaged("devices and revocations"):
        present.store.check()
        with present.store.reading() as database, restored.store.writing() as merged:
            for device in database.execute("SELECT * FROM devices"):
                merged.execute(
                    f"REPLACE INTO devices VALUES ({','.join('?' * len(device))})", device
                )


def _is_the_same_server(present: ServerState, restored: ServerState) -> bool:
    """Its certificate decides, unless that is the very file that is to be mended."""
    for identity in (ServerState.fingerprint, ServerState.admin_secret):
        with suppress(DamagedStateError):
            same = identity(present) == identity(restored)
            if same or identity is ServerState.fingerprint:
                return same
    with suppress(DamagedStateError):
        return present.public_keys()[0] in restored.public_keys()
    return False


def _keep_keys(present: ServerState, restored: ServerState) -> None:
    """The present ones stay, but a damaged spare is mended if the backup has that same one."""
    spare, leaving = present.public_keys()[1], set(names.SIGNING_FILES)
    try:
        present.spare_key()
    except DamagedStateError:
        if (backed_up := restored.spare_key()) and backed_up.public_key() == spare:
            leaving.remove(names.SPARE_KEY)
    for name in leaving:
        (restored.path / name).unlink(missing_ok=True)


@contextmanager
def _unless_damaged(what: str) -> Iterator[None]:
    """Only damage is passed over. A full disk must stop the restore, or it would lose these."""
    try:
        yield
    except (DamagedStateError, InputError):
        log.warning("note: the present %s cannot be read, so the backup is followed", what)


def _timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H%M%S.%fZ}"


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


def _copy_database(path: Path) -> bytes:
    with (
        store.explained(path),
        closing(store.connect(path)) as live,
        closing(sqlite3.connect(":memory:")) as copy,
    ):
        live.backup(copy)
        return copy.serialize()
