"""The server's state folder. docs/protocol.md lists its files."""

import fcntl
import os
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, TypeVar

import platformdirs

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.files import write_atomically
from edgefed_server import keys
from edgefed_server.config import ServerConfig, read_config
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
PENDING_RESTORE = "restore"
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
        state._write(TLS, keys.new_tls_identity())
        state._write(ADMIN_SECRET, secrets.token_urlsafe(32).encode() + b"\n")
        state._write(SIGNING_KEY, keys.private_pem(keys.new_key()))
        state._make_spare_key()
        Store(state.path / STORE)
        state._write(CONFIG, config.to_toml())  # Last: it marks the folder as complete.
        return state

    @classmethod
    def open(cls, path: Path | None) -> "ServerState":
        folder = state_folder(path)
        if not (folder / CONFIG).exists():
            raise InputError(
                f"there is no server in {folder}; run `edgefed server init`, or give --state-dir"
            )
        return cls(folder, read_config(folder / CONFIG))

    @cached_property
    def store(self) -> Store:
        return Store(self.path / STORE)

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
    def tls_path(self) -> Path:
        return self.path / TLS

    def fingerprint(self) -> bytes:
        return self._load(TLS, keys.fingerprint)

    def admin_secret(self) -> str:
        return self._load(ADMIN_SECRET, _secret)

    def signing_key(self) -> keys.PrivateKey:
        """Read anew at each call, so that a change of key needs no restart."""
        return self._load(SIGNING_KEY, keys.load_private)

    def public_keys(self) -> tuple[keys.PublicKey, keys.PublicKey]:
        """The live key and the spare."""
        return self.signing_key().public_key(), self._load(SPARE_PUBLIC_KEY, keys.load_public)

    def change_signing_key(self) -> None:
        """Sign with the spare from now on, and make a new spare."""
        if not (self.path / SPARE_KEY).exists():
            raise InputError(f"put {SPARE_KEY} back into {self.path} to change to it")
        spare = self._load(SPARE_KEY, keys.load_private)
        if spare.public_key() != self.public_keys()[1]:
            raise InputError(f"{self.path / SPARE_KEY} is not the spare key that devices hold")
        self._write(SIGNING_KEY, keys.private_pem(spare))
        self._make_spare_key()

    def _make_spare_key(self) -> None:
        spare = keys.new_key()
        self._write(SPARE_KEY, keys.private_pem(spare))
        self._write(SPARE_PUBLIC_KEY, keys.public_pem(spare.public_key()))

    def _write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content, private=True)

    def _load(self, name: str, parse: Callable[[bytes], Loaded]) -> Loaded:
        try:
            return parse((self.path / name).read_bytes())
        except (FileNotFoundError, ValueError, TypeError):
            raise EdgefedError(
                f"{self.path / name} is missing or damaged; restore a backup"
            ) from None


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
    if not secret:
        raise ValueError("empty")
    return secret
