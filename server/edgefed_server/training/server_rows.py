"""The rows that the server itself has: a test file, public data, or a simulation's set aside."""

from functools import lru_cache

import numpy as np
from msgspec.structs import replace

from edgefed_common.data import DataOptions, Table, hold_out, read_table
from edgefed_common.data.table import Origin
from edgefed_common.engine import Rows
from edgefed_common.schema import Schema
from edgefed_common.task_names import TaskName
from edgefed_common.tasks import Outputs, Tally, task_of

_SCORED_SHARE = 2 / 3


def read_server_file(path: str, options: DataOptions, task: TaskName = "classification") -> Table:
    """A test file or public data: all of it, whatever limits the devices' rows."""
    return read_table(path, replace(options, max_rows=None), task=task)


class ServerRows:
    def __init__(self, table: Table, options: DataOptions) -> None:
        self.table, self._options = table, options
        self._parts = lru_cache(maxsize=2)(self._parts_for)

    def count(self, schema: Schema) -> int:
        return sum(len(rows) for rows, _ in self._parts(schema))

    def tally(self, model: Outputs, schema: Schema) -> Tally:
        task = task_of(schema)
        return sum((task.tally(model, *part) for part in self._parts(schema)), Tally())

    def of_file(self, tflite: bytes, schema: Schema) -> Tally:
        return self.tally(task_of(schema).of_file(tflite), schema)

    def _parts_for(self, schema: Schema) -> list[tuple[Rows, Rows | None]]:
        """To a detector each file or group is a new device, whose first rows are its baseline."""
        table = self.table
        if not schema.detector:
            return [(table.rows(schema), None)]
        owners = np.zeros(len(table), np.intp)
        if table.test_groups is not None or table.files:
            by = Origin.FILE if table.test_groups is None else "its group"
            owners = table.grouped(Origin.FOLDER if table.sound else by, testing=True)[1]
        options = replace(self._options, holdout_share=_SCORED_SHARE)
        windowing = schema.front_end and schema.front_end.windowing
        devices = (
            hold_out(table.subset(owners == owner), options).windowed(windowing)
            for owner in np.unique(owners)
        )
        return [(data.held_out(schema), data.earlier(schema)) for data in devices]
