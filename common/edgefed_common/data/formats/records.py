"""Telling a file's format from its content."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from edgefed_common.data.formats import delimited
from edgefed_common.data.formats.delimited import Records
from edgefed_common.data.formats.files import DataFile, check_expansion, decoding
from edgefed_common.data.formats.influx import influx_rows, is_influx
from edgefed_common.data.formats.json_rows import are_objects, document_rows, object_rows
from edgefed_common.data.formats.keyed import are_pairs, keyed_records, pair_rows
from edgefed_common.data.formats.serial import Wrapping
from edgefed_common.data.formats.text import encoding_of, lines_of
from edgefed_common.data.formats.xlsx import xlsx_records
from edgefed_common.data.notes import Notes
from edgefed_common.data.options import DataOptions
from edgefed_common.errors import InputError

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
    b"RIFF": "a video or a picture, and no WAV file",
}
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x1a]")
_SNIFFED_LINES = 1000
_INFLUX_LINES = 10


def is_npz(file: DataFile) -> bool:
    return file.head.startswith(_ZIP) and any(
        member.endswith(".npy") for member in _members(file.path)
    )


def is_parquet(file: DataFile) -> bool:
    return file.head.startswith(_PARQUET)


def notes_on(file: DataFile, notes: Notes, among: int) -> Notes:
    """The notes, with places given as a user would look them up in one of `among` files."""
    unit = "row" if file.head.startswith((_ZIP, _PARQUET)) else "line"
    return replace(notes, unit=unit, file=file.path.name if among > 1 else "")


def records(file: DataFile, options: DataOptions, notes: Notes) -> Records:
    """Those of any file that is neither Parquet nor npz."""
    path = file.path
    for magic, what in _UNREAD.items():
        if file.head.startswith(magic):
            raise InputError(f"{path.name} is {what}")
    if file.head[257:262] == b"ustar":
        raise InputError(f"{path.name} is a tar archive; unpack it first")
    if b"\n@problemname " in b"\n" + file.head.lower():
        raise InputError(f"{path.name} holds series in the .ts format; save them with numpy.savez")
    if file.head.startswith(_ZIP):
        if "xl/workbook.xml" not in _members(path):
            raise InputError(f"{path.name} is an archive but no xlsx or npz file; unpack it first")
        return xlsx_records(path, notes)
    if file.size_bytes and path.suffix.lower() in (".npz", ".parquet"):
        raise InputError(f"{path.name} is damaged: it does not begin as a {path.suffix} file does")
    return _text_records(file, options, notes)


def _text_records(file: DataFile, options: DataOptions, notes: Notes) -> Records:
    name, encoding = file.path.name, encoding_of(file, options.encoding)
    if not encoding and len(_CONTROL.findall(file.head)) > max(20, len(file.head) // 20):
        raise InputError(f"{name} is not text, nor a format that edgefed reads; save it as CSV")
    if (rows := document_rows(file, encoding)) is not None:
        yield from keyed_records(rows, name, notes)
        return
    with closing(lines_of(file, encoding, notes)) as rest:
        first = list(islice(rest, _SNIFFED_LINES))
        if wrapping := Wrapping(delimited.sniffed(first)):
            bare = [wrapping.unwrapped(line)[1] for line in first]
            lines = wrapping.lines(chain(first, rest))
            yield from wrapping.stamped(_line_records(bare, lines, file, options, notes))
        else:
            yield from _line_records(first, chain(first, rest), file, options, notes)


def _line_records(
    first: list[str], lines: Iterator[str], file: DataFile, options: DataOptions, notes: Notes
) -> Records:
    """`first` is a copy of the first of `lines`."""
    name, sample = file.path.name, delimited.sniffed(first)
    if are_objects(sample):
        return keyed_records(object_rows(lines, notes), name, notes)
    if file.growing:
        lines, first = (
            delimited.closed_lines(lines, notes),
            list(delimited.closed_lines(first, Notes())),
        )
    if delimited.is_arff(first):
        return delimited.arff_records(lines, name)
    if are_pairs(sample, name):
        return keyed_records(pair_rows(lines), name, notes)
    dialect = delimited.dialect_of(first)
    found = delimited.split(lines, name, dialect)
    if is_influx(list(islice(delimited.split(first, name, dialect), _INFLUX_LINES))):
        return keyed_records(influx_rows(found, name, options.label, notes), name, notes)
    return found


def _members(path: Path) -> list[str]:
    with decoding(path, "xlsx or npz"), zipfile.ZipFile(path) as archive:
        expanded_bytes = sum(member.file_size for member in archive.infolist())
        check_expansion(path, expanded_bytes, path.stat().st_size)
        return archive.namelist()
