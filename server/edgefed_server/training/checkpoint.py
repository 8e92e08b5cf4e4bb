"""All that a training session needs in order to go on: what is fixed, and what each round changes.

Each part is one file, replaced atomically, so a crash or a full disk leaves the last whole round.
"""

from pathlib import Path
from typing import TypeVar

import msgspec

from edgefed_common.arrays import Tensor, Tensors
from edgefed_common.data import DataOptions
from edgefed_common.errors import InputError
from edgefed_common.files import write_atomically
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_common.stored import check_format
from edgefed_common.toolchain import Compiled
from edgefed_server.records import DataUsed, RoundRecord, Status, Window
from edgefed_server.training.private_rounds import Guarantee
from edgefed_server.training.stopping import Verdicts

FORMAT = 1


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    session: str
    started: str
    settings: Settings
    options: DataOptions
    """How the server reads its own test file and public data."""
    schema: Schema
    compiled: Compiled
    data: DataUsed
    class_weights: tuple[float, ...] | None
    guarantee: Guarantee | None
    notices: tuple[str, ...]


class Best(msgspec.Struct, frozen=True):
    round: int
    model: Tensor
    verdicts: Verdicts


class Ending(msgspec.Struct, frozen=True):
    status: Status
    reason: str | None = None


class State(msgspec.Struct, frozen=True, kw_only=True):
    round: int = -1
    """The last round that is done. Round 0 only evaluates."""
    weights: Tensor
    """At full precision, where small updates can add up."""
    model: Tensor
    """The weights as compressed, which is what devices receive."""
    optimizer: Tensors = {}
    clip_norm: float | None = None
    best: Best | None = None
    recent: tuple[Verdicts, ...] = ()
    windows: tuple[Window, ...] = ()
    history: tuple[RoundRecord, ...] = ()
    online: tuple[str, ...] = ()
    """The devices that a resumed training session waits for."""
    left_out: dict[str, str] = {}
    energy_estimated: bool = False
    table_lengths: dict[str, int] = {}
    ending: Ending | None = None


class _File(msgspec.Struct):
    format: int
    content: msgspec.Raw


Part = TypeVar("Part", Setup, State)


def save(folder: Path, part: Setup | State) -> None:
    folder.mkdir(exist_ok=True)
    content = msgspec.msgpack.encode({"format": FORMAT, "content": part})
    write_atomically(_path(folder, type(part)), content)


def exists(folder: Path) -> bool:
    return _path(folder, Setup).is_file() and _path(folder, State).is_file()


def load(folder: Path, part_type: type[Part]) -> Part:
    path = _path(folder, part_type)
    try:
        file = msgspec.msgpack.decode(path.read_bytes(), type=_File)
        check_format(path, file.format, FORMAT)
        return msgspec.msgpack.decode(file.content, type=part_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged ({error}); start a new training session") from None


def _path(folder: Path, part_type: type) -> Path:
    return folder / ("setup.msgpack" if part_type is Setup else "state.msgpack")
