"""The records of an Excel workbook's table."""

import warnings
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from edgefed_common.data.cells import cell_of
from edgefed_common.data.formats.delimited import Records
from edgefed_common.data.formats.files import decoding
from edgefed_common.data.notes import Notes
from edgefed_common.wording import quoted

_SNIFFED_ROWS = 100


def xlsx_records(path: Path, notes: Notes) -> Records:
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
                    yield number, [*map(cell_of, row[:width]), *[""] * (width - len(row))]


def _filled_cells(sheet: Any) -> int:
    rows = sheet.iter_rows(max_row=_SNIFFED_ROWS, values_only=True)
    return sum(value is not None for row in rows for value in row)
