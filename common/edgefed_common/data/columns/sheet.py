"""One file's table: its header, its first rows, and all its rows as chunks of columns."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, compress, islice

import numpy as np

from edgefed_common.data.cells import Cells, cell_of, is_number, is_word, values_of
from edgefed_common.data.columns.header import Header, find_header, sample_of
from edgefed_common.data.formats.delimited import Record, is_comment
from edgefed_common.data.formats.files import DataFile
from edgefed_common.data.formats.records import is_parquet, records
from edgefed_common.data.formats.serial import StampedRow
from edgefed_common.data.formats.typed import TypedColumns, parquet_columns
from edgefed_common.data.names import are_positional, fold, tidy
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.data.reading import ReadSpec
from edgefed_common.errors import InputError

_CHUNK_CELLS = 1 << 12
_TOTALS = {
    case(word) for word in ("total", "totals", "sum") for case in (str, str.title, str.upper)
}


@dataclass(frozen=True)
class Chunk:
    lines: Sequence[int]
    columns: Sequence[Cells]
    stamps: Sequence[str] | None = None

    def only(self, kept: Sequence[bool]) -> "Chunk":
        columns = [
            cells[kept] if isinstance(cells, np.ndarray) else list(compress(cells, kept))
            for cells in self.columns
        ]
        stamps = self.stamps and list(compress(self.stamps, kept))
        return Chunk(list(compress(self.lines, kept)), columns, stamps)


@dataclass(frozen=True)
class Sheet:
    name: str
    header: Header
    sample: list[list[str]]
    spec: ReadSpec
    notes: Notes
    source: DataFile | TypedColumns
    growing: bool = False
    label: str | None = None
    all_text: bool = False
    """Its features are all categories in words, so a row needs no number."""

    @property
    def stamped(self) -> bool:
        return any(isinstance(row, StampedRow) for row in self.sample)

    def places(self, names: Iterable[str]) -> dict[str, int]:
        """Where those of the columns are that it has."""
        own = {fold(name): place for place, name in enumerate(self.header.names)}
        return {name: own[fold(name)] for name in names if fold(name) in own}

    def chunks(self, features: list[int], last: int, notes: Notes) -> Iterator[Chunk]:
        """The rows that have a number among `features` and reach the place `last`.

        A model's answers must keep in step with the file, so for those every row counts.
        """
        if isinstance(self.source, TypedColumns):
            for chunk in _typed_chunks(self.source):
                yield from self._with_numbers(chunk, features, notes)
            return
        size, stamped = max(16, _CHUNK_CELLS // len(self.header.names)), self.stamped
        with closing(records(self.source, self.spec.options, notes)) as found:
            whole = _RowFilter(self, features, last, notes).rows(found)
            while part := list(islice(whole, size)):
                lines, rows = zip(*part, strict=True)
                stamps = [getattr(row, "stamp", "") for row in rows] if stamped else None
                yield Chunk(lines, list(zip(*rows, strict=True)), stamps)

    def _with_numbers(self, chunk: Chunk, features: list[int], notes: Notes) -> Iterator[Chunk]:
        kept = np.full(len(chunk.lines), bool(self.spec.schema) or self.all_text)
        for place in features:
            if kept.all():
                break
            kept |= ~np.isnan(values_of(chunk.columns[place], self.header.mark))
        if not kept.all():
            notes.count(
                Blemish.NO_NUMBERS, chunk.lines[int(kept.argmin())], count=int((~kept).sum())
            )
            chunk = chunk.only(kept.tolist())
        if chunk.lines:
            yield chunk


def open_sheet(file: DataFile, spec: ReadSpec, notes: Notes, met: Notes) -> Sheet:
    """`met` gets what is amiss in the first lines, and `notes` what the conversion will find."""
    name = file.path.name
    if is_parquet(file):
        sheet = typed_sheet(parquet_columns(file.path), name, spec, notes)
    else:
        with closing(records(file, spec.options, met)) as found:
            sheet = Sheet(name, *find_header(sample_of(found), name, spec), spec, notes, file)
    return replace(sheet, growing=file.growing, label=file.label)


def typed_sheet(columns: TypedColumns, name: str, spec: ReadSpec, notes: Notes) -> Sheet:
    rows = (
        (line, list(map(cell_of, row)))
        for chunk in _typed_chunks(columns)
        for line, *row in zip(chunk.lines, *chunk.columns, strict=True)
    )
    sample = sample_of(chain([(0, list(columns.names))], rows))
    return Sheet(name, *find_header(sample, name, spec), spec, notes, columns)


def _typed_chunks(columns: TypedColumns) -> Iterator[Chunk]:
    start = 1
    for part in columns.parts():
        if part:
            yield Chunk(range(start, start + len(part[0])), part)
            start += len(part[0])


class _RowFilter:
    """Tells the rows of a table from the other lines of its file."""

    def __init__(self, sheet: Sheet, features: list[int], last: int, notes: Notes) -> None:
        self._file, self._header, self._predicting = sheet.name, sheet.header, sheet.spec.schema
        self._features, self._last, self._notes = features, last, notes
        self._names = list(map(fold, sheet.header.names))
        self._named = not are_positional(sheet.header.names)
        self._below_header = True
        firsts = [row[0] for row in sheet.sample]
        totals = (word for word in _TOTALS if self._predicting and firsts.count(word) < 2)
        self._totals = {word for word in totals if not sheet.spec.is_category(word)}
        self._is_value = is_word if sheet.all_text else is_number

    def rows(self, found: Iterator[Record]) -> Iterator[Record]:
        header = self._header
        width, probe = len(header.names), self._features[0]
        name, above = header.names[probe], max(header.skipped, default=0)
        odd_starts = ("#", "/", "%", *self._totals)
        if header.skipped:
            self._notes.count(Blemish.TITLE, header.skipped[0], count=len(header.skipped))
        for line, cells in found:
            if line <= above or line == header.line:
                self._below_header = True
                continue
            # Nearly every row passes this test, which is cheaper than the full one.
            cell = cells[probe] if len(cells) == width and not self._below_header else ""
            plain = cell[-1:].isdigit() and cell[0] in "-+.0123456789" and cell != name
            if plain and not cells[0].startswith(odd_starts):
                yield line, cells
            elif self._is_row(line, cells):
                self._below_header = False
                yield line, cells if len(cells) == width else (cells + [""] * width)[:width]

    def _is_row(self, line: int, cells: list[str]) -> bool:
        if not any(map(str.strip, cells)):
            return False
        if kind := self._blemish(line, cells):
            self._notes.count(kind, line)
        return not kind

    def _blemish(self, line: int, cells: list[str]) -> Blemish | None:
        width = len(self._names)
        if self._is_header(line, cells):
            self._below_header = True
            return Blemish.NO_NUMBERS
        if self._below_header and cells in self._header.units:
            return Blemish.UNITS
        if is_comment(cells[0]):
            return Blemish.COMMENT
        if cells[0] in self._totals:
            return Blemish.TOTALS
        features = (cells[place] for place in self._features if place < len(cells))
        if not (self._predicting and len(cells) == width) and not any(
            map(self._is_value, features)
        ):
            return Blemish.NO_NUMBERS
        too_many = any(map(str.strip, cells[width:]))
        if too_many and self._predicting:
            raise InputError(
                f"line {line} of {self._file} has {len(cells)} cells, "
                f"but the table has {width} columns"
            )
        too_few = len(cells) <= self._last and not self._predicting
        return Blemish.RAGGED if too_many or too_few else None

    def _is_header(self, line: int, cells: list[str]) -> bool:
        names = self._names
        cells = cells[cells[0] == "#" and len(cells) > len(names) :]
        if not self._named or len(cells) <= self._features[-1]:
            return False
        if fold(tidy(cells[self._features[-1]].lstrip("#"))) not in names:
            return False
        given = {fold(tidy(cell.lstrip("#"))): place for place, cell in enumerate(cells)}
        own = {n.lstrip("# "): at for at, n in enumerate(names) if not are_positional([n])}
        if not own.keys() <= given.keys():
            return False
        if any(given[name] != place for name, place in own.items()):
            raise InputError(
                f"line {line} of {self._file} is a header with the columns in another "
                "order; move the lines from there on into a file of their own"
            )
        return True
