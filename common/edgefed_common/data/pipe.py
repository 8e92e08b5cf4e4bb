"""Reading a pipe's lines as they come, with the reader that files get.

That reader tells a file's form from its first lines. So the pipe's first lines are kept, and
are read again in front of each batch of new ones, whose rows alone are passed on.
"""

import io
import logging
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from edgefed_common.data.formats.files import BLOCK_BYTES, DataFile
from edgefed_common.data.limits import MAX_LINE_CHARACTERS
from edgefed_common.data.notes import Notes, Reminders
from edgefed_common.data.options import DataOptions
from edgefed_common.data.read import read_table, reading_of
from edgefed_common.data.reading import ReadSpec, in_memory
from edgefed_common.data.remarks import Remark
from edgefed_common.data.table import Table
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema

log = logging.getLogger(__name__)

_NAME = "standard input"
_KEPT_ROWS = 20
_LINES_BEFORE_A_ROW = 200
_LINES_OF_A_CELL = 20
_LAST_LINES = 4
_NOT_BY_LINES = re.compile(
    rb"PK\x03|PAR1|RIFF|\x1f\x8b|\xff\xfe|\xfe\xff|.?\0.\0"  # Archives, sound and UTF-16
    rb"|(?:\xef\xbb\xbf)?(?:\[\s*[{\[\n]|\{\s*\n"  # A JSON document
    rb"|#(?:group|datatype)|,?result,table,)",  # InfluxDB spreads a row over the whole file.
    re.S,
)
_OPEN_CELL = re.compile(rb'(?:^|[,;\t|]) *"(?:[^"]|"")*+\Z')
_LINE_NUMBER = re.compile(rf"(?<=line )\d+(?= of {_NAME}|[:)])")


@dataclass(frozen=True)
class _Lines(DataFile):
    content: bytes = b""

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader]:
        yield io.BufferedReader(io.BytesIO(self.content))


