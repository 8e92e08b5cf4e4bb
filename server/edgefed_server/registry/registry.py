"""Changing the registry, from any thread or process.

A version's folder is written and synced first, and then one rename of the name's index makes it
live. So a crash leaves the old version live, and at most a folder that the next change removes.

A device takes only a higher number than it has, so they must never fall.

A name counts 1, 2, 3. A restored backup does not know how far the count went after it was made,
and devices cannot be asked: their polls are unauthenticated, and some are asleep. But no number
is ever issued that is above the Unix time, so the time is above all that were lost. Hence:

- "jump": the name was in the backup. Its next number is the time, and it counts on from there.
- "unsure": the name was first published after a restore. It may be new, or lost with the state
  folder. It counts from 1, and jumps if a device turns out to be ahead. The number that the device
  claims is never used, so the worst that a false poll can do is to cause that one jump.
- "count": the registry knows every number that it has issued.
"""

import fcntl
import hashlib
import logging
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.files import sync_folder, write_atomically
from edgefed_common.stored import to_sealed_json
from edgefed_common.wording import listed
from edgefed_server import keys
from edgefed_server.bundling import build_bundles
from edgefed_server.damage import DamagedStateError
from edgefed_server.records import ExportedModel
from edgefed_server.registry.catalog import INDEX, RECORD, Catalog, check_name
from edgefed_server.registry.versions import (
    BUNDLES,
    LAST_NUMBER,
    FileInfo,
    FirstHeldBack,
    HeldBack,
    Index,
    IndexEntry,
    Numbering,
    Version,
    now,
)
from edgefed_server.run_folder import KERAS, SCHEMA, TFLITE, schema_json

log = logging.getLogger(__name__)

_KEPT = 10
_LOCK = ".lock"
_NEW_NAME = ".new"
_RESTORED = "restored.txt"


