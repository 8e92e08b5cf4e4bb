"""Reading the registry. It takes no lock: a version is whole before any index lists it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from edgefed_common.data.names import fold
from edgefed_common.errors import EdgefedError, InputError, suggestion
from edgefed_common.front_end.spec import rate_text, same_rate
from edgefed_common.schema import NEWEST_FORMAT, Schema
from edgefed_common.stored import DamagedError, read_json
from edgefed_server.damage import Check, DamagedStateError, Inspector
from edgefed_server.registry.versions import (
    FORMAT,
    FileInfo,
    FirstHeldBack,
    HeldBack,
    Index,
    ModelListing,
    Version,
)
from edgefed_server.run_folder import KERAS, SCHEMA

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
    """How a new model's input differs. Its scaling, markers and categories are in its bundle."""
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
    if recast := sorted({*new.categorical} ^ {*live.categorical}):
        return (
            f"takes {recast[0]!r} as {'categories' if recast[0] in new.categorical else 'numbers'}"
        )
    if new.task != live.task:
        return f"is for {new.task} instead of {live.task}"
    if new.target and live.target and fold(new.target.name) != fold(live.target.name):
        return f"predicts {new.target.name!r} instead of {live.target.name!r}"
    if (takes := _windows(new)) != _windows(live):
        return f"takes {takes} instead of {_windows(live)}"
    own, old = new.front_end, live.front_end
    if own and old and not same_rate(own.sample_rate, old.sample_rate, own.sound):
        return f"takes {rate_text(own.sample_rate)} instead of {rate_text(old.sample_rate)}"
    if new.shape != live.shape:
        return f"takes rows of shape {new.shape} instead of {live.shape}"
    if new.vocabulary != live.vocabulary:
        return f"has a vocabulary of {new.vocabulary} instead of {live.vocabulary}"
    return None


def _windows(schema: Schema) -> str:
    return f"windows of {schema.front_end.window} rows" if schema.front_end else "single rows"


def _only_in(these: tuple[str, ...], those: tuple[str, ...]) -> list[str]:
    return sorted(set(these) - set(those))


class Catalog:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._inspector = Inspector()

    def names(self) -> list[str]:
        """Those that have been published, whether or not their files are whole."""
        found = {
            file.parent.name for kind in (INDEX, "[0-9]*") for file in self.path.glob(f"*/{kind}")
        }
        return sorted(filter(is_name, found))

    def index(self, name: str) -> Index | None:
        """None for a name with no version. A first version comes with its index, in one step."""
        path = self._folder(name) / INDEX
        return _read(path, Index, name) if path.exists() or self._numbers(name) else None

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
        path = self._first_held_back(name)
        try:
            return read_json(path, FirstHeldBack, FORMAT).held_back
        except FileNotFoundError:
            return None
        except DamagedError:
            raise DamagedStateError(path, f"run `edgefed server dismiss {name}`") from None

    def version(self, name: str, number: int) -> Version:
        path = self._folder(name) / str(number) / RECORD
        try:
            return _read(path, Version, name, NEWEST_FORMAT)
        except DamagedStateError:
            raise self._unreadable(name, number, path) from None

    def live(self, name: str) -> Version | None:
        index = self.index(name)
        return self.version(name, index.live.version) if index else None

    def keras_path(self, name: str) -> Path | None:
        """The live model.keras, with its model.json beside it."""
        live = self.live(name)
        if live is None:
            return None
        for file in (KERAS, SCHEMA):
            self.read(live, file)
        return self._folder(name) / str(live.version) / KERAS

    def read(self, version: Version, file: str) -> bytes:
        """A version's file, checked against its hash: SD cards rot."""
        path = self._folder(version.name) / str(version.version) / file
        with suppress(FileNotFoundError):
            content = path.read_bytes()
            if FileInfo.of(content) == version.files[file]:
                return content
        self._inspector.forget()
        raise self._unreadable(version.name, version.version, path)

    def listing(self) -> list[ModelListing]:
        """All that can be read. `checks` names the rest."""
        models = []
        for name in self.offered():
            with suppress(EdgefedError):
                index, versions = self.index(name), []
                for entry in reversed(index.entries if index else ()):
                    with suppress(EdgefedError):
                        versions.append(self.version(name, entry.version))
                live, pinned = (index.live.version, index.pinned) if index else (None, False)
                models.append(ModelListing(name, live, pinned, self.held_back(name), versions))
        return models

    def checks(self) -> Iterator[Check]:
        """Together they read every file of the registry."""
        for name in self.offered():
            yield partial(self.held_back, name)
            with suppress(EdgefedError, OSError):
                index = self.index(name)
                for entry in index.entries if index else ():
                    yield partial(self._check_version, name, entry.version)

    def check_features(self, name: str, schema: Schema) -> None:
        self._check_features(self.live(name), schema)

    def _check_features(self, live: Version | None, schema: Schema) -> None:
        if live and (change := other_features(live.schema, schema)):
            raise InputError(
                f"devices feed {live.name} the features of version {live.version}, and this model "
                f"{change}; choose another --name, or add --new-schema"
            )

    def _folder(self, name: str) -> Path:
        check_name(name)
        return self.path / name

    def _first_held_back(self, name: str) -> Path:
        return self._folder(name).with_suffix(FIRST_HELD_BACK)

    def _numbers(self, name: str) -> list[int]:
        """Of the version folders on the disk."""
        folders = self._folder(name).glob("[0-9]*")
        return sorted(int(folder.name) for folder in folders if folder.name.isdecimal())

    def _check_version(self, name: str, number: int) -> None:
        def read_all() -> None:
            version = self.version(name, number)
            for file in version.files:
                self.read(version, file)

        with suppress(NoVersionError):  # It has just been pruned.
            self._inspector.run(self._folder(name) / str(number), read_all)

    def _unreadable(self, name: str, number: int, path: Path) -> EdgefedError:
        with suppress(DamagedStateError):
            index = self.index(name)
            if not (index and index.entry(number)):
                return NoVersionError(
                    f"{name} has no version {number}; `edgefed server models` lists them"
                )
        return _damaged(path, name)


def _read(path: Path, stored_type: type[Stored], name: str, newest_format: int = FORMAT) -> Stored:
    try:
        return read_json(path, stored_type, newest_format)
    except (DamagedError, FileNotFoundError):
        raise _damaged(path, name) from None


def _damaged(path: Path, name: str) -> DamagedStateError:
    return DamagedStateError(path, f"publish anew with `edgefed server publish RUN --name {name}`")
