"""A device's logs, read once for each training session."""

from pathlib import Path

from edgefed_common.data.holdout import LocalData, hold_out
from edgefed_common.data.options import DataOptions
from edgefed_common.data.read import read_table


class DataSource:
    def __init__(self, path_or_glob: Path | str, options: DataOptions, cache: Path) -> None:
        self._path = path_or_glob
        self._options = options
        self._cache = cache
        self._open: dict[str, LocalData] = {}

    def open(self, session: str) -> LocalData:
        if session not in self._open:
            table = read_table(self._path, self._options, cache=self._cache)
            self._open = {session: hold_out(table, self._options)}
        return self._open[session]
