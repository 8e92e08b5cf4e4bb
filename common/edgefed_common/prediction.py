"""Classifying a file's rows with an exported model."""

import csv
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

import numpy as np

from edgefed_common.data import DataOptions, csv_cell, read_table
from edgefed_common.data.holdout import FAR_DEVIATIONS
from edgefed_common.layout import Floats
from edgefed_common.litert import classify
from edgefed_common.schema import Schema
from edgefed_common.tasks import task_of
from edgefed_common.wording import plural

log = logging.getLogger(__name__)


def write_predictions(
    model: bytes, schema: Schema, path: Path | str, options: DataOptions, out: TextIO
) -> None:
    """A header, then a line for each row of the file, in order."""
    table = read_table(path, options, schema=schema)
    for warning in table.warnings:
        log.warning("note: %s", warning)
    task = task_of(schema)
    writer = csv.writer(out, lineterminator="\n")
    chunks = table.scaled(schema)
    writer.writerow(task.columns)
    for chunk in probabilities(model, schema, chunks):
        writer.writerows(task.decode(chunk, csv_cell))


def probabilities(model: bytes, schema: Schema, chunks: Iterator[Floats]) -> Iterator[Floats]:
    """Classify scaled rows, then name the columns that were far outside the training data.

    A model is at its most confident on such rows, and wrong.
    """
    far_rows = np.zeros(len(schema.features), np.int64)
    for x in chunks:
        if not schema.vocabulary:
            far = np.abs(x) > FAR_DEVIATIONS
            far_rows += far.reshape(len(x), -1, len(far_rows)).any(axis=1).sum(axis=0)
        yield classify(model, x)
    for column in np.flatnonzero(far_rows):
        log.warning(
            "warning: in %s, column %r is over %g deviations from the training data's mean of "
            "%.3g, so do not trust those predictions; check its unit and decimal mark",
            plural(int(far_rows[column]), "row"),
            schema.features[column],
            FAR_DEVIATIONS,
            schema.mean[column],
        )
