"""The one reader behind simulations, predictions, inspection and agents."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from edgefed_common.data.columns.arrays import read_npz
from edgefed_common.data.columns.sheets import read_columns, read_sheets
from edgefed_common.data.columns.sounds import read_sounds
from edgefed_common.data.formats.files import DataFile, take_file
from edgefed_common.data.formats.listing import class_of, find_files, oldest_first
from edgefed_common.data.formats.records import is_npz
from edgefed_common.data.formats.typed import frame_columns
from edgefed_common.data.formats.wav import is_wav
from edgefed_common.data.names import fold
from edgefed_common.data.notes import Notes
from edgefed_common.data.options import DEFAULT_OPTIONS, DataOptions
from edgefed_common.data.reading import Reading, ReadSpec, in_memory
from edgefed_common.data.remarks import QuantityError
from edgefed_common.data.table import GroupBy, Origin, Table
from edgefed_common.errors import InputError
from edgefed_common.schema import Schema
from edgefed_common.task_names import TaskName
from edgefed_common.wording import quoted


def read_table(
    path: Path | str,
    options: DataOptions = DEFAULT_OPTIONS,
    *,
    schema: Schema | None = None,
    group_by: GroupBy = None,
    test_by: GroupBy = None,
    task: TaskName = "classification",
) -> Table:
    """Read a file, or the files of a folder or a pattern.

    With `schema`, the rows are read for that model to classify, and need no labels. `group_by`
    and `test_by` say what the rows will be divided by. The rows are held in memory: `DataSource`
    is for those that may not fit.
    """
    path = Path(path)
    notes, nested = Notes(), Origin.FOLDER in (group_by, test_by)
    files = [
        replace(take_file(file), label=None if schema else class_of(file, path, options))
        for file in oldest_first(find_files(path, options, notes, nested))
    ]
    spec = ReadSpec(
        path.name or path.resolve().name, options, schema, _column(group_by), _column(test_by), task
    )
    return in_memory(reading_of(files, spec, notes), spec)


def table_from_frame(
    frame: Any,
    options: DataOptions = DEFAULT_OPTIONS,
    *,
    schema: Schema | None = None,
    group_by: GroupBy = None,
    test_by: GroupBy = None,
    task: TaskName = "classification",
) -> Table:
    """A pandas DataFrame, whose ids, dates and text are treated as those of a file."""
    if options.class_source and not schema:
        raise InputError("a DataFrame has no file or folder to name its class; use label= or y")
    spec = ReadSpec("DataFrame", options, schema, _column(group_by), _column(test_by), task)
    return in_memory(read_columns(frame_columns(frame), spec), spec)


def for_some_task(read: Callable[[TaskName], Table], options: DataOptions) -> Table:
    """For commands that look at rows before anyone has chosen a task."""
    try:
        return read("anomaly" if options.no_label else "classification")
    except QuantityError:
        return read("regression")


def _column(by: GroupBy) -> str | None:
    return by if isinstance(by, str) else None


def reading_of(files: Sequence[DataFile], spec: ReadSpec, notes: Notes) -> Reading:
    if not spec.options.label_pattern and spec.task == "classification":
        _note_numbered_classes({file.label for file in files if file.label}, notes)
    if sounds := [file for file in files if is_wav(file)]:
        if any(file.size_bytes and not is_wav(file) for file in files):
            raise InputError(
                f"{spec.name} mixes WAV files with others; name them with a pattern, as 'a/*.wav'"
            )
        return read_sounds(sounds, spec, notes)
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


def _note_numbered_classes(classes: set[str], notes: Notes) -> None:
    """walk_01 and walk_02 are mostly two recordings, but fault_1 and fault_2 are two classes."""
    by_word = defaultdict(list)
    for name in sorted(classes):
        by_word[re.sub(r"[\W\d_]", "", name.casefold())].append(name)
    alike = (names for word, names in by_word.items() if word and len(set(map(fold, names))) > 1)
    if names := next(alike, None):
        notes.say(
            f"{quoted(names, 3)} are separate classes; if they are recordings of one, "
            "give --label-pattern, such as '^[^\\W\\d_]+' for a name's first letters"
        )
