"""A device's data sets, opened for one training session at a time."""

import tempfile
from pathlib import Path

from msgspec.structs import replace

from edgefed_agent.config import DataSet
from edgefed_agent.state import AgentState
from edgefed_common.data import DataSource, LocalData, Survey, hold_out
from edgefed_common.errors import EdgefedError, suggestion


class DataSets:
    def __init__(self, state: AgentState) -> None:
        self._state = state
        self._open: tuple[tuple[str, str | None], LocalData] | None = None

    def open(self, session: str, name: str | None) -> LocalData:
        """The state is read anew for each training session, so `configure` needs no restart."""
        if self._open is None or self._open[0] != (session, name):
            self._open = None  # A small device has no room for two.
            data = self._find(name)
            source = DataSource(data.path, data.options, self._state.row_cache)
            self._open = (session, name), source.open(session)
        return self._open[1]

    def _find(self, name: str | None) -> DataSet:
        config = self._state.joined().config
        if name is None:
            return config.data
        if name not in config.named:
            raise EdgefedError(
                f"it has no data set {name!r}"
                + (
                    suggestion(name, config.named)
                    or f"; add it with `edgefed-agent configure --dataset {name} --data FILE`"
                )
            )
        return config.named[name]


def try_reading(data: DataSet, state: AgentState) -> Survey:
    """Read as a training session would, and leave a running agent's cache alone.

    The survey is for this device's user, so its warnings keep their examples.
    """
    with tempfile.TemporaryDirectory(dir=state.folder, prefix="trial-") as cache:
        table = DataSource(data.path, data.options, Path(cache)).snapshot("trial")
        return replace(hold_out(table, data.options).survey(), warnings=table.warnings)


def describe(survey: Survey) -> str:
    return (
        f"{survey.rows:,} rows, {len(survey.features):,} features, "
        f"{len(survey.class_counts):,} classes"
    )


def cautions(survey: Survey, min_rows: int) -> list[str]:
    if survey.rows >= min_rows:
        return list(survey.warnings)
    return [*survey.warnings, f"the device sits out until it has {min_rows} rows (--min-rows)"]
