"""What the registry stores, and the part of it that anyone who can reach the provider sees."""

import hashlib
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec

from edgefed_common.tasks import Score
from edgefed_server.records import ModelCard
from edgefed_server.run_folder import TFLITE

FORMAT = 1
LAST_NUMBER = 2**32 - 1
"""The bundle's field for a version is 32 bits wide."""

BUNDLES = {1: "bundle", 2: "bundle2"}
"""Each format's file. Firmware asks for that of the highest format that it reads."""
SERVED = (*BUNDLES.values(), *TFLITE.values())

Numbering = Literal["count", "jump", "unsure"]
"""How a name's next number is found: see registry.py."""


class FileInfo(msgspec.Struct, frozen=True):
    size: int
    sha256: str

    @classmethod
    def of(cls, content: bytes) -> "FileInfo":
        return cls(len(content), hashlib.sha256(content).hexdigest())


class Version(ModelCard, frozen=True, kw_only=True):
    """version.json."""

    format: int
    """Its schema's `file_format`."""
    name: str
    version: int
    origin: int
    """The number under which this model was first published."""
    published: datetime
    files: dict[str, FileInfo]
    signed_by: str | None
    """The SHA-256 of the public key that checks the bundles."""
    no_bundle: str | None
    """Why there is no bundle of format 1."""
    no_bundle2: str | None = None
    """Why there is none of format 2. Release 0.1.0 made none, and gave no reason."""

    @property
    def bundles(self) -> list[int]:
        """The formats that it has."""
        return [format_ for format_, file in BUNDLES.items() if file in self.files]

    def file_for(self, asked: str) -> str | None:
        """What is served under a name. Firmware that reads a format reads the lower ones too."""
        highest = max((format_ for format_, file in BUNDLES.items() if file == asked), default=0)
        choices = [asked, *(BUNDLES[format_] for format_ in range(highest - 1, 0, -1))]
        return next((file for file in choices if file in self.files), None)


class HeldBack(msgspec.Struct, frozen=True):
    reason: str
    round: int
    time: datetime
    interim: bool = False
    """Offered on the way: its training session may yet publish a later one."""
    pinned: bool = False
    """It was refused because of a pin, so releasing the pin settles it."""


class FirstHeldBack(msgspec.Struct, frozen=True, kw_only=True):
    """NAME.held-back.json, for a name that has no version and so no index."""

    format: int = FORMAT
    held_back: HeldBack


class IndexEntry(msgspec.Struct, frozen=True):
    version: int
    origin: int
    interim: bool


class Index(msgspec.Struct, frozen=True, kw_only=True):
    """index.json. A version exists from the moment that this file lists it."""

    format: int = FORMAT
    entries: Annotated[tuple[IndexEntry, ...], msgspec.Meta(min_length=1)]
    """Oldest first. The last is live, and is never pruned."""
    published: datetime
    numbering: Numbering
    pinned: bool = False
    held_back: HeldBack | None = None
    """The last model that was refused, until another is published."""

    @property
    def live(self) -> IndexEntry:
        return self.entries[-1]

    def entry(self, version: int) -> IndexEntry | None:
        return next((entry for entry in self.entries if entry.version == version), None)


class ModelListing(msgspec.Struct, frozen=True):
    name: str
    live: int | None
    """None while every model offered under this name has been held back."""
    pinned: bool
    held_back: HeldBack | None
    versions: list[Version]
    """Newest first."""


def now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def manifest(version: Version) -> dict[str, object]:
    """It leaves out confusion matrices, whose counts say too much about a small fleet's rows."""
    schema = version.schema
    return {
        # A program that knows only format 1 could not feed such a model, or read its output.
        "format": 2 if schema.categories or schema.front_end or not schema.classes else FORMAT,
        "name": version.name,
        "version": version.version,
        "origin": version.origin,
        "published": version.published,
        "round": version.round,
        "epsilon": version.epsilon,
        "delta": version.privacy.delta if version.privacy else None,
        "unprotected": version.privacy.gaps() if version.privacy else None,
        **msgspec.structs.asdict(schema),
        "scores": {
            precision: {"test": _figures(result.test), "clients": _figures(result.clients)}
            for precision, result in version.results.items()
        },
        "files": {file: info for file, info in version.files.items() if file in SERVED},
        "bundles": version.bundles,
        "no_bundle": version.no_bundle,
        "no_bundle2": version.no_bundle2,
    }


def _figures(score: Score | None) -> dict[str, float] | None:
    if score is None:
        return None
    figures = {measure.key: value for measure, value in score.figures()}
    return {"rows": score.rows, "loss": score.loss, **figures}
