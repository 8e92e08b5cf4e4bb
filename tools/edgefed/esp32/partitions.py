"""Where things lie in a board's flash."""

import csv
from typing import NamedTuple

from edgefed.esp32.sources import firmware_folder


class FlashPartition(NamedTuple):
    offset: int
    size_bytes: int


def read_partitions() -> dict[str, FlashPartition]:
    lines = (firmware_folder() / "partitions.csv").read_text().splitlines()
    rows = csv.reader(line for line in lines if not line.startswith("#"))
    return {name: FlashPartition(int(offset, 0), int(size, 0)) for name, _, _, offset, size in rows}
