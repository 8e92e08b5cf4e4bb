"""Reading the registry. It takes no lock: a version is whole before any index lists it."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from edgefed_common.errors import EdgefedError, InputError, suggestion
from edgefed_common.schema import Schema
from edgefed_common.stored import DamagedError, read_json
from edgefed_server.registry.versions import (
    FORMAT,
    FileInfo,
    FirstHeldBack,
    HeldBack,
    Index,
    ModelListing,
    Version,
)
from edgefed_server.run_folder import KERAS

INDEX = "index.json"
RECORD = "version.json"
FIRST_HELD_BACK = ".held-back.json"
NAME_PATTERN = r"[a-z0-9][a-z0-9_-]{0,31}"

Stored = TypeVar("Stored")


class NoVersionError(InputError):
    """It was never published, or has been pruned."""


def is_name(name: str) -> bool:
    return re.fullmatch(NAME_PATTERN, name) is not None


def check_name(name: str) -> None:
    """A name goes into paths, URLs, MQTT topics and a fixed field of the bundle."""
    if not is_name(name):
        raise InputError(
            f"a model cannot be named {name[:80]!r}: use 1 to 32 lower-case letters, digits, "
            "'-' and '_', starting with a letter or a digit"
        )


def other_features(live: Schema, new: Schema) -> str | None:
    """How a new model's input differs. Its scaling and classes may: the bundle carries them."""
    changes = [
        f"{verb} {', '.join(map(repr, names[:5]))}{', ...' if len(names) > 5 else ''}"
        for verb, names in (
            ("lacks", _only_in(live.features, new.features)),
            ("adds", _only_in(new.features, live.features)),
        )
        if names
    ]
    if changes:
        return " and ".join(changes)
    if new.features != live.features:
        return "has its features in another order"
    if new.shape != live.shape:
        return f"takes rows of shape {new.shape} instead of {live.shape}"
    if new.vocabulary != live.vocabulary:
        return f"has a vocabulary of {new.vocabulary} instead of {live.vocabulary}"
    return None


def _only_in(these: tuple[str, ...], those: tuple[str, ...]) -> list[str]:
    return sorted(set(these) - set(those))


class Catalog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def names(self) -> list[str]:
        found = (index.parent.name for index in self.path.glob(f"*/{INDEX}"))
        return sorted(filter(is_name, found))

    def index(self, name: str) -> Index | None:
        try:
            return _read(self._folder(name) / INDEX, Index)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def known(self, name: str) -> Index:
        index = self.index(name)
        if index is None:
            hint = suggestion(name, self.names()) or "; `edgefed server models` lists them"
            raise InputError(f"there is no model {name!r}{hint}")
        return index

    def offered(self) -> list[str]:
        """The names that have a version, or a model that was held back."""
        notes = self.path.glob(f"*{FIRST_HELD_BACK}")
        waiting = (note.name.removesuffix(FIRST_HELD_BACK) for note in notes)
        return sorted({*self.names(), *filter(is_name, waiting)})

    def held_back(self, name: str) -> HeldBack | None:
        if index := self.index(name):
            return index.held_back
        try:
            return _read(self._first_held_back(name), FirstHeldBack).held_back
        except FileNotFoundError:
            return None

    def version(self, name: str, number: int) -> Version:
        path = self._folder(name) / str(number) / RECORD
        try:
            return _read(path, Version)
        except FileNotFoundError:
            raise self._missing(name, number, path) from None

    def live(self, name: str) -> Version | None:
        index = self.index(name)
        return self.version(name, index.live.version) if index else None

    def keras_path(self, name: str) -> Path | None:
        """The live model.keras, with its model.json beside it."""
        index = self.index(name)
        return self._folder(name) / str(index.live.version) / KERAS if index else None

    def read(self, version: Version, file: str) -> bytes:
        """A version's file, checked against its hash: SD cards rot."""
        path = self._folder(version.name) / str(version.version) / file
        try:
            content = path.read_bytes()
        except FileNotFoundError:
            raise self._missing(version.name, version.version, path) from None
        if FileInfo.of(content) != version.files[file]:
            raise _damaged(path)
        return content

    def listing(self) -> list[ModelListing]:
        models = []
        for name in self.offered():
            index, versions = self.index(name), []
            for entry in reversed(index.entries if index else ()):
                with suppress(NoVersionError):
                    versions.append(self.version(name, entry.version))
            live, pinned = (index.live.version, index.pinned) if index else (None, False)
            models.append(ModelListing(name, live, pinned, self.held_back(name), versions))
        return models

    def check_features(self, name: str, schema: Schema) -> None:
        live = self.live(name)
        if live and (change := other_features(live.schema, schema)):
            raise InputError(
                f"devices feed {name} the features of version {live.version}, and this model "
                f"{change}; choose another --name, or add --new-schema"
            )

    def _folder(self, name: str) -> Path:
        check_name(name)
        return self.path / name

    def _first_held_back(self, name: str) -> Path:
        return self._folder(name).with_suffix(FIRST_HELD_BACK)

    def _missing(self, name: str, number: int, path: Path) -> EdgefedError:
        index = self.index(name)
        if index and index.entry(number):
            return _damaged(path)
        return NoVersionError(f"{name} has no version {number}; `edgefed server models` lists them")


def _read(path: Path, stored_type: type[Stored]) -> Stored:
    try:
        return read_json(path, stored_type, FORMAT)
    except DamagedError:
        raise _damaged(path) from None


def _damaged(path: Path) -> EdgefedError:
    return EdgefedError(f"{path} is missing or damaged; restore a backup")
