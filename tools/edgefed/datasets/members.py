"""What the loader of a data set gives, and what it raises when the files are not there."""

from pathlib import Path
from typing import Any

from edgefed_common.data.names import natural_order
from edgefed_common.errors import InputError

Members = dict[str, Any]
"""The arrays of an .npz file: x, y, the optional ones, and any that rows can be grouped by."""


class UnavailableError(InputError):
    """A named data set is not on this machine, and cannot be downloaded."""


def files_in(folder: Path, pattern: str) -> list[Path]:
    files = [file for file in folder.rglob(pattern) if not file.name.startswith(".")]
    if not files:
        raise UnavailableError(f"the data set {folder.name} needs {pattern} files in {folder}")
    return sorted(files, key=lambda file: natural_order(str(file)))
