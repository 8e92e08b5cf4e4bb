"""Classifying a file's rows with an exported model."""

import csv
import logging
from collections.abc import Iterator
from itertools import repeat
from pathlib import Path
from typing import TextIO

import numpy as np
from msgspec.structs import replace

from edgefed_common.data import DataOptions, Table, csv_cell, read_table
from edgefed_common.data.holdout import FAR_DEVIATIONS
from edgefed_common.data.markers import remarks_on_markers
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
    chunks = inputs_of(read_table(path, options, schema=schema), schema, options)
    task = task_of(schema)
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(task.columns)
    for chunk in probabilities(model, schema, chunks):
        writer.writerows(task.decode(chunk, csv_cell))


def inputs_of(table: Table, schema: Schema, options: DataOptions) -> Iterator[Floats]:
    """The model's markers are missing, however the rows look. Only --missing can change that."""
    if options.missing and not schema.vocabulary:
        own, texts = schema.markers if options.finds_markers else (), schema.categorical
        both = zip(schema.features, own or repeat(()), strict=False)
        markers = (() if name in texts else (*values, *options.markers) for name, values in both)
        schema = replace(schema, markers=tuple(markers))
    chunks = table.scaled(schema)
    for remark in (*remarks_on_markers(table, schema), *table.remarks):
        log.warning("note: %s", remark.full)
    return chunks


def probabilities(model: bytes, schema: Schema, chunks: Iterator[Floats]) -> Iterator[Floats]:
    """Classify scaled rows, then name the columns that were far outside the training data.

    A model is at its most confident on such rows, and wrong.
    """
    far_rows = np.zeros(schema.input_shape[-1], np.int64)
    for x in chunks:
        if not schema.vocabulary:
            far = np.abs(x) > FAR_DEVIATIONS
            far_rows += far.reshape(len(x), -1, len(far_rows)).any(axis=1).sum(axis=0)
        yield classify(model, x)
    for rows, feature in zip(far_rows.tolist(), schema.sources, strict=True):
        if rows:
            log.warning(
                "warning: in %s, column %r is over %g deviations from the training data's mean of "
                "%.3g, so do not trust those predictions; check its unit and decimal mark, or "
                'name a value that means "no reading" with --missing',
                plural(rows, "row"),
                schema.features[feature],
                FAR_DEVIATIONS,
                schema.mean[feature],
            )
