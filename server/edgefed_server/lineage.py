"""The one rule for whether a model file continues a run, and what it brings along if it does."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path

import msgspec

from edgefed_common.errors import InputError
from edgefed_common.schema import NEWEST_FORMAT, Schema
from edgefed_common.stored import DamagedError, check_format, read_json
from edgefed_server.records import RUN_FORMAT, PrivacyResult
from edgefed_server.run_folder import KERAS, SCHEMA, SUMMARY, RunFolder

_MEMBER = "edgefed.json"
_MOST_BYTES = 32 << 20
_VERSION = "version.json"


class Lineage(msgspec.Struct, frozen=True, kw_only=True):
    """A run's model.keras holds this, so that it can be renamed and moved."""

    format: int = RUN_FORMAT
    schema: Schema
    privacy: PrivacyResult | None = None


class _Published(msgspec.Struct):
    epsilon: float | None
    run: str | None
    privacy: PrivacyResult | None = None


def with_lineage(keras: bytes, lineage: Lineage) -> bytes:
    """Keras passes over the extra member."""
    buffer = io.BytesIO(keras)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(zipfile.ZipInfo(_MEMBER), msgspec.json.encode(lineage))
    return buffer.getvalue()


def lineage_of(model: str) -> Lineage | None:
    """From the file itself, or else from the files of a run or a version beside it.

    Those serve a model of release 0.1.0, and one that Keras has saved again.
    """
    path = Path(model).expanduser()
    if not path.is_file():
        return None
    if lineage := _inside(path):
        return lineage
    folder = path.parent if path.with_name(SCHEMA).is_file() else path.resolve().parent
    if not (folder / SCHEMA).is_file():
        return None
    if (folder / KERAS).is_file() and _layers(folder / KERAS) != _layers(path):
        return None  # Another model, which merely lies in a run's folder.
    try:
        schema = RunFolder(folder).schema()
    except DamagedError:
        if path.name == KERAS or (folder / SUMMARY).exists():
            raise
        return None  # Other programs have files of that name too.
    return Lineage(schema=schema, privacy=_privacy_in(folder))


def _inside(path: Path) -> Lineage | None:
    if not zipfile.is_zipfile(path):
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            if _MEMBER not in archive.namelist():
                return None
            with archive.open(_MEMBER) as member:
                lineage = msgspec.json.decode(member.read(_MOST_BYTES), type=Lineage)
    except Exception as error:  # Each kind of compression has errors of its own.
        raise InputError(f"{path} is damaged ({error}); copy it again") from None
    check_format(path, lineage.format, RUN_FORMAT)
    return lineage


def _layers(path: Path) -> list[str] | None:
    """Their kinds, in order. The toolchain names what is wrong with a file that has none."""
    with suppress(Exception), zipfile.ZipFile(path) as archive, archive.open("config.json") as file:
        config = msgspec.json.decode(file.read(_MOST_BYTES))
        return [layer["class_name"] for layer in config["config"]["layers"]]
    return None


def _privacy_in(folder: Path) -> PrivacyResult | None:
    if (folder / SUMMARY).is_file():
        return RunFolder(folder).summary().whole_privacy()
    if not (folder / _VERSION).is_file():
        return None
    version = read_json(folder / _VERSION, _Published, NEWEST_FORMAT)
    if version.privacy or version.epsilon is None:
        return version.privacy
    # Release 0.1.0 stored only the epsilon with a version. Its run may still know the rest.
    with suppress(InputError):
        summary = RunFolder(Path(version.run or folder)).summary()
        if summary.epsilon == version.epsilon:
            return summary.whole_privacy()
    return PrivacyResult(0.0, "", 0, True, epsilon=version.epsilon, sessions=None)
