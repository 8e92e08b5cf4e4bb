"""Telling a file's format from its content, and the records of xlsx and Parquet files."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from edgefed_common.data.formats.files import DataFile, check_expansion
from edgefed_common.data.formats.text import Records, text_records
from edgefed_common.data.limits import MAX_COLUMNS, MAX_ROWS
from edgefed_common.data.notes import Notes
from edgefed_common.data.remarks import QuotingError, private
from edgefed_common.errors import EdgefedError, InputError
from edgefed_common.wording import quoted

_ZIP = b"PK\x03\x04"
_PARQUET = b"PAR1\x15"
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel file; save it as .xlsx or CSV",
    b"\x93NUMPY": "a single array; save x and y together with numpy.savez",
    b"\x89HDF": "an HDF5 file; save x and y with numpy.savez",
    b"SQLite format": "a database; export its table as CSV",
    b"%PDF": "a PDF; save the table as CSV",
    b"BZh9": "compressed with bzip2; unpack it, or use gzip",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it, or use gzip",
    b'{"': "JSON; save the table as CSV",
    b'[{"': "JSON; save the table as CSV",
}
_SNIFFED_ROWS = 100
_BATCH_CELLS = 1 << 16


def is_npz(file: DataFile) -> bool:
    return file.head.startswith(_ZIP) and any(
        member.endswith(".npy") for member in _members(file.path)
    )


def notes_on(file: DataFile, notes: Notes, among: int) -> Notes:
    """The notes, with places given as a user would look them up in one of `among` files."""
    unit = "row" if file.head.startswith((_ZIP, _PARQUET)) else "line"
    return replace(notes, unit=unit, file=file.path.name if among > 1 else "")


def records(file: DataFile, notes: Notes) -> Records:
    path = file.path
    for magic, what in _UNREAD.items():
        if file.head.startswith(magic):
            raise InputError(f"{path.name} is {what}")
    if file.head.startswith(_PARQUET):
        return _parquet_records(path)
    if file.head.startswith(_ZIP):
        if "xl/workbook.xml" not in _members(path):
            raise InputError(f"{path.name} is an archive but no xlsx or npz file; unpack it first")
        return _xlsx_records(path, notes)
    if file.size_bytes and path.suffix.lower() in (".npz", ".parquet"):
        raise InputError(f"{path.name} is damaged: it does not begin as a {path.suffix} file does")
    return text_records(file, notes)


@contextmanager
def decoding(path: Path, kind: str) -> Iterator[None]:
    """Libraries raise errors of every type on a damaged file."""
    try:
        yield
    except EdgefedError:
        raise
    except Exception as error:
        raise QuotingError(
            f"{path.name} is a damaged {kind} file" + private(f": {error}")
        ) from None


def _members(path: Path) -> list[str]:
    with decoding(path, "xlsx or npz"), zipfile.ZipFile(path) as archive:
        expanded_bytes = sum(member.file_size for member in archive.infolist())
        check_expansion(path, expanded_bytes, path.stat().st_size)
        return archive.namelist()


def _text(value: Any) -> str:
    """An exponent keeps a number such as 1.234 from looking like one thousand and more."""
    if isinstance(value, float):
        text = repr(value)
        return f"{text}e0" if text[-4:-3] == "." and "e" not in text else text
    return "" if value is None else str(value).replace("\0", "")


def _xlsx_records(path: Path, notes: Notes) -> Records:
    import openpyxl

    with decoding(path, "xlsx"), path.open("rb") as content:
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        with closing(book):
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # Some programs write wrong ones.
            filled = {sheet: count for sheet in sheets if (count := _filled_cells(sheet))}
            if not filled:
                return
            # A cover sheet or a summary may come first.
            chosen = next(s for s in filled if 2 * filled[s] >= max(filled.values()))
            if others := [
                s.title for s in filled if s is not chosen and 10 * filled[s] > filled[chosen]
            ]:
                notes.say(f"read the sheet {chosen.title!r}, and not {quoted(others)}")
            rows = chosen.iter_rows(values_only=True)
            first = list(islice(rows, _SNIFFED_ROWS))
            width = max(n for row in first for n, value in enumerate(row, 1) if value is not None)
            for number, row in enumerate(chain(first, rows), 1):
                if row:
                    yield number, [*map(_text, row[:width]), *[""] * (width - len(row))]


def _filled_cells(sheet: Any) -> int:
    rows = sheet.iter_rows(max_row=_SNIFFED_ROWS, values_only=True)
    return sum(value is not None for row in rows for value in row)


def _parquet_records(path: Path) -> Records:
    try:
        from pyarrow import parquet
    except ImportError:
        raise InputError(
            f"{path.name} is Parquet, which needs the server extra; on a device, use CSV"
        ) from None

    with decoding(path, "Parquet"), parquet.ParquetFile(path) as file:
        about = file.metadata
        if about.num_rows > MAX_ROWS or about.num_columns > MAX_COLUMNS:
            raise InputError(
                f"{path.name} is past the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns"
            )
        stored_bytes = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
        cell_count = about.num_rows * about.num_columns
        check_expansion(path, max(stored_bytes, cell_count), path.stat().st_size)
        yield 0, file.schema_arrow.names
        number = 0
        for batch in file.iter_batches(max(1, _BATCH_CELLS // about.num_columns)):
            for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                number += 1
                yield number, list(map(_text, row))
