"""Reading a user's rows, holding some out, and describing them to the server."""

from edgefed_common.data.columns.arrays import table_from_arrays
from edgefed_common.data.holdout import LocalData, hold_out
from edgefed_common.data.logs.snapshot import DataSource
from edgefed_common.data.names import csv_cell
from edgefed_common.data.options import DataOptions
from edgefed_common.data.read import read_table
from edgefed_common.data.survey import Survey
from edgefed_common.data.table import Table

__all__ = [
    "DataOptions",
    "DataSource",
    "LocalData",
    "Survey",
    "Table",
    "csv_cell",
    "hold_out",
    "read_table",
    "table_from_arrays",
]
