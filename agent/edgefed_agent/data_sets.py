"""A device's data sets, opened for one training session at a time."""

import tempfile
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from edgefed_agent.config import DataSet
from edgefed_agent.state import AgentState
from edgefed_common.data import DataSource, LocalData, Survey, hold_out
from edgefed_common.data.read import for_some_task
from edgefed_common.errors import EdgefedError, suggestion
from edgefed_common.task_names import TaskName


class DataSets:
    def __init__(self, state: AgentState) -> None:
        self._state = state
        self._open: tuple[tuple[str, str | None, TaskName], LocalData] | None = None

    def open(self, session: str, name: str | None, task: TaskName = "classification") -> LocalData:
        """The state is read anew for each training session, so `configure` needs no restart."""
        if self._open is None or self._open[0] != (session, name, task):
            self._open = None  # A small device has no room for two.
            data = self.find(name)
            source = DataSource(data.path, data.options, self._state.row_cache, task=task)
            self._open = (session, name, task), source.open(session)
        return self._open[1]

    def find(self, name: str | None) -> DataSet:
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
        source = partial(DataSource, data.path, data.options, Path(cache))
        table = for_some_task(lambda task: source(task=task).snapshot("trial"), data.options)
        return replace(hold_out(table, data.options).survey(), warnings=table.warnings)


def describe(survey: Survey) -> str:
    label = f"{len(survey.class_counts):,} classes" if survey.class_counts else "no label"
    if survey.target:
        label = "a quantity as the label, for --task regression"
    return f"{survey.rows:,} rows, {len(survey.features):,} features, {label}"


def cautions(survey: Survey, min_rows: int) -> list[str]:
    if survey.rows >= min_rows:
        return list(survey.warnings)
    return [*survey.warnings, f"the device sits out until it has {min_rows} rows (--min-rows)"]
