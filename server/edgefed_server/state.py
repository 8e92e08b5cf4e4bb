"""The server's state folder. docs/formats.md lists its files."""

import fcntl
import os
import re
import secrets
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, TypeVar

import platformdirs

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.files import remove_partials, sync_folder, write_atomically
from edgefed_server import keys
from edgefed_server.config import ServerConfig, read_config
from edgefed_server.damage import DamagedStateError
from edgefed_server.privacy.ledger import Ledger
from edgefed_server.store import Store

CONFIG = "server.toml"
STORE = "server.sqlite"
LEDGER = "ledger.sqlite"
MODELS = "models"
TLS = "tls.pem"
ADMIN_SECRET = "admin-secret"
SIGNING_KEY = "signing-key.pem"
SPARE_KEY = "spare-key.pem"
SPARE_PUBLIC_KEY = "spare-key.pub"
UNISSUED_SPARE = "unissued-spare.pub"
SIGNING_FILES = (SIGNING_KEY, SPARE_KEY, SPARE_PUBLIC_KEY, UNISSUED_SPARE)
KEY_CHANGE = "key-change.pem"
PENDING_RESTORE = "restore"
_HAS_A_LEDGER = 1
_LOCK = "lock"
_LOCK_WAIT_S = 1.0

Loaded = TypeVar("Loaded")


def state_folder(given: Path | None) -> Path:
    return (given or platformdirs.user_data_path("edgefed") / "server").absolute()