class Registry(Catalog):
    def __init__(self, path: Path, signing_key: Callable[[], keys.PrivateKey]) -> None:
        super().__init__(path)
        self._signing_key = signing_key

    def publish(self, name: str, model: ExportedModel, *, new_schema: bool = False) -> Version:
        """Make a model live whatever its scores. This releases a pin, and mends a damaged name."""
        check_name(name)
        with self._locked():
            try:
                index = self._cleared(name)
            except DamagedStateError:
                index = self._rebuilt_index(name)
            if index and not new_schema:
                self._check_features(self._newest_readable(name, index), model.schema)
            return self._add(name, model, index)

    def publish_over(
        self, name: str, model: ExportedModel, judged_against: Version | None
    ) -> Version | None:
        """Publish for the gate, unless another model was made live or pinned while it judged."""
        with self._locked():
            index = self.index(name)
            expected = judged_against.origin if judged_against else None
            if index and (index.pinned or index.live.origin != expected):
                return None
            return self._add(name, model, self._cleared(name))

    def hold_back(self, name: str, held_back: HeldBack) -> None:
        """Note a refusal, until a later model is published. The name may have no version yet."""
        check_name(name)
        with self._locked():
            if held_back.interim and (earlier := self.held_back(name)) and not earlier.interim:
                return
            index = self.index(name)
            if index is None:
                note = to_sealed_json(FirstHeldBack(held_back=held_back))
                write_atomically(self._first_held_back(name), note)
            else:
                held_back = replace(held_back, pinned=index.pinned)
                self._write_index(name, replace(index, held_back=held_back))

    def dismiss(self, name: str) -> bool:
        """Forget that a model was held back. Returns whether one was."""
        if name not in self.offered():
            self.known(name)
        with self._locked():
            index = self.index(name)
            if index is None:
                self._first_held_back(name).unlink(missing_ok=True)
            elif index.held_back:
                self._write_index(name, replace(index, held_back=None))
            return index is None or index.held_back is not None

    def rollback(self, name: str, to: int | None = None) -> Version:
        """Publish an older model under a new number, and pin it."""
        self.known(name)
        with self._locked():
            index = self.known(name)
            source = self.version(name, self._previous(name, index) if to is None else to)
            if index.entry(source.version) is None:
                raise InputError(f"version {to} of {name} was never published in full")
            return self._add(name, self._model(source), replace(index, pinned=True), source.origin)

    def release(self, name: str) -> bool:
        """Let training sessions publish again. Returns whether there was a pin."""
        self.known(name)
        with self._locked():
            index = self.known(name)
            held_back = None if index.held_back and index.held_back.pinned else index.held_back
            self._write_index(name, replace(index, pinned=False, held_back=held_back))
            return index.pinned

    def resign(self) -> list[Version]:
        """Publish again each live model whose bundle was signed with another key."""
        signed = []
        with self._locked():
            for name in self.names():
                try:
                    if live := self._signed_with_another_key(name):
                        signed.append(self._renumber(live, self.known(name)))
                except EdgefedError as error:  # One damaged name must not hold up the others.
                    log.error("%s could not be signed with the present key: %s", name, error)
        return signed

    def check_signatures(self) -> None:
        """Raise if a live bundle still waits for `resign`."""
        if names := list(filter(self._signed_with_another_key, self.names())):
            raise EdgefedError(
                f"the live bundle of {listed(names)} is not signed with the present key; "
                "restart the server, which signs it again"
            )

    def overtake(self, name: str) -> None:
        """A device is ahead of a name that may have been lost in a restore: see "unsure" above."""
        with self._locked():
            index = self.known(name)
            if index.numbering == "unsure":
                live = self.version(name, index.live.version)
                version = self._renumber(live, replace(index, numbering="jump"))
                log.info("A device was ahead of %s, which is now version %d", name, version.version)

    @contextmanager
    def snapshot(self) -> Iterator[list[Path]]:
        """The files that a backup needs. Changes wait until the block ends."""
        with self._locked():
            for name in self.names():
                self._sweep(name, self.known(name))
            files = [path for name in self.names() for path in (self.path / name).rglob("*")]
            files += [*map(self._first_held_back, self.offered()), self.path / _RESTORED]
            yield sorted(path for path in files if path.is_file())

    def after_restore(self) -> None:
        """Note that devices may hold higher numbers than this registry knows."""
        with self._locked():
            note = b"Restored from a backup: devices may hold names that are not here.\n"
            write_atomically(self.path / _RESTORED, note)
            for name in self.names():
                with suppress(DamagedStateError):
                    self._write_index(name, replace(self.known(name), numbering="jump"))

    def _cleared(self, name: str) -> Index | None:
        index = self.index(name)
        return replace(index, pinned=False, held_back=None) if index else None

    def _rebuilt_index(self, name: str) -> Index:
        """Just enough for a publish to number on. The newest folder may have been lost too."""
        entries = []
        for number in self._numbers(name) or [0]:
            origin = number
            with suppress(DamagedStateError):
                origin = self.version(name, number).origin
            entries.append(IndexEntry(number, origin, interim=False))
        log.warning("note: the index of %s was lost, and is rebuilt from its versions", name)
        return Index(entries=tuple(entries), published=now(), numbering="unsure")

    def _newest_readable(self, name: str, index: Index) -> Version | None:
        for entry in reversed(index.entries):
            with suppress(DamagedStateError):
                return self.version(name, entry.version)
        return None

    def _is_whole(self, name: str, entry: IndexEntry) -> bool:
        try:
            self._check_version(name, entry.version)
        except DamagedStateError:
            log.warning("note: version %d of %s is damaged, and is dropped", entry.version, name)
            return False
        return True

    def _signed_with_another_key(self, name: str) -> Version | None:
        live = self.live(name)
        return live if live and live.signed_by not in (None, _key_id(self._signing_key())) else None

    def _previous(self, name: str, index: Index) -> int:
        """The newest model from before the live one. Rolling back twice goes back two."""
        older = [entry.version for entry in index.entries if entry.origin < index.live.origin]
        if not older:
            raise InputError(
                f"{name} has no model older than the live one; `edgefed server models` lists "
                "the versions, and --to VERSION chooses one"
            )
        # A training session's result can be the very model that it last published on the way.
        int8 = self.version(name, index.live.version).files[TFLITE["int8"]]
        others = (n for n in reversed(older) if self.version(name, n).files[TFLITE["int8"]] != int8)
        return next(others, older[-1])

    def _renumber(self, live: Version, index: Index) -> Version:
        return self._add(live.name, self._model(live, index.live.interim), index, live.origin)

    def _model(self, version: Version, interim: bool = False) -> ExportedModel:
        files = {precision: self.read(version, file) for precision, file in TFLITE.items()}
        keras = self.read(version, KERAS)
        return ExportedModel(**version.card(), keras=keras, files=files, interim=interim)

    def _add(
        self, name: str, model: ExportedModel, index: Index | None, origin: int | None = None
    ) -> Version:
        """Add the next version. The pin and the held-back note of `index` carry over."""
        number = _next_number(index)
        version, contents = _assemble(name, number, origin or number, model, self._signing_key())

        self._sweep(name, index)
        # A new name's folder appears with its index in it, so one without an index is damaged.
        home = self._folder(name) if self._folder(name).exists() else self.path / _NEW_NAME
        folder = home / str(number)
        folder.mkdir(parents=True)
        for file, content in contents.items():
            write_atomically(folder / file, content)
        sync_folder(home)

        entry = IndexEntry(number, version.origin, model.interim)
        if index is None:
            numbering: Numbering = "unsure" if (self.path / _RESTORED).exists() else "count"
            index = Index(entries=(entry,), published=version.published, numbering=numbering)
        else:
            index = replace(
                index,
                entries=kept([*(old for old in index.entries if self._is_whole(name, old)), entry]),
                published=version.published,
                numbering="count" if index.numbering == "jump" else index.numbering,
            )
        write_atomically(home / INDEX, to_sealed_json(index))
        home.rename(self._folder(name))
        sync_folder(self.path)
        self._sweep(name, index)
        return version

    def _sweep(self, name: str, index: Index | None) -> None:
        """Remove pruned versions, and what a crash left."""
        shutil.rmtree(self.path / _NEW_NAME, ignore_errors=True)
        numbers = {str(entry.version) for entry in index.entries} if index else set()
        for path in list(self._folder(name).glob("*")):
            if path.name.isdecimal() and path.name not in numbers:
                shutil.rmtree(path)
            elif path.suffix == ".partial":
                path.unlink()
        if index:
            self._first_held_back(name).unlink(missing_ok=True)

    def _write_index(self, name: str, index: Index) -> None:
        write_atomically(self._folder(name) / INDEX, to_sealed_json(index))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        with (self.path / _LOCK).open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield


