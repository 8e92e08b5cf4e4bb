"""The one reader behind simulations, predictions, inspection and agents."""

from collections.abc import Sequence
from pathlib import Path

from edgefed_common.data.columns.arrays import read_npz
from edgefed_common.data.columns.sheets import read_sheets
from edgefed_common.data.formats.files import DataFile, find_files, take_file
from edgefed_common.data.formats.records import is_npz
from edgefed_common.data.notes import Notes
from edgefed_common.data.options import DEFAULT_OPTIONS, DataOptions
from edgefed_common.data.reading import Reading, ReadSpec, in_memory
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
    files = list(map(take_file, find_files(path, notes)))
    spec = ReadSpec(path.name or path.resolve().name, options, schema, group_by)
    return in_memory(reading_of(files, spec, notes), None if schema else options.max_rows)


def reading_of(files: Sequence[DataFile], spec: ReadSpec, notes: Notes) -> Reading:
    arrays = [file for file in files if is_npz(file)]
    if not arrays:
        if spec.schema and len(spec.schema.shape) > 1:
            raise InputError(
                f"the model takes rows of shape {spec.schema.shape}, so {spec.name} "
                "must be an .npz file with such an array x"
            )
        return read_sheets(files, spec, notes)
    if any(file.size_bytes and file not in arrays for file in files):
        raise InputError(f"{spec.name} mixes .npz files with others; keep them apart")
    return read_npz(arrays, spec, notes)