@dataclass(frozen=True)
class ServerState:
    path: Path
    config: ServerConfig

    @classmethod
    def create(cls, path: Path | None, config: ServerConfig) -> "ServerState":
        state = cls(state_folder(path), config)
        if (state.path / CONFIG).exists():
            raise InputError(
                f"{state.path} already holds a server, whose keys its devices trust; "
                f"edit {CONFIG} there to change its addresses, or choose another --state-dir"
            )
        state.path.mkdir(parents=True, exist_ok=True)
        state.path.chmod(0o700)
        if not holds_a_server(state.path):
            state._write(TLS, keys.new_tls_identity())
            state._write(ADMIN_SECRET, secrets.token_urlsafe(32).encode() + b"\n")
            state._write_keys(keys.new_key(), keys.new_key())
            Ledger(state.ledger_path).close()
            Store.create(state.path / STORE)
            state.ledger().close()
        state._write(CONFIG, config.to_toml())  # Last: it marks the folder as complete.
        return state

    @classmethod
    def open(cls, path: Path | None) -> "ServerState":
        folder = state_folder(path)
        if (folder / CONFIG).exists():
            return cls(folder, read_config(folder / CONFIG))
        if holds_a_server(folder):
            again = "run `edgefed server init` with the same settings, which keeps everything else"
            raise DamagedStateError(folder / CONFIG, again)
        raise InputError(
            f"there is no server in {folder}; run `edgefed server init`, or give --state-dir"
        )

    @cached_property
    def store(self) -> Store:
        return Store(self.path / STORE)

    def ledger(self) -> Ledger:
        """Close it after use. 0.1.0 made the file only for its first run, so it may be to come."""
        if not self.ledger_path.exists() and self._has_had_a_ledger():
            raise DamagedStateError(self.ledger_path)
        ledger = Ledger(self.ledger_path)
        with suppress(EdgefedError), self.store.reading() as database:
            if not database.execute("PRAGMA application_id").fetchone()[0]:
                database.execute(f"PRAGMA application_id = {_HAS_A_LEDGER}")
        return ledger

    def _has_had_a_ledger(self) -> bool:
        query = """SELECT 1 FROM pragma_application_id WHERE application_id
            UNION SELECT 1 FROM runs WHERE json_extract(entry, '$.run.started')"""
        with self.store.reading() as database:
            return database.execute(query).fetchone() is not None

    def for_this_folder(self, text: str) -> str:
        """Have the commands that a text quotes work on this folder, if it is not the default."""
        flag = (
            "" if self.path == state_folder(None) else f" --state-dir {shlex.quote(str(self.path))}"
        )
        return re.sub(
            r"`(edgefed (?:server|esp32) [^`]+)`", lambda found: f"`{found[1]}{flag}`", text
        )

    @property
    def ledger_path(self) -> Path:
        return self.path / LEDGER

    @property
    def models_folder(self) -> Path:
        """The registry's own. A backup holds all of it."""
        return self.path / MODELS

    @property
    def runs_folder(self) -> Path:
        return self.path / "runs"

    @property
    def evaluations_folder(self) -> Path:
        return self.path / "evaluations"

    @property
    def tls_path(self) -> Path:
        return self.path / TLS

    def fingerprint(self) -> bytes:
        return self._load(TLS, keys.fingerprint)

    def admin_secret(self) -> str:
        return self._load(ADMIN_SECRET, _secret, "write a new random line there and restart")

    def signing_key(self) -> keys.PrivateKey:
        """Read anew at each call, so that a change of key needs no restart."""
        change = self._key_change()
        return change[0] if change else self._load(SIGNING_KEY, keys.load_private)

    def public_keys(self) -> tuple[keys.PublicKey, keys.PublicKey]:
        """The live key and the spare."""
        if change := self._key_change():
            return change[0].public_key(), change[1].public_key()
        return self.signing_key().public_key(), self._load(SPARE_PUBLIC_KEY, keys.load_public)

    def spare_key(self) -> keys.PrivateKey | None:
        """None while it is kept off this machine."""
        if not (self.path / SPARE_KEY).exists():
            return None
        return self._load(SPARE_KEY, keys.load_private, "put a good copy there")

    def change_signing_key(self, *, again: bool = False) -> bool:
        """Sign with the spare from now on, and make a new spare. Returns whether it did.

        One write makes the change. Unless `again` is set, it is not made while the last change's
        spare has been given to no board, so it is safe to repeat after any failure.
        """
        with changing(self.path):
            if self.finish_key_change():
                return True
            live, spare_public = self.public_keys()
            if self._spare_is_unissued(spare_public) and not again:
                return False
            # 0.1.0 could stop with the spare already live, and its private half overwritten.
            spare = self.signing_key() if live == spare_public else self.spare_key()
            if spare is None:
                raise InputError(f"put {SPARE_KEY} back into {self.path} to change to it")
            if spare.public_key() != spare_public:
                raise InputError(f"{self.path / SPARE_KEY} is not the spare key that devices hold")
            self._write(KEY_CHANGE, keys.private_pem(spare) + keys.private_pem(keys.new_key()))
            return self.finish_key_change()

    def finish_key_change(self) -> bool:
        """Bring the key files up to a change, if there is one. The caller is `changing`."""
        for name in (KEY_CHANGE, *SIGNING_FILES):
            remove_partials(self.path / name)
        change = self._key_change()
        if change:
            self._write_keys(*change)
            self._write(UNISSUED_SPARE, keys.public_pem(change[1].public_key()))
            (self.path / KEY_CHANGE).unlink()
            sync_folder(self.path)
        return change is not None

    def note_spare_issued(self) -> None:
        """Boards are being given the present keys."""
        with changing(self.path):
            self.finish_key_change()
            (self.path / UNISSUED_SPARE).unlink(missing_ok=True)

    def _spare_is_unissued(self, spare: keys.PublicKey) -> bool:
        if not (self.path / UNISSUED_SPARE).exists():
            return False
        return spare == self._load(UNISSUED_SPARE, keys.load_public, "delete it")

    def _key_change(self) -> tuple[keys.PrivateKey, keys.PrivateKey] | None:
        try:
            content = (self.path / KEY_CHANGE).read_bytes()
            second = content.rindex(b"-----BEGIN")
            return keys.load_private(content[:second]), keys.load_private(content[second:])
        except FileNotFoundError:
            return None
        except keys.UNREADABLE:
            raise DamagedStateError(self.path / KEY_CHANGE) from None

    def _write_keys(self, live: keys.PrivateKey, spare: keys.PrivateKey) -> None:
        self._write(SIGNING_KEY, keys.private_pem(live))
        self._write(SPARE_KEY, keys.private_pem(spare))
        self._write(SPARE_PUBLIC_KEY, keys.public_pem(spare.public_key()))

    def _write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content, private=True)

    def _load(
        self, name: str, parse: Callable[[bytes], Loaded], otherwise: str | None = None
    ) -> Loaded:
        try:
            return parse((self.path / name).read_bytes())
        except (FileNotFoundError, *keys.UNREADABLE):
            raise DamagedStateError(self.path / name, otherwise) from None


def holds_a_server(folder: Path) -> bool:
    """Whether it has what `init` must not replace, whatever has become of server.toml."""
    return (folder / STORE).exists() or (folder / MODELS).exists()


def restore_is_pending(folder: Path) -> bool:
    return (folder / PENDING_RESTORE).is_dir()


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    """Backups, restores and changes of key take turns, so each may clear up after a killed one."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def sole_use(folder: Path) -> Iterator[Callable[[], bool]]:
    """Keep a second daemon out of a state folder. A crash frees it.

    Gives a test of whether the lock still guards that path, as it does not once that is deleted.
    """
    with (folder / _LOCK).open("w") as file:
        deadline = time.monotonic() + _LOCK_WAIT_S  # `in_use` holds it for an instant.
        while not _try_lock(file, fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise EdgefedError(f"a server is already running on {folder}; end it first")
            time.sleep(0.02)

        def holds() -> bool:
            try:
                return os.path.samestat(os.fstat(file.fileno()), (folder / _LOCK).stat())
            except OSError:
                return False

        yield holds


def in_use(folder: Path) -> bool:
    try:
        with (folder / _LOCK).open() as file:
            return not _try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _secret(content: bytes) -> str:
    secret = content.decode("ascii").strip()
    if not (secret and secret.isprintable()):
        raise ValueError("not a line of text")
    return secret
