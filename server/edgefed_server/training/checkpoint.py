"""A training session on disk. docs/formats.md describes the files.

The rounds' records are appended to one file, and then the state, which says how much of that file
counts, is replaced atomically. So a crash or a full disk leaves the last whole round.
"""

import os
import shutil
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from edgefed_common.errors import InputError
from edgefed_common.files import write_atomically
from edgefed_common.stored import check_format
from edgefed_server.records import RoundRecord, Window
from edgefed_server.run_folder import SUMMARY, RunFolder
from edgefed_server.training.state import Setup, State

FORMAT = 2

Part = TypeVar("Part", Setup, State)
_Line = tuple[RoundRecord, Window | None]


class _Envelope(msgspec.Struct, forbid_unknown_fields=True):
    format: int
    content: msgspec.Raw
    crc32: int | None = None
    """Of the history and then the content. Format 1 has neither."""
    history_bytes: int = 0


class Checkpoint:
    def __init__(self, run: RunFolder) -> None:
        self._run, self._folder = run, run.checkpoint
        self._paths = {Setup: self._folder / "setup.msgpack", State: self._folder / "state.msgpack"}
        self._history = self._folder / "history.jsonl"
        self._rounds = self._bytes = self._crc32 = 0  # Of the history that is on disk.

    def exists(self) -> bool:
        """A finished run whose checkpoint was being removed has none. A damaged one counts."""
        found = [path.is_file() for path in self._paths.values()]
        if all(found) or not any(found):
            return any(found)
        return not (self._run.path / SUMMARY).is_file() or self._run.summary().status == "aborted"

    def start(self, setup: Setup, state: State) -> None:
        self._folder.mkdir(exist_ok=True)
        self._write(setup, 0, 0)
        self.save(state)

    def save(self, state: State) -> None:
        windows = {window.round: window for window in state.windows}
        new = [(record, windows.get(record.round)) for record in state.history[self._rounds :]]
        lines = msgspec.json.Encoder().encode_lines(new)
        with self._history.open("ab") as file:
            file.truncate(self._bytes)
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
        size, crc32 = self._bytes + len(lines), zlib.crc32(lines, self._crc32)
        self._write(replace(state, history=(), windows=()), size, crc32)
        self._rounds, self._bytes, self._crc32 = len(state.history), size, crc32

    def setup(self) -> Setup:
        return self._read(Setup)[0]

    def state(self) -> State:
        state, history = self._read(State)
        lines = msgspec.json.Decoder(_Line).decode_lines(history)
        self._rounds, self._bytes, self._crc32 = len(lines), len(history), zlib.crc32(history)
        return replace(
            state,
            history=(*state.history, *(record for record, _ in lines)),
            windows=(*state.windows, *(window for _, window in lines if window)),
        )

    def remove(self) -> None:
        self._paths[State].unlink()  # First, so that what a crash leaves is not resumed.
        shutil.rmtree(self._folder)

    def _write(self, part: Setup | State, history_bytes: int, history_crc32: int) -> None:
        content = msgspec.msgpack.encode(part)
        crc32 = zlib.crc32(content, history_crc32)
        envelope = _Envelope(FORMAT, msgspec.Raw(content), crc32, history_bytes)
        write_atomically(self._paths[type(part)], msgspec.msgpack.encode(envelope))

    def _read(self, part_type: type[Part]) -> tuple[Part, bytes]:
        path = self._paths[part_type]
        try:
            stored = path.read_bytes()
            check_format(path, msgspec.msgpack.decode(stored)["format"], FORMAT)
            file = msgspec.msgpack.decode(stored, type=_Envelope)
            history = (
                self._history.read_bytes()[: file.history_bytes] if file.history_bytes else b""
            )
            crc32 = zlib.crc32(file.content, zlib.crc32(history))
            if file.crc32 != crc32 and (file.format, file.crc32) != (1, None):
                either = f"{path} or {self._history.name} beside it" if file.history_bytes else path
                raise _damaged(either, "its checksum is wrong")
            return msgspec.msgpack.decode(file.content, type=part_type), history
        except FileNotFoundError as error:
            raise _damaged(error.filename, "it is missing") from None
        except (msgspec.DecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise _damaged(path, str(error)) from None


def _damaged(path: Path | str, cause: str) -> InputError:
    return InputError(
        f"{path} is damaged ({cause}), so this run cannot be resumed; start a new training session"
    )
