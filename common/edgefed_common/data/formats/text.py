"""From a file's bytes to its lines."""

import codecs
import io
import json
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial

from edgefed_common.data.cells import TORN
from edgefed_common.data.formats.files import DataFile
from edgefed_common.data.limits import MAX_LINE_CHARACTERS
from edgefed_common.data.notes import Blemish, Notes
from edgefed_common.errors import InputError

_UNDECODED = re.compile("[\udc00-\udcff]+")
_PADDING = re.compile(r"(?<=[^\0])\0{1,32}(?=[,;\t\n])")
"""The end of a C string or of a fixed-width cell. A power cut leaves longer runs."""


def _escape(error: UnicodeError) -> tuple[str, int]:
    """As Python's surrogateescape, which gives up on the bytes of ASCII, and so on UTF-16."""
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


codecs.register_error("edgefed.escape", _escape)


def encoding_of(file: DataFile, given: str | None) -> str | None:
    """UTF-16 and UTF-32 show in a file's first bytes, where a power cut's NULs must not count."""
    shown = "utf-8" if bytes(4) in file.head[:8] else json.detect_encoding(file.head)
    return given if shown.startswith("utf-8") and (shown == "utf-8" or not given) else shown


@contextmanager
def open_text(file: DataFile, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    with file.open() as content:
        try:
            yield io.TextIOWrapper(content, encoding or "utf-8", errors="edgefed.escape")
        except UnicodeError:
            raise InputError(f"{file.path.name} is not text in {encoding}") from None


def lines_of(file: DataFile, encoding: str | None, notes: Notes) -> Generator[str, None, None]:
    """Each line is decoded on its own, so that damage to one changes no other.

    With no encoding, a line that is not UTF-8 is Windows-1252, as Excel saves, unless it follows
    other lines that show the file to be UTF-8.
    """
    number, utf8_lead = 1, 0
    with open_text(file, encoding) as text:
        for line in iter(partial(text.readline, MAX_LINE_CHARACTERS), ""):
            if "\0" in line and "\0" in (line := _PADDING.sub("", line)):
                notes.count(Blemish.NUL, number)
                # What came before them was cut short; a logger that restarts appends a whole row.
                if not (line := line.rpartition("\0")[2]):
                    continue
            if line[-1] != "\n":
                if len(line) == MAX_LINE_CHARACTERS:
                    raise InputError(
                        f"line {number} of {file.path.name} is longer than the limit of "
                        f"{MAX_LINE_CHARACTERS:,} characters"
                    )
                if file.growing:
                    notes.count(Blemish.UNFINISHED, number)
                    return
                line = line.rstrip("\x1a")  # DOS's end-of-file mark
            if not line.isascii():
                if not _UNDECODED.search(line):
                    utf8_lead += 1
                elif encoding or utf8_lead > 0:
                    notes.count(Blemish.TORN, number)
                    line = _UNDECODED.sub(TORN, line)
                else:
                    utf8_lead -= 1
                    notes.count(Blemish.NOT_UTF8, number)
                    line = line.encode(errors="surrogateescape").decode("cp1252", "replace")
                line = line.lstrip("\ufeff")
            yield line
            number += 1