def _next_number(index: Index | None) -> int:
    if index is None:
        return 1
    number = index.live.version + 1
    if index.numbering == "jump":
        if time.time() < index.published.timestamp():
            raise EdgefedError(
                "the first version after a restore is numbered by the clock, but this machine's "
                f"is before {index.published:%Y-%m-%d %H:%M} UTC, the last publish; set the clock"
            )
        number = max(number, int(time.time()) + 1)
    if number > LAST_NUMBER:
        raise EdgefedError(f"version {number} is too high for a bundle; check this machine's clock")
    if 0 < (ahead_s := number - time.time()) <= 1:
        time.sleep(ahead_s)  # No number may get ahead of the clock.
    return number


def kept(entries: Sequence[IndexEntry]) -> tuple[IndexEntry, ...]:
    """The newest ten, which include the live or pinned one, and the newest ten results.

    Without the second part, one long training session that publishes on the way would push out
    every model that there is to roll back to.
    """
    results = [entry for entry in entries if not entry.interim]
    keep = {*entries[-_KEPT:], *results[-_KEPT:]}
    return tuple(entry for entry in entries if entry in keep)


def _assemble(
    name: str, number: int, origin: int, model: ExportedModel, key: keys.PrivateKey
) -> tuple[Version, dict[str, bytes]]:
    """A version, and the files of its folder."""
    contents = {
        KERAS: model.keras,
        SCHEMA: schema_json(model.schema),
        **{file: model.files[precision] for precision, file in TFLITE.items()},
    }
    bundles = build_bundles(name, number, model.schema, model.files["int8"], key)
    contents |= {BUNDLES[format_]: content for format_, content in bundles.made.items()}
    version = Version(
        format=model.schema.file_format,
        name=name,
        version=number,
        origin=origin,
        published=now(),
        **model.card(),
        files={file: FileInfo.of(content) for file, content in contents.items()},
        signed_by=_key_id(key) if bundles.made else None,
        no_bundle=bundles.lacking.get(1),
        no_bundle2=bundles.lacking.get(2),
    )
    return version, {**contents, RECORD: to_sealed_json(version)}


def _key_id(key: keys.PrivateKey) -> str:
    return hashlib.sha256(keys.public_pem(key.public_key())).hexdigest()
