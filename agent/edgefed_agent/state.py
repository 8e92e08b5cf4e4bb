"""The agent's state folder. It holds the credential and the rows, so others read only `live/`."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from edgefed_agent.baselines import BaselineFile
from edgefed_agent.config import Config
from edgefed_agent.link import Membership
from edgefed_agent.published import PublishedModels
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.files import write_atomically
from edgefed_common.messages import digest
from edgefed_common.schema import NEWEST_FORMAT, Schema
from edgefed_common.stored import to_json
from edgefed_common.wording import listed

VERSION = 1


class _Versioned(msgspec.Struct, frozen=True, kw_only=True):
    version: int = VERSION


class Joined(_Versioned, frozen=True):
    membership: Membership
    config: Config


class KeptModel(_Versioned, frozen=True):
    """One file holds both, so that a power cut cannot leave a model with another's scaling."""

    tflite: bytes
    schema: Schema


Stored = TypeVar("Stored", bound=_Versioned)


@dataclass(frozen=True)
class AgentState:
    folder: Path

    @property
    def joined_file(self) -> Path:
        return self.folder / "agent.json"

    @property
    def model_file(self) -> Path:
        return self.folder / "model.json"

    @property
    def attachments(self) -> Path:
        return self.folder / "plans"

    @property
    def row_cache(self) -> Path:
        return self.folder / "rows"

    @property
    def trained(self) -> Path:
        return self.folder / "trained"

    @property
    def baseline(self) -> BaselineFile:
        """For the last training session's model."""
        return BaselineFile(self.folder / "model.baseline")

    @property
    def published(self) -> PublishedModels:
        return PublishedModels.of(self.folder)

    @property
    def unmasked_sums(self) -> Path:
        return self.folder / "sums.sqlite"

    def create(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(self.folder, os.W_OK):
            raise InputError(f"cannot write in {self.folder}; choose another --state-dir")
        if not any(self.folder.iterdir()):  # A folder with other uses keeps its mode.
            self.folder.chmod(0o700)

    def joined(self) -> Joined:
        if not self.joined_file.exists():
            raise InputError(
                f"this device has not joined a fleet (no {self.joined_file}); give the --state-dir "
                "that it joined with, or run `edgefed server invite NAME` on the server, then "
                "`edgefed-agent join TOKEN --data FILE` here"
            )
        return _read(self.joined_file, Joined, "invite this device again and join anew")

    def model(self) -> KeptModel:
        if not self.model_file.exists():
            self.joined()
            raise InputError(
                "this device has no model yet; it receives one at the end of each training "
                "session that it takes part in"
            )
        return _read(
            self.model_file, KeptModel, "the next training session replaces it", NEWEST_FORMAT
        )

    def save(self, joined: Joined) -> None:
        write_atomically(self.joined_file, to_json(joined), private=True)
        if self.published.folder.exists():
            self.published.keep_options(joined.config.data.options)

    def usual_name(self) -> str | None:
        """The live model that the last training session's result became, or else the only one."""
        if self.model_file.exists():
            last = digest(self.model().tflite)
            return next((one.name for one in self.published.whole() if last in one.family), None)
        if len(names := self.published.names()) > 1:
            raise InputError(f"this device has the models {listed(names)}; choose with --name")
        return next(iter(names), None)

    def open_to_applications(self) -> None:
        """Let other accounts pass through to the live models, if that shows them nothing else."""
        self.published.keep_options(self.joined().config.data.options)
        others = (path for path in self.folder.iterdir() if path != self.published.folder)
        mode = self.folder.stat().st_mode
        if ~mode & 0o011 and not any(path.lstat().st_mode & 0o077 for path in others):
            self.folder.chmod(mode | 0o011)

    def keep_model(self, tflite: bytes, schema: Schema) -> None:
        content = msgspec.json.encode(KeptModel(tflite, schema, version=schema.file_format))
        write_atomically(self.model_file, content, private=True)

    @contextmanager
    def sole_agent(self) -> Iterator[None]:
        """Two agents with one credential would take each other's place for ever."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise EdgefedError(
                    f"an agent is already running from {self.folder}; stop it first"
                ) from None
            for folder in (self.folder, self.published.folder):
                for partial in folder.glob(".*.partial"):
                    partial.unlink(missing_ok=True)
            yield
        finally:
            os.close(descriptor)


class NewerStateError(EdgefedError):
    """A later edgefed wrote the file, so this one must neither read nor replace it."""


def _read(path: Path, kind: type[Stored], fix: str, newest: int = VERSION) -> Stored:
    try:
        content = path.read_text(encoding="utf-8-sig")
        version = msgspec.json.decode(content, type=_Versioned).version
        if version > newest:
            raise NewerStateError(
                f"{path} has format {version}, and this edgefed reads up to {newest}; upgrade it"
            )
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise EdgefedError(f"{path} is damaged ({error}); {fix}") from None
