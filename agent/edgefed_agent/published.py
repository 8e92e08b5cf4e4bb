"""The live version of each published model: the part of the agent's state that any account reads.

Applications import this, so it loads nothing of the link.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from edgefed_agent.baselines import BaselineFile
from edgefed_common.data import DataOptions
from edgefed_common.errors import EdgefedError, InputError, suggestion
from edgefed_common.files import write_atomically
from edgefed_common.messages import MODEL_NAME, Published
from edgefed_common.schema import NEWEST_FORMAT
from edgefed_common.stored import DamagedError, read_json, to_json, to_sealed_json
from edgefed_common.wording import listed

_READING_FORMAT = 1


class _Stored(msgspec.Struct, frozen=True):
    format: int
    published: Published


class _Reading(msgspec.Struct, frozen=True):
    format: int
    options: DataOptions


@dataclass(frozen=True)
class PublishedModels:
    folder: Path

    @classmethod
    def of(cls, state_folder: Path) -> "PublishedModels":
        return cls(state_folder / "live")

    def names(self) -> list[str]:
        with suppress(OSError):
            stems = (path.stem for path in self.folder.glob("*.json"))
            return sorted(stem for stem in stems if re.match(MODEL_NAME, stem))
        return []

    def path(self, name: str) -> Path:
        if not re.match(MODEL_NAME, name):
            raise self._absent(name)
        return self.folder / f"{name}.json"

    def read(self, name: str) -> Published:
        try:
            return read_json(self.path(name), _Stored, NEWEST_FORMAT).published
        except FileNotFoundError:
            raise self._absent(name) from None
        except PermissionError:
            raise InputError(
                f"this account cannot read {self.path(name)}. The agent opens {self.folder.parent} "
                "to others when its first model arrives, unless that holds other files too"
            ) from None
        except DamagedError as error:
            raise EdgefedError(f"{error}; restart the agent, which fetches it again") from None

    def whole(self) -> list[Published]:
        """Those that can be read."""
        found = []
        for name in self.names():
            with suppress(EdgefedError, OSError):
                found.append(self.read(name))
        return found

    def keep(self, model: Published) -> None:
        stored = _Stored(model.schema.file_format, model)
        self._write(self.path(model.name), to_sealed_json(stored))

    def baseline(self, name: str) -> BaselineFile:
        """It belongs to the name, so it outlasts every publish and rollback."""
        return BaselineFile(self.path(name).with_suffix(".baseline"), mode=0o644)

    def options(self) -> DataOptions:
        """How this device's files are read. They are in agent.json too, which others cannot open.

        Its --missing has had its say in the models, whose markers are the fleet's.
        """
        try:
            options = read_json(self._reading_file, _Reading, _READING_FORMAT).options
        except (DamagedError, FileNotFoundError):
            raise EdgefedError(
                f"{self._reading_file} is damaged; restart the agent, which writes it again"
            ) from None
        return msgspec.structs.replace(options, missing=())

    def keep_options(self, options: DataOptions) -> None:
        content = to_json(_Reading(_READING_FORMAT, options))
        if not self._reading_file.exists() or self._reading_file.read_bytes() != content:
            self._write(self._reading_file, content)

    @property
    def _reading_file(self) -> Path:
        return self.folder / ".data-flags.json"

    def _write(self, path: Path, content: bytes) -> None:
        """The modes are set outright, since the service's umask closes all that it makes."""
        if not self.folder.exists():
            self.folder.mkdir()
            self.folder.chmod(0o755)
        write_atomically(path, content, mode=0o644)

    def _absent(self, name: str) -> InputError:
        names = self.names()
        if not os.path.isdir(self.folder.parent):  # noqa: PTH112 (Path's may raise)
            return InputError(f"there is no agent's state in {self.folder.parent}")
        hint = suggestion(name, names) or (
            f"; it has {listed(names)}"
            if names
            else "; a running agent receives each model that the server publishes"
        )
        return InputError(f"the agent of {self.folder.parent} has no model {name!r}{hint}")
