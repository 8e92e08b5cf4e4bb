"""All that a training session needs in order to go on: what is fixed, and what each round changes.

Each part is one file, replaced atomically, so a crash or a full disk leaves the last whole round.
"""

import shutil
from typing import TypeVar

import msgspec

from edgefed_common.data import DataOptions
from edgefed_common.errors import InputError
from edgefed_common.files import write_atomically
from edgefed_common.schema import Schema
from edgefed_common.settings import Settings
from edgefed_common.stored import check_format
from edgefed_common.tensors import Tensor, Tensors
from edgefed_common.toolchain import Compiled
from edgefed_server.privacy.accountant import Guarantee
from edgefed_server.records import DataUsed, RoundRecord, Status, Window
from edgefed_server.run_folder import RunFolder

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


class Verdict(msgspec.Struct, frozen=True, array_like=True):
    """How a round's model did on one device's held-out rows, or on the server's test file."""

    weight: float
    loss: float
    accuracy: float


Verdicts = dict[str, Verdict]


class Best(msgspec.Struct, frozen=True):
    round: int
    model: Tensor
    verdicts: Verdicts


class Ending(msgspec.Struct, frozen=True):
    status: Status
    reason: str | None = None


class Halt(Exception):
    """Ends the training session in the middle of a round, which is dropped."""

    def __init__(self, status: Status, reason: str) -> None:
        self.ending = Ending(status, reason)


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


class _Envelope(msgspec.Struct):
    format: int
    content: msgspec.Raw


Part = TypeVar("Part", Setup, State)


class Checkpoint:
    def __init__(self, run: RunFolder) -> None:
        self._folder = run.checkpoint
        self._paths = {Setup: self._folder / "setup.msgpack", State: self._folder / "state.msgpack"}

    def exists(self) -> bool:
        return all(path.is_file() for path in self._paths.values())

    def save(self, part: Setup | State) -> None:
        self._folder.mkdir(exist_ok=True)
        content = msgspec.msgpack.encode({"format": FORMAT, "content": part})
        write_atomically(self._paths[type(part)], content)

    def setup(self) -> Setup:
        return self._load(Setup)

    def state(self) -> State:
        return self._load(State)

    def remove(self) -> None:
        shutil.rmtree(self._folder)

    def _load(self, part_type: type[Part]) -> Part:
        path = self._paths[part_type]
        try:
            file = msgspec.msgpack.decode(path.read_bytes(), type=_Envelope)
            check_format(path, file.format, FORMAT)
            return msgspec.msgpack.decode(file.content, type=part_type)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is damaged ({error}); start a new training session") from None
