"""The one reader behind simulations, predictions, inspection and agents."""

from collections.abc import Sequence
from pathlib import Path

from edgefed_common.data.arrays import read_npz
from edgefed_common.data.batches import Reading, in_memory
from edgefed_common.data.extracts import Extract, extract_of, find_files
from edgefed_common.data.formats import is_npz
from edgefed_common.data.notes import Notes
from edgefed_common.data.options import DEFAULT_OPTIONS, DataOptions
from edgefed_common.data.sheets import Request, read_sheets
from edgefed_common.data.table import Table
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema


def read_table(
    path: Path | str,
    options: DataOptions = DEFAULT_OPTIONS,
    *,
    schema: Schema | None = None,
    group_by: str | None = None,
) -> Table:
    """Read a file, or the files of a folder or a pattern.

    With `schema`, the rows are read for that model to classify, and need no labels. `group_by`
    names a column to keep as each row's group. The rows are held in memory: `DataSource`
    is for those that may not fit.
    """
    path = Path(path)
    notes = Notes()
    extracts = [extract_of(file) for file in find_files(path, notes)]
    request = Request(path.name or path.resolve().name, options, schema, group_by)
    max_rows = None if schema else options.max_rows
    return in_memory(reading_of(extracts, request, notes), max_rows)


def reading_of(extracts: Sequence[Extract], request: Request, notes: Notes) -> Reading:
    arrays = [extract for extract in extracts if is_npz(extract)]
    if not arrays:
        if request.schema and len(request.schema.shape) > 1:
            raise InputError(
                f"the model takes rows of shape {request.schema.shape}, so {request.name} "
                "must be an .npz file with such an array x"
            )
        return read_sheets(extracts, request, notes)
    if any(extract.size_bytes and extract not in arrays for extract in extracts):
        raise InputError(f"{request.name} mixes .npz files with others; keep them apart")
    return read_npz(arrays, request, notes)
