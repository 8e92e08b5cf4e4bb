"""Where things lie in a board's flash."""

import csv
from pathlib import Path
from typing import NamedTuple

from edgefed.esp32.sources import firmware_folder
from edgefed_common.errors import InputError


class FlashPartition(NamedTuple):
    offset: int
    size_bytes: int


def read_partitions(project: Path | None = None) -> dict[str, FlashPartition]:
    """Of a user's project, or else of the examples. Every partition must have its offset."""
    path = (project or firmware_folder() / "examples" / "project") / "partitions.csv"
    try:
        lines = [line.partition("#")[0] for line in path.read_text("utf-8-sig").splitlines()]
        rows = [[*map(str.strip, row)] for row in csv.reader(filter(str.strip, lines))]
        return {row[0]: FlashPartition(_number(row[3]), _number(row[4])) for row in rows}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (IndexError, ValueError):
        raise InputError(f"give each partition in {path} an offset and a size") from None


def _number(text: str) -> int:
    factor = {"K": 1 << 10, "M": 1 << 20}.get(text[-1].upper())
    return int(text[:-1], 0) * factor if factor else int(text, 0)