class Pipe:
    """Call `tables` after each `wait` that returns True."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._ended, self._whole = stream, False, False
        self._unfinished = b""
        self._new: list[bytes] = []
        self._first: list[bytes] = []
        self._first_table: Table | None = None
        self._schema: Schema | None = None
        self._lines_between = 0
        self._last: list[bytes] = []
        """The latest lines, unless they are among the first. A row's step in time is from them."""
        self._reminders = Reminders(log)

    def wait(self) -> bool:
        """Wait for a whole line, and take all that have come. False at the end."""
        if self._ended:
            return False
        while True:
            block = self._stream.read1(BLOCK_BYTES)
            self._unfinished += block
            self._ended = not block
            if not self._first and not self._new:
                self._whole = bool(_NOT_BY_LINES.match(self._unfinished))
                if self._whole:
                    return True
            lines = self._unfinished.splitlines(keepends=True)
            count = len(lines) if self._ended else _finished(lines)
            self._new += lines[:count]
            self._unfinished = b"".join(lines[count:])
            if count or self._ended:
                return bool(self._new) or self._first_table is None
            if len(self._unfinished) > 4 * MAX_LINE_CHARACTERS:
                raise InputError(
                    f"a line of {_NAME} is longer than the limit of "
                    f"{MAX_LINE_CHARACTERS:,} characters"
                )

    def tables(self, schema: Schema, options: DataOptions) -> Iterator[Table]:
        """The rows of the lines that have come. Those before a bad line come before its error."""
        if self._whole:
            yield self._read_to_the_end(schema, options)
            return
        spec = ReadSpec(_NAME, options, schema)
        if self._first_table is not None and schema != self._schema:
            self._first_table = _table(self._first, spec)
        self._schema = schema
        yield from self._halves(spec) if self._first_table is not None else self._begin(spec)

    def _begin(self, spec: ReadSpec) -> Iterator[Table]:
        """Titles and a header may come first, so no error is final until a row has been read."""
        try:
            table = _table(self._new, spec)
        except InputError as error:
            if (count := self._readable_lines(spec)) is not None:
                self._new, rest = self._new[:count], self._new[count:]
                yield from self._begin(spec)
                self._new = rest
                yield from self._halves(spec)
            elif self._ended or len(self._new) > _LINES_BEFORE_A_ROW:
                raise
            elif "has no rows" not in str(error):
                self._reminders.say(f"note: waiting for more lines, since so far {error}")
            return
        lines, self._new = self._new, []
        self._keep(lines, table, spec)
        yield table

    def _readable_lines(self, spec: ReadSpec) -> int | None:
        """How many lines can be read before the one that the error names, if any can."""
        try:
            _table(self._new, spec)
        except InputError as error:
            if found := _LINE_NUMBER.search(str(error)):
                try:
                    _table(self._new[: int(found[0]) - 1], spec)
                except InputError:
                    return None
                return int(found[0]) - 1
        return None

    def _halves(self, spec: ReadSpec) -> Iterator[Table]:
        """A batch that cannot be read is split, down to the line that is at fault."""
        batches, self._new = [self._new] if self._new else [], []
        while batches:
            lines = batches.pop()
            try:
                table = self._after_the_first(lines, spec)
            except InputError as error:
                half = _finished(lines[: len(lines) // 2 or 1])
                if half in (0, len(lines)):
                    raise InputError(self._renumbered(str(error))) from None
                batches += [lines[half:], lines[:half]]
            else:
                yield table

    def _after_the_first(self, lines: list[bytes], spec: ReadSpec) -> Table:
        first = self._first_table
        assert first is not None
        table = _table(self._first + lines, spec)
        if not np.array_equal(table.x[: len(first)], first.x, equal_nan=True):
            raise InputError(
                f"line {len(self._first) + 1} of {_NAME} does not have the form of those before "
                "it; begin with a header, and give --decimal for a decimal comma"
            )
        new = (remark for remark in table.remarks if remark not in first.remarks)
        remarks = tuple(Remark(self._renumbered(remark.full), "") for remark in new)
        if spec.schema and (spec.schema.front_end or spec.schema.detector):
            table = self._with_true_step(table, lines, spec)
        if len(first) < _KEPT_ROWS and len(table) > len(first) and not self._lines_between:
            self._keep(self._first + lines, table, spec)
        else:
            self._lines_between += len(lines)
        return replace(table, positions=table.positions[len(first) :], remarks=remarks)

    def _with_true_step(self, table: Table, lines: list[bytes], spec: ReadSpec) -> Table:
        """The first new row was read as if it followed the kept ones."""
        kept = len(self._first_table or ())
        if len(table) == kept or table.steps is None:
            return table
        if self._last:
            again = _table(self._first + self._last + lines, spec)
            assert again.steps is not None
            table.steps[kept] = again.steps[len(again) - len(table) + kept]
        self._last = lines[-_LAST_LINES:]
        return table

    def _keep(self, lines: list[bytes], table: Table, spec: ReadSpec) -> None:
        """Keep the lines above the table and a few rows, if those read the same alone."""
        self._first, self._first_table, self._last = lines, table, []
        count = _finished(lines[: max(len(lines) - len(table), 0) + _KEPT_ROWS])
        if 0 < count < len(lines):
            try:
                few = _table(lines[:count], spec)
            except InputError:
                return
            if np.array_equal(table.x[: len(few)], few.x, equal_nan=True):
                self._first, self._first_table = lines[:count], few
                self._lines_between = len(lines) - count
                self._last = lines[max(count, len(lines) - _LAST_LINES) :]

    def _renumbered(self, text: str) -> str:
        def real(found: re.Match[str]) -> str:
            return str(int(found[0]) + self._lines_between * (int(found[0]) > len(self._first)))

        return _LINE_NUMBER.sub(real, text)

    def _read_to_the_end(self, schema: Schema, options: DataOptions) -> Table:
        self._ended = True
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, _NAME)
            with path.open("wb") as file:
                file.write(self._unfinished)
                shutil.copyfileobj(self._stream, file)
            return read_table(path, options, schema=schema)


def _finished(lines: list[bytes]) -> int:
    """How many lines are whole, and do not end inside a quoted cell."""
    count = len(lines) - (not lines[-1].endswith(b"\n"))
    for start in range(count - 1, max(count - _LINES_OF_A_CELL, -1), -1):
        if lines[start].count(b'"') % 2:
            return start if _OPEN_CELL.search(lines[start]) else count
    return count


def _table(lines: list[bytes], spec: ReadSpec) -> Table:
    content = b"".join(lines)
    file = _Lines(Path(_NAME), 0, len(content), "", content[: 1 << 14], False, content=content)
    return in_memory(reading_of([file], spec, Notes()), spec)
